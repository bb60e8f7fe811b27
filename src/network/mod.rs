//! HTTP, and the servers that are spoken to over it. Nothing here runs unless an option asks for it.

mod debug_fetcher;
mod http;
mod outbox;
mod symbol_servers;

pub use debug_fetcher::DebugFetcher;
pub use http::Endpoint;
pub use outbox::{DeliveryTotals, Outbox, Post};
pub use symbol_servers::{SymbolServers, is_debug_file_of, path_by_build_id};
