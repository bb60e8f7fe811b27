//! Diagnostic IPC, providers and profiles, and the layouts of CLR events.

mod client;
pub mod clr_events;
pub mod clr_layouts;
pub mod code_events;
pub mod counter_events;
mod counter_filter;
mod endpoint;
pub mod inspect;
pub mod ipc;
pub mod memory;
pub mod meter_session;
mod profiles;
mod provider;
mod recognise;
pub mod request_events;
pub mod request_providers;
pub mod selection;
#[cfg(test)]
pub mod testing;
pub mod user_event;

pub use client::*;
pub use counter_filter::*;
pub use endpoint::*;
pub use profiles::*;
pub use provider::*;
pub use recognise::*;
pub use selection::Selection;
