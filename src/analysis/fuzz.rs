//! Takes any bytes for a trace, and makes every view of it.

use std::io::Read;
use std::ops::ControlFlow;

use super::filter::Filter;
use super::findings::{advice, findings};
use super::load::{ListedEvent, Options, load};
use super::views::tree::Weight;
use super::views::{self, per_operation};

/// A few compressed bytes can unpack to gigabytes.
const MAX_UNPACKED: u64 = 4 << 20;

pub fn fuzz(data: &[u8]) {
    let Ok(input) = super::timeline::unpack(data) else { return };
    let options = Options {
        has_timeline: data.len().is_multiple_of(2),
        filter: Filter { during: data.len().is_multiple_of(5).then(|| "GC".into()), ..Filter::default() },
        per: Some("cpu".into()),
        ..Options::default()
    };
    let mut decode = |listed: &ListedEvent<'_>| {
        listed.event_type.fields(listed.event.payload);
        ControlFlow::Continue(())
    };
    let Ok(trace) = load(input.take(MAX_UNPACKED), &options, Some(&mut decode)) else { return };
    views::warnings::warnings(&trace);
    views::warnings::sample_warnings(&trace);
    views::summary::summary(&trace, 3);
    advice(&trace, &findings(&trace, ""), "");
    views::cpu::functions(&trace, 3);
    for weight in [Weight::Samples, Weight::Bytes, Weight::Exceptions, Weight::Waiting] {
        views::tree::call_tree(&trace, weight, 3);
    }
    views::gc::gc(&trace, 3);
    views::alloc::alloc(&trace, 3);
    views::exceptions::exceptions(&trace, 3);
    views::blocked::blocked(&trace, 3);
    views::counters::counters(&trace);
    views::jit::jit(&trace, 3);
    views::requests::requests(&trace, 3);
    if let Ok(operations) = per_operation::Operations::of(&trace, "cpu") {
        per_operation::costs(&trace, &operations, None, 3);
    }
}
