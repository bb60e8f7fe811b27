//! Sends profiles to a server.
