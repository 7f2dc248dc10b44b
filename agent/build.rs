//! Compiles the kernel programs of `snoop` and of the recorder, and the one of `--hold-probes`.

#[path = "bpf/compile.rs"]
mod compile;

fn main() -> Result<(), String> {
    compile::compile("bpf", "snoop")?;
    compile::compile("bpf", "hold")
}
