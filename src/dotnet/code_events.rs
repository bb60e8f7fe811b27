//! Decodes the CLR's events about methods and modules, and spells a method's name.

use std::borrow::Cow;

use super::provider::{CLR_PROVIDER, RUNDOWN_PROVIDER};
use crate::model::{EventSchema, JitMethod};
use crate::nettrace::cursor::Cursor;

const METHOD_LOAD: u32 = 143;
const METHOD_UNLOAD: u32 = 144;
pub const JITTING_STARTED: u32 = 145;
const MODULE_LOAD: u32 = 152;
const MODULE_UNLOAD: u32 = 153;
const ASSEMBLY_LOAD: u32 = 154;
const RUNDOWN_METHOD: u32 = 144;
const RUNDOWN_MODULE: u32 = 154;
const RUNDOWN_ASSEMBLY: u32 = 156;
/// The events of a running CLR that [`CodeEvent::decode`] reads.
pub const CODE_EVENT_IDS: [u32; 5] = [METHOD_LOAD, METHOD_UNLOAD, MODULE_LOAD, MODULE_UNLOAD, ASSEMBLY_LOAD];
/// The loader's and the JIT's. Methods come with their names only at the verbose level.
pub const CODE_KEYWORDS: u64 = 0x18;

const COLLECTIBLE_ASSEMBLY: u32 = 0x8;
const DYNAMIC: u32 = 0x1;
const JITTED: u32 = 0x8;
const HELPER: u32 = 0x10;
/// By bits 7 to 9 of a method's flags.
const TIERS: [Option<Compilation>; 8] = [
    None,
    Some(Compilation::MinOpts),
    Some(Compilation::Optimized),
    Some(Compilation::Tier0),
    Some(Compilation::Tier1),
    Some(Compilation::Tier1Osr),
    Some(Compilation::Tier0Instrumented),
    Some(Compilation::Tier1Instrumented),
];
/// Nested generic types can make a name far longer than anyone reads.
const MAX_PART_BYTES: usize = 1024;

/// How a method's body was compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compilation {
    MinOpts,
    Optimized,
    Tier0,
    Tier1,
    Tier1Osr,
    Tier0Instrumented,
    Tier1Instrumented,
}

impl Compilation {
    fn suffix(self) -> &'static str {
        match self {
            Compilation::MinOpts => "[MinOpts]",
            Compilation::Optimized => "[Optimized]",
            Compilation::Tier0 => "[Tier0]",
            Compilation::Tier1 => "[Tier1]",
            Compilation::Tier1Osr => "[Tier1-OSR]",
            Compilation::Tier0Instrumented => "[Tier0-Instrumented]",
            Compilation::Tier1Instrumented => "[Tier1-Instrumented]",
        }
    }
}

/// `Namespace.Type.Method(arguments)[Tier]`. Events and the runtime's memory both come through here.
pub fn method_name(owner: &str, name: &str, arguments: Option<&str>, tier: Option<Compilation>) -> Box<str> {
    let dot = if owner.is_empty() { "" } else { "." };
    let arguments = arguments.map(|list| format!("({})", shortened(list))).unwrap_or_default();
    [&*shortened(owner), dot, &shortened(name), &arguments, tier.map_or("", Compilation::suffix)].concat().into()
}

/// What an event says about the runtime's code.
#[derive(Debug, PartialEq, Eq)]
pub enum CodeEvent {
    MethodLoaded(JitMethod),
    /// A method of a ReadyToRun image, which only some rundowns list.
    PrecompiledMethod(JitMethod),
    MethodUnloaded {
        start: u64,
    },
    ModuleLoaded {
        id: u64,
        assembly: u64,
        path: String,
    },
    AssemblyLoaded {
        id: u64,
        is_collectible: bool,
    },
    ModuleUnloaded {
        id: u64,
    },
}

