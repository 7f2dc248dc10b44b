//! Compiles the kernel programs of `snoop` and of the recorder.

#[path = "bpf/compile.rs"]
mod compile;

fn main() -> Result<(), String> {
    compile::compile("bpf", "snoop")
}
