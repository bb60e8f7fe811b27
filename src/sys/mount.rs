//! Mounts of the kernel's own file systems that no other process sees.

use std::ffi::{CStr, c_char, c_long};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;

use nix::errno::Errno;

/// Makes a mount that is attached nowhere. It lasts as long as the descriptor and the files opened through it.
pub fn mount_privately(file_system: &CStr) -> io::Result<OwnedFd> {
    const FSOPEN_CLOEXEC: c_long = 1;
    const FSCONFIG_CMD_CREATE: c_long = 6;
    const FSMOUNT_CLOEXEC: c_long = 1;
    const NONE: c_long = 0;

    // SAFETY: the name is a C string that outlives the call.
    let context = Errno::result(unsafe { libc::syscall(libc::SYS_fsopen, file_system.as_ptr(), FSOPEN_CLOEXEC) })?;
    // SAFETY: `fsopen` succeeded, so this is a new descriptor that nothing else owns.
    let context = unsafe { OwnedFd::from_raw_fd(context as RawFd) };
    let (raw_context, null) = (c_long::from(context.as_raw_fd()), ptr::null::<c_char>());
    // SAFETY: this command takes neither a key nor a value, so no memory is read.
    Errno::result(unsafe { libc::syscall(libc::SYS_fsconfig, raw_context, FSCONFIG_CMD_CREATE, null, null, NONE) })?;
    // SAFETY: the call takes only integers.
    let mount = Errno::result(unsafe { libc::syscall(libc::SYS_fsmount, raw_context, FSMOUNT_CLOEXEC, NONE) })?;
    // SAFETY: `fsmount` succeeded, so this is a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(mount as RawFd) })
}
