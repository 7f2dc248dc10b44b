//! The programs and libraries that stacks run through. Each is opened once, however many processes have it.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    fs::File,
    hash::{Hash, Hasher},
    sync::LazyLock,
};

use nodescope_proto::json::from_bytes;
use nodescope_symbols::Elf;

use super::{folder::ProcFolder, maps, maps::Mapping};
use crate::sys::mapped_file::MappedFile;

/// Each takes one of this process's own mappings.
const MAX_MODULES: usize = 16_000;
pub const VDSO: &[u8] = b"[vdso]";

pub struct Module {
    /// As its processes see it.
    pub path: String,
    pub elf: Elf<'static>,
    file: Option<MappedFile>,
    has_v8: OnceCell<bool>,
}

impl Module {
    /// Whether it holds the JavaScript engine of Node.js.
    pub fn has_v8(&self) -> bool {
        *self.has_v8.get_or_init(|| self.elf.exported("_ZN2v87Isolate10GetCurrentEv").is_some())
    }

    pub fn release_pages(&self) {
        self.file.into_iter().for_each(MappedFile::release_pages);
    }
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Module {}

impl Hash for Module {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// The kernel gives every 64-bit process the same one.
static OWN_VDSO: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| {
    let own = ProcFolder::open(std::process::id())?;
    let mapping =
        maps::lines(&own, "maps").ok()?.filter_map(|line| Mapping::parse(&line)).find(|it| it.name == VDSO)?;
    own.memory().bytes(mapping.addresses.start, (mapping.addresses.end - mapping.addresses.start) as usize)
});

/// A file's device, inode and path. The inode cannot pass to another file, since the mapping holds it.
type Identity = ((u32, u32), u64, Vec<u8>);

/// Modules live until the profiler exits.
#[derive(Default)]
pub struct Modules(RefCell<HashMap<Identity, Option<&'static Module>>>);

impl Modules {
    /// The module of a mapping. `open` is called only for a file that has not been seen.
    pub fn get(&self, mapping: &Mapping, open: impl FnOnce() -> Option<File>) -> Option<&'static Module> {
        let identity = (mapping.device, mapping.inode, mapping.path().to_vec());
        let mut known = self.0.borrow_mut();
        if known.len() >= MAX_MODULES || known.contains_key(&identity) {
            return *known.get(&identity)?;
        }
        let file = if mapping.name == VDSO { None } else { Some(MappedFile::new(&open()?).ok()?) };
        let elf = file.map(MappedFile::bytes).or(OWN_VDSO.as_deref()).and_then(Elf::parse);
        let module = elf.map(|elf| Module { path: from_bytes(mapping.path()), elf, file, has_v8: OnceCell::new() });
        *known.entry(identity).or_insert(module.map(|module| &*Box::leak(Box::new(module))))
    }

    pub fn release_pages(&self) {
        self.0.borrow().values().flatten().for_each(|module| module.release_pages());
    }
}
