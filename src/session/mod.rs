//! One recording from start to stop.

pub mod check;
pub mod inspect;
pub mod launch;

mod attachment;
mod budgets;

mod collector;
mod destination;
mod disk;
mod firings;
mod observer;
mod options;
mod output_set;
mod own_heap;
mod recording;
mod replay;
mod shedding;

pub use attachment::Attachment;
pub use destination::OutputPlan;
pub use observer::Observer;
pub use options::{RecordingOptions, default_frequency};
pub use recording::{EndReason, Summary, record};
pub use replay::{make_fixture, replay};

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<std::thread::JoinHandle<T>> {
    use anyhow::Context;
    std::thread::Builder::new().name(name.to_owned()).spawn(work).context("cannot start a thread")
}
