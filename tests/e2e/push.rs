//! Profiles sent to a server.
