//! Registers user_events tracepoints, for other processes to write to and for perf to read.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::AtomicU32;

use nix::errno::Errno;

use super::clock;
use super::tracefs::Tracefs;

/// `struct user_reg` in linux/user_events.h.
#[repr(C, packed)]
struct Registration {
    size: u32,
    enable_bit: u8,
    enable_size: u8,
    flags: u16,
    enable_address: u64,
    definition: u64,
    write_index: u32,
}

/// `struct user_unreg`.
#[repr(C, packed)]
struct Unregistration {
    size: u32,
    enable_bit: u8,
    reserved: [u8; 3],
    enable_address: u64,
}

// The requests' numbers hold the size of a pointer, not that of the structure.
nix::ioctl_readwrite_bad!(register, nix::request_code_readwrite!(b'*', 0, size_of::<usize>()), Registration);
nix::ioctl_write_ptr_bad!(unregister, nix::request_code_write!(b'*', 2, size_of::<usize>()), Unregistration);

/// Tracepoints whose names no other run has. The kernel removes each once this value is dropped,
/// and no perf event or other process refers to it.
#[derive(Debug)]
pub struct Tracepoints {
    data: File,
    prefix: String,
    count: usize,
}

#[derive(Debug)]
pub struct Tracepoint {
    pub name: String,
    pub id: u16,
}

impl Tracepoints {
    pub fn open(tracefs: &Tracefs) -> io::Result<Tracepoints> {
        // Runs in different PID namespaces can have the same process id.
        let prefix = format!("ucollect_{}_{:x}", std::process::id(), clock::now().0);
        Ok(Tracepoints { data: open_data(tracefs)?, prefix, count: 0 })
    }

    pub fn add(&mut self, tracefs: &Tracefs, fields: &str) -> io::Result<Tracepoint> {
        self.count += 1;
        let name = format!("{}_{}", self.prefix, self.count);
        self.register(&CString::new(format!("{name} {fields}"))?).map_err(|errno| explain(errno.into()))?;
        Ok(Tracepoint { id: tracefs.event_id("user_events", &name).map_err(explain)?, name })
    }

    /// The kernel insists on a word in which to show that the tracepoint is on. We never write events,
    /// so the word is withdrawn at once; the open file keeps the tracepoint alive.
    fn register(&self, definition: &CString) -> Result<(), Errno> {
        static ENABLE_WORD: AtomicU32 = AtomicU32::new(0);
        static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let enable_address = ENABLE_WORD.as_ptr().expose_provenance() as u64;
        let mut registration = Registration {
            size: size_of::<Registration>() as u32,
            enable_bit: 0,
            enable_size: size_of::<AtomicU32>() as u8,
            flags: 0,
            enable_address,
            definition: definition.as_ptr().expose_provenance() as u64,
            write_index: 0,
        };
        // SAFETY: the structure and the C string outlive the call. The one address that the kernel
        // keeps is that of a static atomic, which it may change at any time.
        unsafe { register(self.data.as_raw_fd(), &mut registration) }?;
        let size = size_of::<Unregistration>() as u32;
        let unregistration = Unregistration { size, enable_bit: 0, reserved: [0; 3], enable_address };
        // SAFETY: the structure outlives the call, and the kernel only reads it.
        unsafe { unregister(self.data.as_raw_fd(), &unregistration) }.map(drop)
    }
}

/// Opens the file through which tracepoints are registered and written. Each writer needs its own.
pub fn open_data(tracefs: &Tracefs) -> io::Result<File> {
    tracefs.open_read_write("user_events_data").map_err(explain)
}

/// Tries to register a tracepoint, and leaves nothing behind. An error reads "cause\nfix: ...";
/// its kind is `Unsupported` if the kernel lacks user_events.
pub fn probe(tracefs: &Tracefs) -> io::Result<()> {
    Tracepoints::open(tracefs)?.add(tracefs, "u8 unused").map(drop)
}

/// Fails if the kernel is built without user_events. This needs neither tracefs nor privileges.
pub fn require_kernel_support() -> io::Result<()> {
    if Path::new("/proc/sys/kernel").exists() && !Path::new("/proc/sys/kernel/user_events_max").exists() {
        let text = "this kernel has no user_events\nfix: boot Linux 6.4 or later, built with CONFIG_USER_EVENTS=y";
        return Err(io::Error::new(io::ErrorKind::Unsupported, text));
    }
    Ok(())
}

/// Whether a kernel warning halts this host. An event that is too large for perf raises one.
pub fn warnings_are_fatal() -> bool {
    let is_set = |name| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).is_ok_and(|it| it.trim() != "0");
    is_set("panic_on_warn") || is_set("warn_limit")
}

fn explain(error: io::Error) -> io::Error {
    if let Err(unsupported) = require_kernel_support() {
        return unsupported;
    }
    let text = match error.raw_os_error().unwrap_or_default() {
        libc::EACCES | libc::EPERM => "user_events is closed to this user, or the kernel is locked down\n\
            fix: run as root, on a kernel without lockdown=confidentiality"
            .to_owned(),
        libc::EROFS => "tracefs is read-only\nfix: mount it writable, or grant CAP_SYS_ADMIN".to_owned(),
        libc::EMFILE => "there is no room for another user_events tracepoint\n\
            fix: raise kernel.user_events_max, or the limit on open files"
            .to_owned(),
        _ => format!("user_events failed: {error}\nfix: see the kernel's log (dmesg)"),
    };
    io::Error::new(error.kind(), text)
}
