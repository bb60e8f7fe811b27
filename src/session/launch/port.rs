//! The diagnostic port that the command's runtimes dial at start-up, and the calls that come in on it.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::sys::stat::{Mode, umask};
use tempfile::TempPath;

use crate::model::{Guid, Pid};

pub const VARIABLE: &str = "DOTNET_DiagnosticPorts";

/// A runtime that cannot reach the port waits, so the folders that sandboxes replace least come first.
const FOLDERS: [&str; 3] = ["/dev/shm", "/run", "/tmp"];

/// What a runtime says on connecting: this, a cookie that names it, and ten more bytes.
const GREETING_MAGIC: &[u8] = b"ADVR_V1\0";
const GREETING_BYTES: usize = 34;
const RESUME_RUNTIME: &[u8] = b"DOTNET_IPC_V1\0\x14\0\x04\x01\0\0";

/// Dropping it removes the socket's file.
pub struct Port {
    pub listener: UnixListener,
    path: TempPath,
}

impl Port {
    pub fn open() -> Option<Port> {
        let open_in = |folder: PathBuf| {
            // The variable has no way to quote its separators.
            if !folder.is_absolute() || folder.as_os_str().as_bytes().iter().any(|byte| b",;".contains(byte)) {
                return None;
            }
            let file = tempfile::Builder::new().prefix("ucollect-").rand_bytes(12).make_in(folder, listen).ok()?;
            let (listener, path) = file.into_parts();
            Some(Port { listener, path })
        };
        FOLDERS.into_iter().map(PathBuf::from).chain([std::env::temp_dir()]).find_map(open_in)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The variable's value for the command: the ports that the user had set, then this one.
    pub fn setting(&self) -> OsString {
        let mut value = std::env::var_os(VARIABLE).unwrap_or_default();
        if !value.is_empty() {
            value.push(";");
        }
        value.push(self.path());
        value
    }
}

/// Listens for any user, since a descendant may become another. All that a caller can get is told to resume.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    // The keeper has one thread. A chmod afterwards could be redirected by a symlink.
    let previous = umask(Mode::from_bits_truncate(0o111));
    let listener = UnixListener::bind(path);
    umask(previous);
    listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
}

/// One connection. It carries one command, after which the runtime hangs up and dials again.
pub struct Call {
    stream: UnixStream,
    pub pid: Pid,
    heard: Vec<u8>,
}

pub enum Heard {
    Nothing,
    Greeting { cookie: Guid },
    End,
}

impl Call {
    pub fn accept(listener: &UnixListener) -> io::Result<Call> {
        let (stream, _) = listener.accept()?;
        stream.set_nonblocking(true)?;
        // The greeting has a PID too, but as the runtime's own namespace numbers it.
        let pid = Pid(getsockopt(&stream, PeerCredentials)?.pid().cast_unsigned());
        Ok(Call { stream, pid, heard: Vec::new() })
    }

    /// Never blocks.
    pub fn listen(&mut self) -> Heard {
        let had_greeted = self.heard.len() >= GREETING_BYTES;
        let mut bytes = [0; 64];
        match self.stream.read(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Heard::Nothing,
            Ok(0) | Err(_) => return Heard::End,
            Ok(length) => self.heard.extend_from_slice(&bytes[..length]),
        }
        // All that follows the greeting is a short reply.
        if self.heard.len() > 4 * GREETING_BYTES {
            return Heard::End;
        }
        if had_greeted || self.heard.len() < GREETING_BYTES {
            return Heard::Nothing;
        }
        match self.heard.strip_prefix(GREETING_MAGIC).and_then(<[u8]>::first_chunk) {
            Some(&cookie) => Heard::Greeting { cookie },
            None => Heard::End,
        }
    }

    pub fn resume(&mut self) {
        // The socket is empty, so only a runtime that is gone makes this fail.
        let _ = self.stream.write_all(RESUME_RUNTIME);
    }
}

impl AsFd for Call {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
