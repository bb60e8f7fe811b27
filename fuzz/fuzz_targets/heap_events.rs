#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(ucollect::fuzz::heap_events(data)));