impl CodeEvent {
    /// `None` for an event of another kind, or one that is cut short.
    pub fn decode(schema: &EventSchema, payload: &[u8]) -> Option<CodeEvent> {
        let mut fields = Cursor::new(payload);
        match (schema.provider.as_str(), schema.id) {
            (CLR_PROVIDER, METHOD_LOAD) | (RUNDOWN_PROVIDER, RUNDOWN_METHOD) => method(fields),
            (CLR_PROVIDER, METHOD_UNLOAD) => {
                fields.skip(16)?;
                Some(CodeEvent::MethodUnloaded { start: fields.u64()? })
            }
            (CLR_PROVIDER, MODULE_LOAD) | (RUNDOWN_PROVIDER, RUNDOWN_MODULE) => {
                let (id, assembly) = (fields.u64()?, fields.u64()?);
                fields.skip(8)?;
                Some(CodeEvent::ModuleLoaded { id, assembly, path: shortened(&fields.utf16z()?).into_owned() })
            }
            (CLR_PROVIDER, ASSEMBLY_LOAD) | (RUNDOWN_PROVIDER, RUNDOWN_ASSEMBLY) => {
                let id = fields.u64()?;
                fields.skip(16)?;
                Some(CodeEvent::AssemblyLoaded { id, is_collectible: fields.u32()? & COLLECTIBLE_ASSEMBLY != 0 })
            }
            (CLR_PROVIDER, MODULE_UNLOAD) => Some(CodeEvent::ModuleUnloaded { id: fields.u64()? }),
            _ => None,
        }
    }
}

/// Whether this event unloads the core library. A runtime that exits says so first, and then the
/// same of every other module, although their code stays in place and its threads run on.
pub fn announces_exit(schema: &EventSchema, payload: &[u8]) -> bool {
    let path = || Cursor::new(payload.get(24..)?).utf16z();
    (schema.provider.as_str(), schema.id) == (CLR_PROVIDER, MODULE_UNLOAD)
        && path().is_some_and(|path| path.trim_end_matches(".dll").ends_with("System.Private.CoreLib"))
}

/// The version of one of the CLR's method events, whose versions 1 and 2 are mixed under one id.
pub fn method_event_version(id: u32, payload: &[u8]) -> Option<u8> {
    let mut fields = Cursor::new(payload);
    fields.skip(36)?;
    match id {
        141 | 142 => {}
        METHOD_LOAD | METHOD_UNLOAD => (0..3).try_for_each(|_| fields.utf16z().map(drop))?,
        _ => return None,
    }
    match fields.rest().len() {
        2 => Some(1),
        10 => Some(2),
        _ => None,
    }
}

fn method(mut fields: Cursor<'_>) -> Option<CodeEvent> {
    let (method_id, module_id, start) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let (size, _token, flags) = (fields.u32()?, fields.u32()?, fields.u32()?);
    let (owner, name, signature) = (fields.utf16z()?, fields.utf16z()?, fields.utf16z()?);

    let arguments = argument_list(&signature).map(without_il_words);
    let tier = TIERS[flags as usize >> 7 & 7].filter(|_| flags & JITTED != 0);
    let name = method_name(&without_il_words(&owner), &name, arguments.as_deref(), tier);
    let method = JitMethod { start, size, method_id, module_id, is_dynamic: flags & DYNAMIC != 0, name };
    Some(match flags & (JITTED | HELPER | DYNAMIC) {
        0 => CodeEvent::PrecompiledMethod(method),
        _ => CodeEvent::MethodLoaded(method),
    })
}

/// What the last pair of brackets holds. The return type before it can have brackets of its own.
fn argument_list(signature: &str) -> Option<&str> {
    let list = signature.trim_end().strip_suffix(')')?;
    let mut depth = 1;
    let open = list.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    })?;
    Some(&list[open + 1..])
}

