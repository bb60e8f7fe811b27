//! Takes in the rows about processes, their mappings, and the recording itself.

use super::Loading;
use crate::analysis::event_types::Meaning;
use crate::analysis::origin::Origin;
use crate::analysis::symbols::MappingRow;
use crate::model::Loss;
use crate::nettrace::cursor::Cursor;
use crate::nettrace::reader::Event;
use crate::nettrace::vitals::Vital;
use crate::nettrace::vocabulary::*;

const MAX_NOTES: usize = 100;
const COLLECTOR_PROGRAMS: [&str; 2] = ["ucollect", "ucollect-keeper"];
const LOSSES_OF_STREAMS: [Loss; 4] =
    [Loss::RuntimeBufferFull, Loss::EventsShed, Loss::EventsShedForDisk, Loss::EventsShedForMemory];

impl Loading<'_> {
    /// Comes before the row's process is looked up, since it may begin a new one.
    pub(super) fn announce_process(&mut self, event: &Event<'_>) {
        if let EXISTING_PROCESS | PROCESS_CREATE = event.schema.id
            && let Some(program) = program_name(event.payload)
        {
            self.table.announce(event, program, event.schema.id == PROCESS_CREATE, self.file.follows_gap);
        }
    }

    pub(super) fn add_system_event(&mut self, event: &Event<'_>, origin: Origin) -> Option<()> {
        let mut fields = Cursor::new(event.payload);
        let process = &mut self.table.processes[origin.process];
        match event.schema.id {
            EXISTING_PROCESS | PROCESS_CREATE => {
                let program = program_name(event.payload)?;
                let collector = self.file.header.property("CollectorPid").and_then(|pid| pid.parse().ok());
                process.is_collector = collector == Some(event.pid) || COLLECTOR_PROGRAMS.contains(&program.as_str());
                if event.schema.id == PROCESS_CREATE {
                    process.created = Some(origin.time);
                }
            }
            PROCESS_EXIT => {
                process.exited = Some(origin.time);
                self.code.process_exited(origin.process);
                self.stop_spans(origin, u32::MAX);
            }
            PROCESS_MAPPING => {
                let row = MappingRow {
                    id: fields.varuint()?,
                    start: fields.varuint()?,
                    end: fields.varuint()?,
                    file_offset: fields.varuint()?,
                    path: &fields.text16()?,
                    metadata_id: fields.varuint(),
                };
                process.is_dotnet |= row.path.ends_with("/libcoreclr.so");
                self.code.add_mapping(origin.process, &row);
            }
            PROCESS_MAPPING_METADATA => self.code.table.add_metadata(fields.varuint()?, &fields.text16()?),
            PROCESS_SYMBOL => {
                let _id = fields.varuint()?;
                let mapping = fields.varuint()?;
                let start = fields.varuint()?;
                let last = fields.varuint()?;
                self.code.table.add_symbol(mapping, start, last, &fields.text16()?);
            }
            _ => {}
        }
        Some(())
    }

    pub(super) fn add_recording_fact(&mut self, event: &Event<'_>, origin: Origin, meaning: Meaning) -> Option<()> {
        let fields = self.event_type(event)?.fields(event.payload)?;
        let text = |name| Some(fields.field(name)?.as_text()?.to_owned());
        match meaning {
            Meaning::Count => {
                let (name, value) = (text("Name")?, fields.field("Value")?.as_number()? as u64);
                if name == RECORDING_STARTED {
                    self.file.started.get_or_insert(origin.time);
                } else if name == "recording.stopped" {
                    self.file.stopped.get_or_insert(origin.time);
                } else if LOSSES_OF_STREAMS.iter().any(|loss| loss.key() == name) {
                    self.requests.interrupt_all();
                }
                self.file.counts.insert(name, value);
            }
            Meaning::Note => {
                let note = text("Text")?;
                let notes = &mut self.integrity.notes;
                if notes.len() < MAX_NOTES && !notes.contains(&note) {
                    notes.push(note);
                }
            }
            _ => {
                let [cgroup, container, assembly, runtime] =
                    ["Cgroup", "Container", "EntryAssembly", "Runtime"].map(text);
                let process = &mut self.table.processes[origin.process];
                process.cgroup = cgroup?;
                process.container = container?;
                process.entry_assembly = assembly?;
                process.is_dotnet |= !process.entry_assembly.is_empty() || runtime.is_some_and(|it| !it.is_empty());
            }
        }
        Some(())
    }

    /// A row that this version does not know is no damage: a later ucollect may have written it.
    pub(super) fn add_vital(&mut self, event: &Event<'_>, origin: Origin) -> Option<()> {
        match Vital::decode(event.schema, event.payload).filter(|_| self.chosen.contains(origin.time)) {
            Some(Vital::Exit(exit)) => self.last_moments.exit(origin, exit),
            Some(Vital::FatalSignal(cause)) => {
                let stack = self.stack(event, origin);
                self.last_moments.signal(origin, stack, cause);
            }
            Some(vital) => {
                let process = &mut self.table.processes[origin.process];
                process.vitals.add(origin.time, process.all_samples, vital);
            }
            None => {}
        }
        Some(())
    }
}

fn program_name(payload: &[u8]) -> Option<String> {
    let mut fields = Cursor::new(payload);
    fields.varuint()?;
    Some(fields.text16()?.replace(NAME_SLASH, "/"))
}
