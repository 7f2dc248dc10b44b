//! Links the launcher statically, because it runs in containers that have another C library or none.
//!
//! Cargo cannot set `crt-static` for one program of a workspace. So the shared libraries that rustc
//! asks for are shadowed, for this program alone, by linker scripts that name the static ones.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    if env::var("CARGO_CFG_TARGET_ENV").as_deref() != Ok("gnu") {
        return Ok(());
    }
    let shadows = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    for library in ["gcc_s", "util", "rt", "pthread", "m", "dl", "c"] {
        fs::write(shadows.join(format!("lib{library}.so")), "GROUP(-l:libc.a -l:libgcc_eh.a -l:libgcc.a)")?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", shadows.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
