//! The ways that a process's events can travel.

use std::fmt;

use crate::dotnet::ipc::ProcessInfo;

/// How .NET events arrive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Transport {
    /// user_events where the kernel and the runtime have it, else the socket
    Auto,
    /// Through the kernel, with native frames; needs .NET 10 and CONFIG_USER_EVENTS
    UserEvents,
    /// Streamed over each runtime's diagnostic socket
    Socket,
}

/// The way that one process's events take.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    UserEvents,
    /// With the reason why not user_events, in a few words.
    Socket(String),
    NamesOnly,
}

impl Route {
    /// `obstacle` is why no process of this host can have user_events.
    pub(super) fn choose(obstacle: Option<&str>, info: &ProcessInfo) -> Route {
        match (obstacle, info.major_version()) {
            (Some(obstacle), _) => Route::Socket(obstacle.to_owned()),
            (None, 0) => Route::Socket("before .NET 6".to_owned()),
            (None, major @ ..10) => Route::Socket(format!(".NET {major}")),
            (None, _) => Route::UserEvents,
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Route::UserEvents => out.write_str("user_events"),
            Route::Socket(reason) => write!(out, "socket ({reason})"),
            Route::NamesOnly => out.write_str("method names only"),
        }
    }
}
