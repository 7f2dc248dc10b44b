//! Finds the source line of an instruction, in the three formats that CPython has had.

/// `offset` is in bytes from the first instruction. `None` for an instruction that has no line.
pub fn line_of(minor: u8, table: &[u8], first_line: i32, offset: u64) -> Option<u32> {
    let change = match minor {
        ..=9 => in_lnotab(table, offset),
        10 => in_line_table(table, offset)?,
        _ => in_location_table(table, offset)?,
    };
    (i64::from(first_line) + change).try_into().ok().filter(|&line| line > 0)
}

/// Pairs of the distance to an instruction, and of the change of line there.
fn in_lnotab(table: &[u8], offset: u64) -> i64 {
    let mut start = 0;
    let reached = table.as_chunks().0.iter().take_while(|[distance, _]| {
        start += u64::from(*distance);
        start <= offset
    });
    reached.map(|[_, change]| i64::from(change.cast_signed())).sum()
}

/// Pairs of the length of a range, and of the change of line at its start.
fn in_line_table(table: &[u8], offset: u64) -> Option<i64> {
    let mut end = 0;
    let mut line = 0;
    for [length, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|&change| change != i8::MIN);
        line += i64::from(change.unwrap_or(0));
        end += u64::from(*length);
        if offset < end {
            return change.and(Some(line));
        }
    }
    None
}

/// Entries whose first byte, and no other, has its top bit set. It holds a form, and a number of instructions.
fn in_location_table(table: &[u8], offset: u64) -> Option<i64> {
    let mut end = 0;
    let mut line = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => {
                let length = entry[1..].iter().take(6).position(|byte| byte & 64 == 0)? + 1;
                let value = entry[1..=length].iter().rev().fold(0, |value, byte| value << 6 | i64::from(byte & 63));
                if value & 1 == 1 { -(value >> 1) } else { value >> 1 }
            }
            _ => 0,
        };
        end += 2 * u64::from((entry[0] & 7) + 1);
        if offset < end {
            return (form != 15).then_some(line);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_line_tables() {
        let tables: [(u8, &[u8]); 3] = [(9, &[0, 1, 4, 254]), (10, &[4, 1, 2, 254]), (11, &[0xd9, 0, 0, 0xe8, 5])];
        for (minor, table) in tables {
            assert_eq!([2, 4].map(|offset| line_of(minor, table, 10, offset)), [Some(11), Some(9)], "3.{minor}");
        }
        fuzz(tables.map(|(_, table)| table))
            .bytes(|table| assert!((9..=11).all(|minor| line_of(minor, table, i32::MAX, 4) != Some(0))));
    }
}
