//! Compiles the BPF sampler, and generates the Rust that loads it.

use std::path::PathBuf;

fn main() {
    println!("cargo:rerun-if-changed=bpf");
    let out_dir = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let built = libbpf_cargo::SkeletonBuilder::new()
        .source("bpf/sampler.bpf.c")
        .clang_args(["-Wall", "-mcpu=v3"])
        .build_and_generate(out_dir.join("sampler.skel.rs"));
    if let Err(error) = built {
        eprintln!("cannot compile the BPF sampler: {error:#}\nfix: install clang 14 or later");
        std::process::exit(1);
    }
}
