//! Turns a symbol into the name that its author wrote.

use std::fmt;

use cpp_demangle::DemangleOptions;

/// A short symbol can stand for gigabytes of nested templates.
const MAX_NAME_BYTES: usize = 1024;

/// Refuses what goes past the limit, which ends the work of whatever writes to it.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// A name from a target, cut to the length that a frame may have.
pub fn shorten(name: &str) -> String {
    let end = name.floor_char_boundary(MAX_NAME_BYTES);
    if end == name.len() { name.into() } else { format!("{}…", &name[..end]) }
}

/// The name with no parameters and no hash. The parts that a compiler splits off, such as `parse.cold`, get the name
/// of their function.
pub fn demangle(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(&symbol[..symbol.len().min(16 * MAX_NAME_BYTES)]);
    let suffixes = ["@", ".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm."];
    let end = suffixes.iter().filter_map(|suffix| symbol.find(suffix)).filter(|&end| end > 0).min();
    let symbol = &symbol[..end.unwrap_or(symbol.len())];
    let mut name = Bounded(String::new());
    let outcome = if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        fmt::write(&mut name, format_args!("{rust:#}"))
    } else if let Some(Ok(cpp)) = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol.as_bytes())) {
        cpp.structured_demangle(&mut name, &DemangleOptions::new().no_params().no_return_type())
    } else {
        Err(fmt::Error)
    };
    shorten(if outcome.is_ok() || name.0.len() > MAX_NAME_BYTES { &name.0 } else { symbol })
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    const SYMBOLS: [(&str, &str); 6] = [
        ("_ZN4shop4Cart5totalEv", "shop::Cart::total"),
        ("_ZN4shop3sumIiEET_S1_.isra.0", "shop::sum<int>"),
        ("_ZN4shop4cart5total17h0123456789abcdefE", "shop::cart::total"),
        ("_RNvNtCs1234_4shop4cart5total", "shop::cart::total"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        // As a C++ type, this would be `float`.
        ("f", "f"),
    ];

    #[test]
    fn each_language_gets_its_own_spelling() {
        for (symbol, name) in SYMBOLS {
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn fuzz_symbols() {
        fuzz(SYMBOLS.map(|(symbol, _)| symbol)).bytes(|bytes| assert!(demangle(bytes).len() <= MAX_NAME_BYTES + 3));
    }
}
