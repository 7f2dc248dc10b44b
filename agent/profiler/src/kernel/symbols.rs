//! Names the kernel's functions. Their addresses never leave the profiler: they would tell how the kernel is laid out.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
};

use nodescope_proto::v1::FrameKind;

use crate::site::Site;

/// The list gives no sizes. An address this far past a symbol is in code that it lacks.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct KernelSymbols {
    /// By rising address, with the place of the name in `names`.
    starts: Vec<(u64, Range<u32>)>,
    names: String,
    sites: HashMap<usize, Site>,
}

/// The frame of a function as the kernel spells it, which may be a part such as `tcp_sendmsg.cold`.
pub fn site_of(symbol: &str) -> Site {
    Site::named(FrameKind::Kernel, symbol.split('.').next().filter(|name| !name.is_empty()).unwrap_or(symbol))
}

impl KernelSymbols {
    fn parse(list: impl BufRead) -> Self {
        let mut symbols = Self::default();
        for line in list.lines().map_while(Result::ok) {
            let mut fields = line.split_ascii_whitespace();
            // With `kptr_restrict` at 2, every address is 0.
            let address = fields.next().and_then(|it| u64::from_str_radix(it, 16).ok()).filter(|it| *it != 0);
            if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) = (address, fields.next(), fields.next())
                && !name.starts_with("__pfx_")
            {
                let start = symbols.names.len() as u32;
                symbols.names.push_str(name);
                symbols.starts.push((address, start..symbols.names.len() as u32));
            }
        }
        symbols.starts.sort_by_key(|(address, _)| *address);
        symbols
    }

    pub fn load() -> Self {
        File::open("/proc/kallsyms").map(|file| Self::parse(BufReader::new(file))).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    fn site(&mut self, address: u64) -> Site {
        let index = self.starts.partition_point(|(start, _)| *start <= address).checked_sub(1);
        let Some(index) = index.filter(|&index| address - self.starts[index].0 < MAX_FUNCTION_BYTES) else {
            return Site::nameless(FrameKind::Kernel);
        };
        let Range { start, end } = self.starts[index].1;
        self.sites.entry(index).or_insert_with(|| site_of(&self.names[start as usize..end as usize])).clone()
    }

    /// The frames of a call chain, in which all addresses but the first are return addresses.
    pub fn sites(&mut self, chain: &[u64]) -> Vec<Site> {
        chain.iter().enumerate().map(|(index, address)| self.site(address.saturating_sub((index > 0).into()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_kernel_symbols() {
        let list = "200 t inner.cold\t[ext4]\n100 T outer\n300 D data\n0 T hidden\n";
        let names = |list: &[u8]| {
            let sites = KernelSymbols::parse(list).sites(&[0x200, 0x200, 0x50, 0x20_0000]);
            Vec::from_iter(sites.iter().map(|site| site.function().unwrap_or("-").to_owned()))
        };
        assert_eq!(names(list.as_bytes()), ["inner", "outer", "-", "-"]);
        fuzz([list]).bytes(|list| assert!(names(list).iter().all(|name| !name.is_empty())));
    }
}
