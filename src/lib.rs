//! A system-wide trace collector for Linux. The command line is the interface: see the README.
//!
//! Modules are listed by layer. One imports only from the layers above it in this list, or from its
//! own layer without a cycle.

mod model;

mod binary;
mod dotnet;
mod gcdump;
mod nettrace;
mod pprof;
#[allow(unsafe_code)]
mod sys;

mod network;
mod process;
mod record;
mod stacks;
mod symbols;
mod unwind;

mod output;
mod resolve;
mod source;

mod analysis;
mod export;
mod pipeline;
mod session;

mod cli;
#[cfg(fuzzing)]
pub mod fuzz;

/// Runs the command line of this process, and returns its exit status.
pub fn run() -> std::process::ExitCode {
    cli::run()
}
