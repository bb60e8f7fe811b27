#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| ucollect::fuzz::heap_events(data));
