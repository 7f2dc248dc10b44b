//! Names the functions in an ELF file, by its symbols or by Go's own table. Any file may be hostile.
//!
//! An address is the file's own, as `addr2line` takes it, wherever the file has been loaded.

mod demangle;
mod elf;
pub mod go;

pub use demangle::shorten;
pub use elf::{Elf, Segment};
pub use object::ReadCache;