fn without_il_words(mut text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    while !text.is_empty() {
        let starts = |words: &[&str]| words.iter().find_map(|word| text.strip_prefix(word));
        if let Some(rest) = starts(&["class ", "value class ", "valuetype "]) {
            text = rest;
        } else if let Some(rest) = starts(&["required_modifier ", "optional_modifier "]) {
            text = rest.split_once(' ').map_or("", |(_modifier, modified)| modified);
        } else if let Some(address) = starts(&["pMT: "]) {
            // A dynamic method's signature gives a type only as its address.
            out.push('?');
            text = address.trim_start_matches(|c: char| c.is_ascii_hexdigit() || c == 'x');
        } else {
            let (word, rest) = text.split_at(text.find([',', '<', '[', '(', ' ']).map_or(text.len(), |end| end + 1));
            out.push_str(word);
            text = rest;
        }
    }
    out
}

fn shortened(text: &str) -> Cow<'_, str> {
    if text.len() <= MAX_PART_BYTES {
        return text.into();
    }
    let end = (0..=MAX_PART_BYTES).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    format!("{}…", &text[..end]).into()
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    for id in CODE_EVENT_IDS {
        method_event_version(id, data);
        let schema = EventSchema { provider: CLR_PROVIDER.into(), id, ..EventSchema::default() };
        announces_exit(&schema, data);
        if let Some(CodeEvent::MethodLoaded(method)) = CodeEvent::decode(&schema, data) {
            assert!(method.name.len() < 4 * MAX_PART_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn payload(flags: u32, parts: [&str; 3]) -> Vec<u8> {
        let mut bytes = [1_u64, 2, 0x7000].map(u64::to_le_bytes).concat();
        bytes.extend([64, 0, flags].map(u32::to_le_bytes).concat());
        bytes.extend(parts.iter().flat_map(|part| part.encode_utf16().chain([0])).flat_map(u16::to_le_bytes));
        bytes.extend([0, 0]);
        bytes
    }

    fn name(flags: u32, parts: [&str; 3]) -> String {
        match method(Cursor::new(&payload(flags, parts))) {
            Some(CodeEvent::MethodLoaded(method)) => method.name.into(),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_name_has_its_arguments_and_tier_but_no_il_words() {
        let signature = "instance class A.Subclass  (class A.Subclass ,value class B`1<class C>&,\
            required_modifier System.Runtime.InteropServices.InAttribute int32&)";
        assert_eq!(name(JITTED | 4 << 7, ["N.T", ".ctor", signature]), "N.T..ctor(A.Subclass ,B`1<C>&,int32&)[Tier1]");
        assert_eq!(name(JITTED | 3 << 7, ["T", "M", "method void *(int32)  ()"]), "T.M()[Tier0]");
        assert_eq!(name(JITTED, ["T", "M", "void  (method void *(class X))"]), "T.M(method void *(X))");
        assert_eq!(name(DYNAMIC, ["T", "M", "void  (pMT: 0x7fa6,pMT: 0x7fb0<wchar>[])"]), "T.M(?,?<wchar>[])");
        assert_eq!(name(HELPER, ["", "@WriteBarrier", ""]), "@WriteBarrier");
    }

    #[test]
    fn precompiled_methods_are_told_apart() {
        let event = method(Cursor::new(&payload(0, ["T", "M", "void ()"])));
        assert!(matches!(event, Some(CodeEvent::PrecompiledMethod(JitMethod { start: 0x7000, size: 64, .. }))));
    }

    #[test]
    fn a_huge_name_is_cut_between_characters() {
        assert_eq!(name(JITTED, [&"€".repeat(9000), "M", "()"]), format!("{}….M()", "€".repeat(341)));
    }

    #[test]
    fn the_payloads_length_gives_a_method_events_version() {
        let mut bytes = payload(JITTED, ["T", "M", "()"]);
        assert_eq!(method_event_version(METHOD_LOAD, &bytes), Some(1));
        bytes.extend([0; 8]);
        assert_eq!(method_event_version(METHOD_LOAD, &bytes), Some(2));
        assert_eq!(method_event_version(MODULE_LOAD, &bytes), None);
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn no_damaged_event_panics(bytes in crate::dotnet::testing::damaged(payload(JITTED, ["T[class é]", "M", "void (class A,(b))"]))) {
            fuzz(&bytes);
        }
    }
}
