//! Names from symbol servers.
