//! Safe wrappers of the kernel interfaces. All `unsafe` lives here.

pub mod lockdown;
pub mod mount;
pub mod spawn;
pub mod tracefs;

pub mod bpf;
pub mod clock;
pub mod own_process;
pub mod perf;
pub mod root;
pub mod user_events;
