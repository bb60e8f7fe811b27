//! Gives each event type one metadata row.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{EventSchema, Field, FieldKind};
use crate::nettrace::vocabulary as words;
use crate::nettrace::writer::{Encoder, SchemaId};

const MAX_SCHEMAS: usize = 1 << 15;
/// Ids from here on are given to events whose own id another process uses for something else.
const FIRST_SPARE_ID: u32 = 60_000;

/// The types of the rows that ucollect writes itself.
pub struct OwnSchemas {
    pub existing_process: SchemaId,
    pub process_create: SchemaId,
    pub process_exit: SchemaId,
    pub mapping: SchemaId,
    pub symbol: SchemaId,
    pub mapping_metadata: SchemaId,
    pub cpu: SchemaId,
    pub cswitch: SchemaId,
    pub count: SchemaId,
    pub note: SchemaId,
    pub process_info: SchemaId,
}

impl OwnSchemas {
    pub fn define(encoder: &mut Encoder) -> OwnSchemas {
        let fields = |kind: FieldKind, names: &[&str]| -> Vec<Field> {
            names.iter().map(|&name| Field::new(name, kind.clone())).collect()
        };
        let numbers = |names: &[&str]| fields(FieldKind::VarUInt, names);
        let utf8 = |names: &[&str]| fields(FieldKind::Array(Box::new(FieldKind::Utf8Unit)), names);
        let utf16 = |names: &[&str]| fields(FieldKind::Utf16String, names);
        let mut define = |provider: &str, id: u32, name: &str, fields: &[Vec<Field>]| {
            let (provider, name, fields) = (provider.to_owned(), name.to_owned(), fields.concat());
            encoder.define_schema(&EventSchema { provider, id, name, fields, ..Default::default() }).unwrap_or_default()
        };
        let (system, events, own) = (words::UNIVERSAL_SYSTEM, words::UNIVERSAL_EVENTS, words::UCOLLECT);
        let process = [numbers(&["NamespaceId"]), utf8(&["Name", "NamespaceName"])];
        let mapping = [
            numbers(&["Id", "StartAddress", "EndAddress", "FileOffset"]),
            utf8(&["FileName"]),
            numbers(&["MetadataId"]),
        ];
        let symbol = [numbers(&["Id", "MappingId", "StartAddress", "EndAddress"]), utf8(&["Name"])];
        let metadata = [numbers(&["Id"]), utf8(&["SymbolMetadata", "VersionMetadata"])];
        OwnSchemas {
            existing_process: define(system, words::EXISTING_PROCESS, "ExistingProcess", &process),
            process_create: define(system, words::PROCESS_CREATE, "ProcessCreate", &process),
            process_exit: define(system, words::PROCESS_EXIT, "ProcessExit", &[]),
            mapping: define(system, words::PROCESS_MAPPING, "ProcessMapping", &mapping),
            symbol: define(system, words::PROCESS_SYMBOL, "ProcessSymbol", &symbol),
            mapping_metadata: define(system, words::PROCESS_MAPPING_METADATA, "ProcessMappingMetadata", &metadata),
            cpu: define(events, 1, words::CPU, &[numbers(&["Value"])]),
            cswitch: define(events, 2, words::CSWITCH, &[numbers(&["Value", "RunQueue", "Waits"])]),
            count: define(own, 1, words::COUNT, &[utf16(&["Name"]), fields(FieldKind::U64, &["Value"])]),
            note: define(own, 2, words::NOTE, &[utf16(&["Text"])]),
            process_info: define(
                own,
                3,
                words::PROCESS_INFO,
                &[utf16(&["Cgroup", "Container", "EntryAssembly", "Runtime"])],
            ),
        }
    }
}

/// The types of the events that targets and the kernel raise.
#[derive(Default)]
pub struct Schemas {
    by_content: FxHashMap<Arc<EventSchema>, Option<SchemaId>>,
    /// Spares hashing a whole description for each event. The `Arc` keeps its address from being reused.
    by_address: FxHashMap<usize, (Arc<EventSchema>, Option<SchemaId>)>,
    /// TraceEvent keeps one layout for each provider and id.
    layouts: FxHashMap<(String, u32), Arc<EventSchema>>,
    spare_ids_used: u32,
}

impl Schemas {
    /// `None` means that the event cannot go into the file.
    pub fn id_of(&mut self, schema: &Arc<EventSchema>, encoder: &mut Encoder) -> Option<SchemaId> {
        let address = Arc::as_ptr(schema) as usize;
        if let Some(&(_, id)) = self.by_address.get(&address) {
            return id;
        }
        if self.by_address.len() > 4096 {
            self.by_address.clear();
        }
        let id = match self.by_content.get(schema) {
            Some(&id) => id,
            None if self.by_content.len() >= MAX_SCHEMAS => None,
            None => {
                let id = self.define(schema, encoder);
                *self.by_content.entry(schema.clone()).or_insert(id)
            }
        };
        self.by_address.insert(address, (schema.clone(), id));
        id
    }

    fn define(&mut self, schema: &Arc<EventSchema>, encoder: &mut Encoder) -> Option<SchemaId> {
        if words::is_reserved_provider(&schema.provider) {
            return None;
        }
        let first = self.layouts.entry((schema.provider.clone(), schema.id)).or_insert_with(|| schema.clone());
        // Readers know the CLR's native events, which have no name, by their ids.
        let is_known_by_id = schema.name.is_empty() || schema.provider.starts_with("Microsoft-Windows-DotNETRuntime");
        if is_known_by_id || (&first.name, &first.fields) == (&schema.name, &schema.fields) {
            return encoder.define_schema(schema);
        }
        let id = FIRST_SPARE_ID + self.spare_ids_used;
        self.spare_ids_used += 1;
        u16::try_from(id).ok().and_then(|_| encoder.define_schema(&EventSchema { id, ..EventSchema::clone(schema) }))
    }
}
