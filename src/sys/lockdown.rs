//! The kernel's lockdown mode.

use std::fs::File;
use std::io;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use super::mount::mount_privately;

#[derive(Clone, Copy, PartialEq)]
pub enum Lockdown {
    Off,
    Integrity,
    Confidentiality,
    /// This user can neither read nor mount securityfs, and the kernel's command line does not say.
    Unknown,
}

impl Lockdown {
    pub const FIX: &str = "boot with lockdown=integrity in place of lockdown=confidentiality";

    pub fn read() -> Lockdown {
        let modes = std::fs::read_to_string("/sys/kernel/security/lockdown").or_else(|_| read_from_private_mount());
        let boot = std::fs::read_to_string("/proc/cmdline").unwrap_or_default();
        let at_boot = boot.split_whitespace().filter_map(|word| word.strip_prefix("lockdown=")).next_back();
        let mode = match &modes {
            Ok(modes) => modes.split(['[', ']']).nth(1),
            // The kernel has no securityfs.
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => at_boot.or(Some("none")),
            Err(_) => at_boot,
        };
        match mode {
            Some("none") => Lockdown::Off,
            Some("integrity") => Lockdown::Integrity,
            Some("confidentiality") => Lockdown::Confidentiality,
            _ => Lockdown::Unknown,
        }
    }
}

fn read_from_private_mount() -> io::Result<String> {
    let root = mount_privately(c"securityfs")?;
    match openat(&root, "lockdown", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty()) {
        // The kernel was built or booted without lockdown.
        Err(Errno::ENOENT) => Ok("[none]".into()),
        file => io::read_to_string(File::from(file?)),
    }
}
