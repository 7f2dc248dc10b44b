//! Lists the values of an enum in the kernel's BTF, which the loader crate cannot.

use crate::linux::{bpf::records::c_string, netlink::Fields};

const MAGIC: u16 = 0xeb9f;
const KIND_ENUM: u32 = 6;
/// Each type starts with its name, its kind and count, and a size.
const TYPE_BYTES: usize = 12;

/// How many bytes follow a type of this kind that has `count` members. `None` for a kind newer than this code.
fn trailing_bytes(kind: u32, count: usize) -> Option<usize> {
    Some(match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 4,
        3 => 12,
        KIND_ENUM | 13 => 8 * count,
        4 | 5 | 15 | 19 => 12 * count,
        _ => return None,
    })
}

/// The numbers and names of `enum NAME`. `None` if there is none.
pub fn enum_values(btf: &[u8], name: &str) -> Option<Vec<(u32, String)>> {
    let header = Fields(btf);
    header.u16(0).filter(|magic| *magic == MAGIC)?;
    let section = |at| {
        let start = header.u32(4)? as usize + header.u32(at)? as usize;
        btf.get(start..start + header.u32(at + 4)? as usize)
    };
    let strings = section(16)?;
    let string = |offset: u32| strings.get(offset as usize..).map(|rest| c_string(&rest[..rest.len().min(128)]));
    let mut types = section(8)?;
    loop {
        let head = Fields(types.split_off(..TYPE_BYTES)?);
        let kind = head.u32(4)? >> 24 & 0x1f;
        let members = types.split_off(..trailing_bytes(kind, head.u32(4)? as usize & 0xffff)?)?;
        if kind == KIND_ENUM && !members.is_empty() && string(head.u32(0)?)? == name.as_bytes() {
            let value = |member| Some((Fields(member).u32(4)?, string(Fields(member).u32(0)?)?));
            let named = |(number, name)| (number, String::from_utf8_lossy(name).into_owned());
            return members.chunks(8).map(|member| value(member).map(named)).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    /// An integer, a struct of one member, and `enum e { A = 2, B = 7 }`.
    fn sample() -> Vec<u8> {
        let types = [0, 1 << 24, 4, 32, 0, 4 << 24 | 1, 4, 0, 1, 0, 1, KIND_ENUM << 24 | 2, 4, 3, 2, 5, 7];
        let length = size_of_val(&types) as u32;
        let words = [0x0001_eb9f, 24, 0, length, length, 7].into_iter().chain(types);
        words.flat_map(u32::to_le_bytes).chain(*b"\0e\0A\0B\0").collect()
    }

    #[test]
    fn an_enum_is_found_behind_other_types() {
        assert_eq!(enum_values(&sample(), "e"), Some(vec![(2, "A".into()), (7, "B".into())]));
        assert_eq!(enum_values(&sample(), "A"), None);
    }

    #[test]
    fn fuzz_btf() {
        fuzz([sample()]).bytes(|btf| assert!(enum_values(btf, "e").is_none_or(|values| values.len() * 8 < btf.len())));
    }
}
