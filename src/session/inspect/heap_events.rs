//! Has a runtime collect its heap and describe it in events, for when its memory cannot be read.

use std::io::BufReader;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};

use super::connect::connect;
use super::subject::{Progress, Subject};
use crate::dotnet::inspect::heap_events::{HeapEvents, KEYWORDS};
use crate::dotnet::ipc::StreamRequest;
use crate::dotnet::{CLR_PROVIDER, Client, Level, Provider};
use crate::gcdump::Graph;
use crate::model::{Pid, describe_size, plural};
use crate::nettrace::reader::{Block, Reader};
use crate::source::runtime::FreeMemory;

const MIB: u64 = 1 << 20;
const LEAST_BUFFER: u64 = 8 * MIB;
const LARGEST_BUFFER: u64 = 4000 * MIB;

/// Also returns each object's address, and how long the collection took.
pub fn graph_from_events(pid: Pid, progress: &mut dyn Progress) -> anyhow::Result<(Graph, Vec<u64>, Duration)> {
    let subject = Subject::Process(pid);
    let cannot =
        |reason: &dyn std::fmt::Display, fix: &str| anyhow!("cannot ask {subject} for its heap: {reason}\nfix: {fix}");
    let (client, _) = connect(pid).map_err(|error| cannot(&error, "`ucollect ps` shows which runtimes answer"))?;
    // Nothing is sent until the collection is over, so the target holds every event at once.
    let buffer = (FreeMemory::of(pid).bytes() / 2).min(LARGEST_BUFFER);
    let more_memory = "raise its memory limit";
    ensure!(buffer >= LEAST_BUFFER, cannot(&"it is too near its memory limit", more_memory));
    progress.say(&format!(
        "Asking {subject} for its heap. That forces a full collection, which pauses it for about a second for each \
         million objects, and takes about 50 bytes of its memory for each, {} at most",
        describe_size(buffer)
    ));
    progress.step("Waiting for the collection");
    let (events, lost, pause) = collect(&client, (buffer / MIB) as u32).map_err(|error| cannot(&error, "try again"))?;
    let overflow = format!("{} did not fit in its buffer", plural(lost, "event", "events"));
    ensure!(lost == 0, cannot(&overflow, more_memory));
    progress.step("Joining the objects");
    let (graph, addresses) = events.into_graph().ok_or_else(|| cannot(&"its events are not whole", "try again"))?;
    Ok((graph, addresses, pause))
}

/// Returns the events, how many were lost, and how long the runtime took to make them.
fn collect(client: &Client, buffer_mib: u32) -> anyhow::Result<(HeapEvents, u64, Duration)> {
    let providers = &[Provider::new(CLR_PROVIDER, KEYWORDS, Level::VERBOSE)];
    let request = StreamRequest { providers, buffer_mib, with_stacks: false, with_rundown: false };
    let began = Instant::now();
    let session = client.start_stream(&request)?;
    let pause = began.elapsed();
    // One thread serves all commands and runs the collection, so this stops the session only after that.
    let _stopping = client.stop(&session)?;
    let mut reader = Reader::new(BufReader::with_capacity(1 << 16, &session))?;
    let mut events = HeapEvents::default();
    loop {
        let block = reader.read_block(|event| {
            if &*event.schema.provider == CLR_PROVIDER {
                events.add(event.schema.id, event.payload);
            }
        })?;
        if block == Block::End {
            return Ok((events, reader.lost_events(), pause));
        }
    }
}
