//! Compiles kernel programs with clang, for a build script.

use std::{env, path::PathBuf, process::Command};

/// Compiles `NAME.c` in `folder` to `NAME.o` in the build's output. The object is the same for every architecture.
pub fn compile(folder: &str, name: &str) -> Result<(), String> {
    println!("cargo::rerun-if-changed={folder}");
    println!("cargo::rerun-if-env-changed=CLANG");
    let clang = env::var("CLANG").unwrap_or("clang".into());
    let object = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo set no OUT_DIR")?).join(format!("{name}.o"));
    let status = Command::new(&clang)
        // The second instruction set runs on every kernel that has a ring buffer. `-g` is what makes the BTF.
        .args(["-target", "bpf", "-mcpu=v2", "-O2", "-g", "-fdebug-compilation-dir=.", "-Wall", "-Werror"])
        .args(["-c", &format!("{folder}/{name}.c"), "-o"])
        .arg(object)
        .status();
    let needs = "The agent needs clang 14 or later and libbpf's headers, which `make build` installs";
    match status {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err(format!("{clang} could not compile {folder}/{name}.c. {needs}")),
        Err(error) => Err(format!("cannot run {clang}: {error}. {needs}")),
    }
}
