//! The map from a method's instructions to its IL, which the JIT and ReadyToRun encode alike.

use super::cursor::DAMAGED;
use super::pdb::SequencePoint;
use crate::binary::error::Result;
use crate::model::{LineTable, Memory, SourceLine};

const MAX_MAP_BYTES: u32 = 1 << 20;
/// Two sizes of 32 bits take at most this.
const HEADER_BYTES: usize = 11;
/// IL offsets are stored with this added. Below it are an epilog, a prolog and code with no place in the IL.
const FIRST_OFFSET: u32 = 3;
const PROLOG: u32 = 1;

/// How the entries of a map are packed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IlMapFormat {
    /// Up to .NET 9.
    Nibbles,
    /// .NET 10.
    Bits,
}

/// Where the instructions for one part of the IL start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Bound {
    native: u32,
    stored_il: u32,
}

/// The bounds of one compiled method, in the order of its instructions.
#[derive(Debug, Default)]
pub struct IlMap(Vec<Bound>);

impl IlMap {
    /// The record at `address` starts with the sizes of the map and of the variables' locations.
    pub fn read(memory: &dyn Memory, address: u64, format: IlMapFormat) -> Result<IlMap> {
        let mut header = [0; HEADER_BYTES];
        let len = memory.read(address, &mut header);
        let mut header = Nibbles::new(&header[..len]);
        let (size, _variables_size) = (header.number()?, header.number()?);
        // A method whose IL a profiler has rewritten has no size here.
        if size == 0 || size > MAX_MAP_BYTES {
            return Ok(IlMap::default());
        }
        let mut bytes = vec![0; size as usize];
        let len = memory.read(address.wrapping_add(header.bytes_read() as u64), &mut bytes);
        IlMap::decode(&bytes[..len], format)
    }

    fn decode(bytes: &[u8], format: IlMapFormat) -> Result<IlMap> {
        let mut nibbles = Nibbles::new(bytes);
        let count = nibbles.number()?;
        let steps = match format {
            IlMapFormat::Nibbles => (0..count).map(|_| nibbles.entry()).collect::<Result<_>>()?,
            IlMapFormat::Bits => packed_entries(nibbles, count)?,
        };
        let mut bounds: Vec<Bound> = steps;
        let mut native = 0_u32;
        for bound in &mut bounds {
            native = native.checked_add(bound.native).ok_or(DAMAGED)?;
            bound.native = native;
        }
        Ok(IlMap(bounds))
    }

    /// The start of the last bound.
    pub fn end(&self) -> u32 {
        self.0.last().map_or(0, |bound| bound.native)
    }

    pub fn lines(&self, points: &[SequencePoint]) -> LineTable {
        let mut lines: Vec<(u32, SourceLine)> = Vec::new();
        // A prolog counts to the statement after it, and other code with no IL to the statement before.
        let mut prolog = None;
        for bound in &self.0 {
            let Some(il_offset) = bound.stored_il.checked_sub(FIRST_OFFSET) else {
                prolog = prolog.or((bound.stored_il == PROLOG).then_some(bound.native));
                continue;
            };
            // Hidden code before the first statement counts to that statement.
            let index = points.partition_point(|point| point.il_offset <= il_offset).saturating_sub(1);
            let start = prolog.take().unwrap_or(bound.native);
            if let Some(point) = points.get(index)
                && lines.last().is_none_or(|(_, last)| *last != point.source)
            {
                lines.push((start, point.source.clone()));
            }
        }
        LineTable(lines)
    }
}

/// After the count come the widths of two fields. Each entry has two bits of flags, and then those.
fn packed_entries(mut nibbles: Nibbles, count: u32) -> Result<Vec<Bound>> {
    const FLAG_BITS: u64 = 2;
    let step_bits = u64::from(nibbles.number()?) + 1;
    let il_bits = u64::from(nibbles.number()?) + 1;
    let bytes = &nibbles.bytes[nibbles.bytes_read()..];
    let entry_bits = FLAG_BITS + step_bits + il_bits;
    if step_bits > 32 || il_bits > 32 || u64::from(count) * entry_bits > 8 * bytes.len() as u64 {
        return Err(DAMAGED);
    }
    let field = |start: u64, bits: u64| {
        let window = bytes[start as usize / 8..].iter().take(5).rev().fold(0, |all, &byte| all << 8 | u64::from(byte));
        (window >> (start % 8) & ((1 << bits) - 1)) as u32
    };
    let entry = |start: u64| Bound { native: field(start, step_bits), stored_il: field(start + step_bits, il_bits) };
    Ok((0..u64::from(count)).map(|index| entry(index * entry_bits + FLAG_BITS)).collect())
}

/// Reads numbers that are stored three bits to a nibble, highest first. A nibble's top bit says that more follow.
struct Nibbles<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Nibbles<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Nibbles { bytes, position: 0 }
    }

    fn bytes_read(&self) -> usize {
        self.position.div_ceil(2)
    }

    fn number(&mut self) -> Result<u32> {
        let mut value = 0_u32;
        loop {
            let nibble = self.bytes.get(self.position / 2).ok_or(DAMAGED)? >> (4 * (self.position % 2)) & 15;
            self.position += 1;
            value = value.checked_mul(8).ok_or(DAMAGED)? | u32::from(nibble & 7);
            if nibble & 8 == 0 {
                return Ok(value);
            }
        }
    }

    /// A bound whose `native` is its distance from the one before.
    fn entry(&mut self) -> Result<Bound> {
        let bound = Bound { native: self.number()?, stored_il: self.number()? };
        let _flags = self.number()?;
        Ok(bound)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn points() -> Vec<SequencePoint> {
        let point = |il_offset, line| SequencePoint { il_offset, source: SourceLine { file: "a.cs".into(), line } };
        vec![point(0, 10), point(4, 11), point(9, 12)]
    }

    #[test]
    fn a_prolog_counts_to_the_next_statement_and_an_epilog_to_the_last() {
        // The method, its epilog, and a funclet with a prolog of its own.
        let bounds = [(0, PROLOG), (4, 3), (10, 3 + 5), (20, 0), (24, PROLOG), (28, 3 + 9)];
        let map = IlMap(bounds.map(|(native, stored_il)| Bound { native, stored_il }).into());
        let lines = map.lines(&points());
        assert_eq!([0, 9, 10, 22, 24, 99].map(|offset| lines.at(offset).unwrap().line), [10, 10, 11, 11, 12, 12]);
    }

    #[test]
    fn both_formats_give_the_same_bounds() {
        let expected = [Bound { native: 0, stored_il: 1 }, Bound { native: 9, stored_il: 5 }];
        assert_eq!(IlMap::decode(&[0x02, 0x21, 0x19, 0x25], IlMapFormat::Nibbles).unwrap().0, expected);
        assert_eq!(IlMap::decode(&[0x32, 0x02, 0x40, 0xc8, 0x02], IlMapFormat::Bits).unwrap().0, expected);
    }

    proptest! {
        #![proptest_config(crate::binary::fixtures::seeded(2000))]

        #[test]
        fn lines_are_in_order_whatever_the_bytes(bytes in prop::collection::vec(any::<u8>(), 0..24)) {
            for format in [IlMapFormat::Nibbles, IlMapFormat::Bits] {
                let lines = IlMap::decode(&bytes, format).unwrap_or_default().lines(&points());
                prop_assert!(lines.0.is_sorted_by_key(|(start, _)| *start));
            }
        }
    }
}
