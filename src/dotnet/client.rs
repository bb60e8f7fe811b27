//! Exchanges with one runtime over its diagnostic socket.
//!
//! Calls block for as long as the runtime is silent. Whoever watches the clock ends them through [`Hangup`].

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use super::endpoint::Endpoint;
use super::ipc::{self, CollectTracing, IpcError, ProcessInfo, StreamRequest, TracepointRoute};
use crate::nettrace::cursor::Cursor;

/// Closes all of a client's connections from another thread. What has arrived can still be read.
#[derive(Debug, Default)]
pub struct Hangup(Mutex<Connections>);

/// The connections that a hang-up would close.
#[derive(Debug, Default)]
struct Connections {
    open: Vec<Weak<UnixStream>>,
    is_hung_up: bool,
}

impl Hangup {
    pub fn hang_up(&self) {
        let mut connections = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        connections.is_hung_up = true;
        for connection in connections.open.drain(..).filter_map(|it| it.upgrade()) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    fn watch(&self, connection: UnixStream) -> Result<Arc<UnixStream>, IpcError> {
        let mut connections = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if connections.is_hung_up {
            return Err(IpcError::Closed);
        }
        let connection = Arc::new(connection);
        connections.open.retain(|open| open.strong_count() > 0);
        connections.open.push(Arc::downgrade(&connection));
        Ok(connection)
    }
}

/// A runtime that has answered. Each request takes a connection of its own.
#[derive(Debug)]
pub struct Client {
    endpoint: Endpoint,
    hangup: Arc<Hangup>,
    info: ProcessInfo,
}

/// An EventPipe session. Reading it yields its NetTrace stream, if it has one.
#[derive(Debug)]
pub struct Session {
    id: u64,
    connection: Arc<UnixStream>,
}

/// A request to stop a session, whose stream must be read meanwhile.
#[derive(Debug)]
pub struct Stopping(Arc<UnixStream>);

impl Client {
    /// Asks the runtime who it is, which also shows that it answers.
    pub fn greet((endpoint, connection): (Endpoint, UnixStream), hangup: Arc<Hangup>) -> Result<Client, IpcError> {
        let info = process_info(&*hangup.watch(connection)?)?;
        Ok(Client { endpoint, hangup, info })
    }

    pub fn info(&self) -> &ProcessInfo {
        &self.info
    }

    pub fn start_stream(&self, request: &StreamRequest<'_>) -> Result<Session, IpcError> {
        // A preview may lack the form that its version number promises.
        for (form, _) in CollectTracing::ALL.into_iter().filter(|(_, since)| self.info.major_version() >= *since) {
            match Session::accept(self.send(&ipc::stream_request(form, request))?) {
                Err(IpcError::UnknownCommand) => {}
                outcome => return outcome,
            }
        }
        Err(IpcError::UnknownCommand)
    }

    /// `data` is a `user_events_data` file that no other process has been given.
    pub fn start_user_events(&self, routes: &[TracepointRoute], data: BorrowedFd<'_>) -> Result<Session, IpcError> {
        let connection = self.send(&ipc::user_events_request(routes))?;
        let rights = [ControlMessage::ScmRights(&[data.as_raw_fd()])];
        let sent = sendmsg::<()>(connection.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None);
        if sent.is_err() {
            // The runtime may be waiting for the descriptor. If it has refused, its reply can still be read.
            let _ = connection.shutdown(Shutdown::Both);
        }
        Session::accept(connection)
    }

    /// Whether the runtime has yet to finish starting, and so has compiled nothing: until then a stream is silent.
    ///
    /// `session` is a stream that has not been read from.
    pub fn is_starting(&self, session: &Session) -> Result<bool, IpcError> {
        let is_silent =
            || poll(&mut [PollFd::new(session.connection.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0);
        if is_silent() {
            // One thread serves all commands, so it has written the stream's header before it answers the next.
            process_info(&*self.connect()?)?;
        }
        Ok(is_silent())
    }

    pub fn stop(&self, session: &Session) -> Result<Stopping, IpcError> {
        self.send(&ipc::stop_request(session.id)).map(Stopping)
    }

    /// Has the runtime write a dump of itself to `path`, as it sees that. The process stands still meanwhile.
    pub fn write_dump(&self, path: &str, kind: u32) -> Result<(), IpcError> {
        for request in ipc::dump_requests(path, kind) {
            match ipc::read_dump_reply(&*self.send(&request)?) {
                Err(IpcError::UnknownCommand) => {}
                outcome => return outcome,
            }
        }
        Err(IpcError::UnknownCommand)
    }

    fn connect(&self) -> Result<Arc<UnixStream>, IpcError> {
        self.hangup.watch(self.endpoint.connect()?)
    }

    fn send(&self, request: &[u8]) -> Result<Arc<UnixStream>, IpcError> {
        let connection = self.connect()?;
        connection.as_ref().write_all(request)?;
        Ok(connection)
    }
}

fn process_info(mut connection: &UnixStream) -> Result<ProcessInfo, IpcError> {
    connection.write_all(&ipc::process_info_request())?;
    match ipc::read_reply(connection) {
        Err(IpcError::UnknownCommand) => Ok(ProcessInfo::default()),
        reply => ProcessInfo::parse(&reply?).ok_or(IpcError::Garbled),
    }
}

impl Session {
    fn accept(connection: Arc<UnixStream>) -> Result<Session, IpcError> {
        let id = Cursor::new(&ipc::read_reply(&*connection)?).u64().ok_or(IpcError::Garbled)?;
        Ok(Session { id, connection })
    }

    /// For a stream that will not be read any more: a runtime must never be left blocked on a write.
    pub fn abandon(&self) {
        let _ = self.connection.shutdown(Shutdown::Both);
    }
}

impl Read for &Session {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.connection.as_ref().read(buffer)
    }
}

impl Stopping {
    /// Returns once the session has ended in the runtime.
    pub fn wait(self) -> Result<(), IpcError> {
        ipc::read_reply(&*self.0).map(drop)
    }
}
