//! Compiles the profiler's kernel programs.

#[path = "../bpf/compile.rs"]
mod compile;

fn main() -> Result<(), String> {
    compile::compile("../bpf", "profiler")
}
