//! Parses the contract descriptor, in which .NET 9 and later describe their own structures.

use serde_json::Value;

use super::error::{ReadError, Result, ensure};
use super::layout::Layout;
use super::read::ReadExt;
use crate::model::Memory;

const WHAT: &str = "contract descriptor";
const MAGIC: [u8; 8] = *b"DNCCDAC\0";
const MAX_TEXT_BYTES: u32 = 1 << 20;
const MAX_POINTERS: u32 = 4096;

pub fn read(memory: &dyn Memory, address: u64) -> Result<Layout> {
    let [magic, flags_and_size, text, count, pointers] = memory.words(address, 5)?[..] else {
        return Err(ReadError::Invalid(WHAT));
    };
    let (size, count) = ((flags_and_size >> 32) as u32, count as u32);
    ensure(magic.to_le_bytes() == MAGIC && size <= MAX_TEXT_BYTES && count <= MAX_POINTERS, WHAT)?;
    let json = serde_json::from_slice(&memory.bytes(text, size as usize)?).map_err(|_| ReadError::Invalid(WHAT))?;
    Ok(parse(&json, &memory.words(pointers, count as usize)?))
}

/// An entry of an unknown shape is left out, and only a reader that needs it fails.
fn parse(json: &Value, pointers: &[u64]) -> Layout {
    let mut layout = Layout::default();
    for (name, fields) in members(&json["types"]) {
        for (field, value) in members(fields) {
            if let Some(offset) = number(without_type(value)).and_then(|offset| u32::try_from(offset).ok()) {
                layout.set(name, field, offset);
            }
        }
    }
    for (name, value) in members(&json["globals"]) {
        // A list of one number is an index into the table of pointers.
        let value = match without_type(value) {
            Value::Array(index) => index.first().and_then(number).and_then(|it| pointers.get(it as usize).copied()),
            direct => number(direct),
        };
        if let Some(value) = value {
            layout.globals.insert(name.as_str().into(), value);
        }
    }
    for (name, version) in members(&json["contracts"]) {
        let version = version.as_u64().or_else(|| version.as_str()?.trim_start_matches('c').parse().ok());
        layout.contracts.insert(name.as_str().into(), version.unwrap_or(u64::MAX));
    }
    layout
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// A value may be followed by the name of its type.
fn without_type(value: &Value) -> &Value {
    match value.as_array().map(Vec::as_slice) {
        Some([value, Value::String(_)]) => value,
        _ => value,
    }
}

fn number(value: &Value) -> Option<u64> {
    let Some(text) = value.as_str() else { return value.as_u64() };
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_value_is_read() {
        let json = serde_json::json!({
            "types": {"Thread": {"!": 64, "Id": 16, "Link": [112, "pointer"], "Odd": {}}},
            "globals": {"A": ["0xc", "uint8"], "B": [[1], "pointer"], "C": [0], "D": 7, "Far": [[9], "pointer"]},
            "contracts": {"Loader": 1, "Thread": "c2", "Object": "other"},
        });
        let layout = parse(&json, &[100, 200]);
        let offsets = ["!", "Id", "Link", "Odd"].map(|field| layout.offset("Thread", field));
        assert_eq!(offsets, [Some(64), Some(16), Some(112), None]);
        let globals = ["A", "B", "C", "D", "Far"].map(|name| layout.globals.get(name).copied());
        assert_eq!(globals, [Some(12), Some(200), Some(100), Some(7), None]);
        assert_eq!(["Loader", "Thread", "Object"].map(|name| layout.contracts[name]), [1, 2, u64::MAX]);
    }
}
