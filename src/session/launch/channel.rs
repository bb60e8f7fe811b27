//! The messages between ucollect and the keeper, one to a packet. Either side sees the other's death as `Closed`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, recv, send, shutdown, socketpair};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{HostNote, Pid};

/// Room for a message that quotes a path.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// From ucollect to the keeper.
#[derive(Serialize, Deserialize)]
pub enum ToKeeper {
    Run,
    Resume(Pid),
    StopHolding,
    Signal(i32),
}

/// From the keeper to ucollect.
#[derive(Serialize, Deserialize)]
pub enum FromKeeper {
    Ready { port: Option<PathBuf> },
    Started,
    Failed(String),
    Waiting(Pid),
    Warning(HostNote),
    Exited { status: u8, has_survivors: bool },
}

/// The other side has gone.
pub struct Closed;

/// One end of the socket.
pub struct Channel(pub OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Channel, Channel)> {
        let (one, other) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        Ok((Channel(one), Channel(other)))
    }

    /// Never blocks: a peer that has stopped reading makes this fail with `WouldBlock`.
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
        send(self.0.as_raw_fd(), &bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)?;
        Ok(())
    }

    /// The next message, if one is there.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<T>, Closed> {
        self.read(MsgFlags::MSG_DONTWAIT)
    }

    pub fn wait<T: DeserializeOwned>(&self) -> Result<T, Closed> {
        self.read(MsgFlags::empty())?.ok_or(Closed)
    }

    /// Hangs up, whoever else still holds this end.
    pub fn close(&self) {
        let _ = shutdown(self.0.as_raw_fd(), Shutdown::Both);
    }

    fn read<T: DeserializeOwned>(&self, flags: MsgFlags) -> Result<Option<T>, Closed> {
        let mut bytes = [0; MAX_MESSAGE_BYTES];
        loop {
            return match recv(self.0.as_raw_fd(), &mut bytes, flags) {
                Err(Errno::EAGAIN) => Ok(None),
                // A peer that left with messages unread is reported once, ahead of what it had sent.
                Err(Errno::EINTR | Errno::ECONNRESET) => continue,
                Ok(0) | Err(_) => Err(Closed),
                Ok(length) => postcard::from_bytes(&bytes[..length]).map(Some).map_err(|_| Closed),
            };
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
