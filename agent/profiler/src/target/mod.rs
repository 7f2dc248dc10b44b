//! Reads one process from outside: its /proc folder, its mappings, its memory and its files. Nothing here pauses it.

pub mod folder;
pub mod maps;
pub mod memory;
pub mod module;
pub mod registers;
pub mod space;
