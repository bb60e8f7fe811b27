//! Safe wrappers of the kernel interfaces. All `unsafe` lives here.

mod background_close;
pub mod bpf;
pub mod cgroup;
pub mod clock;
pub mod guarded_file;
pub mod lockdown;
pub mod mount;
pub mod own_process;
pub mod pause;
pub mod perf;
pub mod priority;
pub mod root;
pub mod spawn;
pub mod timed_call;
pub mod tracefs;
pub mod user_events;
