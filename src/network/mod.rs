//! HTTP, and the servers that are spoken to over it.
