//! The tables and heaps of ECMA-335 metadata (partition II, 22 and 24), read a row at a time.

use super::cursor::{Cursor, DAMAGED};
use crate::binary::contents::{Contents, text_until_nul};
use crate::binary::error::Result;
use crate::model::SharedMemory;

const MAX_BLOB_BYTES: usize = 4 << 10;
const MAX_COLUMNS: usize = 7;
/// An unsorted table is searched row by row.
const MAX_UNSORTED_ROWS: u32 = 1 << 16;
/// In the flags of the heaps: four more bytes follow the counts of rows.
const HAS_EXTRA_DATA: u8 = 0x40;
const ALL_HEAPS_WIDE: u8 = 7;

/// The number of a table.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Table(u8);

impl Table {
    const MODULE: Table = Table(0x00);
    pub const TYPE_REF: Table = Table(0x01);
    pub const TYPE_DEF: Table = Table(0x02);
    pub const FIELD: Table = Table(0x04);
    pub const METHOD_DEF: Table = Table(0x06);
    pub const MEMBER_REF: Table = Table(0x0a);
    pub const TYPE_SPEC: Table = Table(0x1b);
    pub const ASSEMBLY: Table = Table(0x20);
    pub const ASSEMBLY_REF: Table = Table(0x23);
    pub const NESTED_CLASS: Table = Table(0x29);
    pub const DOCUMENT: Table = Table(0x30);
    pub const METHOD_DEBUG_INFORMATION: Table = Table(0x31);
}

/// What a column holds, which decides its width.
#[derive(Clone, Copy)]
enum Column {
    U16,
    U32,
    Str,
    Guid,
    Blob,
    /// A row of one of these tables, with as many low bits to say which.
    Row(u32, &'static [u8]),
}

use Column::{Blob, Guid, Row, Str, U16, U32};

const TYPE: Column = Row(2, &[0x02, 0x01, 0x1b]);
const TYPE_DEF: Column = Row(0, &[0x02]);
const FIELD: Column = Row(0, &[0x04]);
const METHOD_DEF: Column = Row(0, &[0x06]);
const PARAM: Column = Row(0, &[0x08]);
const EVENT: Column = Row(0, &[0x14]);
const PROPERTY: Column = Row(0, &[0x17]);
const ASSEMBLY_REF: Column = Row(0, &[0x23]);
const METHOD: Column = Row(1, &[0x06, 0x0a]);
const IMPLEMENTATION: Column = Row(2, &[0x26, 0x23, 0x27]);
const ATTRIBUTE_OWNER: Column =
    Row(5, &[6, 4, 1, 2, 8, 9, 10, 0, 14, 23, 20, 17, 26, 27, 32, 35, 38, 39, 40, 42, 44, 43]);

/// Tables lie end to end, so finding one takes the row size of all before it.
const SCHEMA: [&[Column]; 0x32] = [
    &[U16, Str, Guid, Guid, Guid],                  // Module
    &[Row(2, &[0x00, 0x1a, 0x23, 0x01]), Str, Str], // TypeRef
    &[U32, Str, Str, TYPE, FIELD, METHOD_DEF],      // TypeDef
    &[FIELD],                                       // FieldPtr
    &[U16, Str, Blob],                              // Field
    &[METHOD_DEF],                                  // MethodPtr
    &[U32, U16, U16, Str, Blob, PARAM],             // MethodDef
    &[PARAM],                                       // ParamPtr
    &[U16, U16, Str],                               // Param
    &[TYPE_DEF, TYPE],                              // InterfaceImpl
    &[Row(3, &[2, 1, 0x1a, 6, 0x1b]), Str, Blob],   // MemberRef
    &[U16, Row(2, &[0x04, 0x08, 0x17]), Blob],      // Constant
    &[ATTRIBUTE_OWNER, Row(3, &[6, 10]), Blob],     // CustomAttribute
    &[Row(1, &[0x04, 0x08]), Blob],                 // FieldMarshal
    &[U16, Row(2, &[0x02, 0x06, 0x20]), Blob],      // DeclSecurity
    &[U16, U32, TYPE_DEF],                          // ClassLayout
    &[U32, FIELD],                                  // FieldLayout
    &[Blob],                                        // StandAloneSig
    &[TYPE_DEF, EVENT],                             // EventMap
    &[EVENT],                                       // EventPtr
    &[U16, Str, TYPE],                              // Event
    &[TYPE_DEF, PROPERTY],                          // PropertyMap
    &[PROPERTY],                                    // PropertyPtr
    &[U16, Str, Blob],                              // Property
    &[U16, METHOD_DEF, Row(1, &[0x14, 0x17])],      // MethodSemantics
    &[TYPE_DEF, METHOD, METHOD],                    // MethodImpl
    &[Str],                                         // ModuleRef
    &[Blob],                                        // TypeSpec
    &[U16, Row(1, &[4, 6]), Str, Row(0, &[0x1a])],  // ImplMap
    &[U32, FIELD],                                  // FieldRVA
    &[U32, U32],                                    // EncLog
    &[U32],                                         // EncMap
    &[U32, U32, U32, U32, Blob, Str, Str],          // Assembly
    &[U32],                                         // AssemblyProcessor
    &[U32, U32, U32],                               // AssemblyOS
    &[U32, U32, U32, Blob, Str, Str, Blob],         // AssemblyRef
    &[U32, ASSEMBLY_REF],                           // AssemblyRefProcessor
    &[U32, U32, U32, ASSEMBLY_REF],                 // AssemblyRefOS
    &[U32, Str, Blob],                              // File
    &[U32, U32, Str, Str, IMPLEMENTATION],          // ExportedType
    &[U32, U32, Str, IMPLEMENTATION],               // ManifestResource
    &[TYPE_DEF, TYPE_DEF],                          // NestedClass
    // An assembly's later tables are not needed, and a PDB has none before its own.
    &[],
    &[],
    &[],
    &[],
    &[],
    &[],
    &[Blob, Guid, Blob, Guid], // Document
    &[Row(0, &[0x30]), Blob],  // MethodDebugInformation
];

/// Bytes that a builder of metadata holds.
pub struct Pool {
    pub bytes: SharedMemory,
    pub len: u64,
}

/// One table in a builder of metadata.
pub struct PoolTable {
    pub rows: u32,
    pub row_bytes: u16,
    pub pool: Pool,
}

/// Metadata that is still being built, so that each table lies apart and none is sorted.
pub struct Pools {
    pub tables: Vec<PoolTable>,
    pub strings: Pool,
    pub blobs: Pool,
    /// Once one index needs four bytes, a builder widens them all.
    pub is_wide: bool,
}

/// The metadata of an assembly or of a portable PDB.
pub struct Metadata {
    /// Each table's rows, and the size of one.
    tables: Vec<(Contents, u64)>,
    strings: Contents,
    blobs: Contents,
    guids: Contents,
    pdb: Contents,
    /// One bit each for the string, GUID and blob heaps: whether indexes into it take four bytes.
    wide_heaps: u8,
    has_wide_rows: bool,
    row_counts: [u32; 64],
    /// One bit for each table.
    sorted: u64,
}

impl Metadata {
    fn empty() -> Metadata {
        let [strings, blobs, guids, pdb] = [(); 4].map(|()| Contents::of_bytes(Vec::new()));
        let (tables, row_counts) = (Vec::new(), [0; 64]);
        Metadata { tables, strings, blobs, guids, pdb, wide_heaps: 0, has_wide_rows: false, row_counts, sorted: 0 }
    }

    pub fn parse(contents: &Contents) -> Result<Metadata> {
        let root = contents.prefix(0, 1024)?;
        let mut root = Cursor::new(&root);
        if root.take(4)? != b"BSJB" {
            return Err(DAMAGED);
        }
        let version_len = root.at(12).u32()? as usize;
        root = root.at(16 + version_len + 2);
        let mut metadata = Metadata::empty();
        let mut tables = None;
        for _ in 0..root.fixed(2)? {
            let stream = contents.slice(root.u32()?.into(), root.u32()?.into())?;
            let mut name = Vec::new();
            while !name.contains(&0) {
                name.extend(root.take(4)?);
            }
            match &*text_until_nul(&name) {
                "#~" | "#-" => tables = Some(stream),
                "#Strings" => metadata.strings = stream,
                "#Blob" => metadata.blobs = stream,
                "#GUID" => metadata.guids = stream,
                "#Pdb" => metadata.pdb = stream,
                _ => {}
            }
        }
        metadata.read_tables(&tables.ok_or(DAMAGED)?)?;
        Ok(metadata)
    }

    fn read_tables(&mut self, stream: &Contents) -> Result<()> {
        let header = stream.prefix(0, 24 + 4 * 64)?;
        let header = Cursor::new(&header);
        self.wide_heaps = header.at(6).u8()?;
        self.sorted = header.at(16).fixed(8)?;
        let present = header.at(8).fixed(8)?;
        let mut counts = header.at(24);
        for table in (0..64).filter(|table| present >> table & 1 == 1) {
            self.row_counts[table] = counts.u32()?;
        }
        let mut offset = counts.position as u64 + if self.wide_heaps & HAS_EXTRA_DATA != 0 { 4 } else { 0 };
        for (columns, rows) in SCHEMA.iter().zip(self.row_counts) {
            let row_bytes = self.row_bytes(columns);
            self.tables.push((stream.tail(offset.min(stream.len()))?, row_bytes));
            offset += row_bytes * u64::from(rows);
        }
        Ok(())
    }

    pub fn of_pools(pools: Pools) -> Metadata {
        let contents = |pool: Pool| Contents::in_memory(pool.bytes, 0, pool.len);
        let mut metadata = Metadata {
            strings: contents(pools.strings),
            blobs: contents(pools.blobs),
            wide_heaps: if pools.is_wide { ALL_HEAPS_WIDE } else { 0 },
            has_wide_rows: pools.is_wide,
            ..Metadata::empty()
        };
        for (number, (table, columns)) in pools.tables.into_iter().zip(SCHEMA).enumerate() {
            let row_bytes = metadata.row_bytes(columns);
            // Rows of another size than the builder's own would be misread.
            if row_bytes == u64::from(table.row_bytes) {
                metadata.row_counts[number] = table.rows;
            }
            metadata.tables.push((contents(table.pool), row_bytes));
        }
        metadata
    }

    fn row_bytes(&self, columns: &[Column]) -> u64 {
        columns.iter().map(|column| self.width(*column) as u64).sum()
    }

    fn width(&self, column: Column) -> usize {
        let is_wide = match column {
            U16 => false,
            U32 => true,
            Str => self.wide_heaps & 1 != 0,
            Guid => self.wide_heaps & 2 != 0,
            Blob => self.wide_heaps & 4 != 0,
            Row(..) if self.has_wide_rows => true,
            Row(tag_bits, tables) => {
                tables.iter().any(|&table| self.row_counts[usize::from(table)] >> (16 - tag_bits) != 0)
            }
        };
        if is_wide { 4 } else { 2 }
    }

    pub fn row_count(&self, table: Table) -> u32 {
        self.row_counts[usize::from(table.0)]
    }

    /// The columns of a row. Rows count from one.
    pub fn row(&self, table: Table, number: u32) -> Result<[u32; MAX_COLUMNS]> {
        if !(1..=self.row_count(table)).contains(&number) {
            return Err(DAMAGED);
        }
        let (rows, row_bytes) = &self.tables[usize::from(table.0)];
        let bytes = rows.prefix(u64::from(number - 1) * row_bytes, *row_bytes as usize)?;
        let mut cursor = Cursor::new(&bytes);
        let mut values = [0; MAX_COLUMNS];
        for (value, column) in values.iter_mut().zip(SCHEMA[usize::from(table.0)]) {
            *value = cursor.fixed(self.width(*column))? as u32;
        }
        Ok(values)
    }

    /// The number of the last row whose `column` is at most `key`, in a table that is sorted by it.
    pub fn floor(&self, table: Table, column: usize, key: u32) -> Result<Option<u32>> {
        let (mut low, mut high) = (0, self.row_count(table));
        while low < high {
            let middle = low.midpoint(high);
            if self.row(table, middle + 1)?[column] <= key { low = middle + 1 } else { high = middle }
        }
        Ok((low != 0).then_some(low))
    }

    /// The row whose first column is `key`.
    pub fn find(&self, table: Table, key: u32) -> Result<Option<[u32; MAX_COLUMNS]>> {
        let candidates = if self.sorted >> table.0 & 1 == 1 {
            let last = self.floor(table, 0, key)?.unwrap_or(0);
            last.max(1)..=last
        } else {
            1..=self.row_count(table).min(MAX_UNSORTED_ROWS)
        };
        for number in candidates {
            let row = self.row(table, number)?;
            if row[0] == key {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    pub fn string(&self, index: u32) -> Result<String> {
        self.strings.c_string(index.into())
    }

    pub fn blob(&self, index: u32) -> Result<Vec<u8>> {
        self.long_blob(index, MAX_BLOB_BYTES)
    }

    /// Up to `most` bytes of a blob.
    pub fn long_blob(&self, index: u32, most: usize) -> Result<Vec<u8>> {
        let header = self.blobs.prefix(index.into(), 4)?;
        let mut header = Cursor::new(&header);
        let len = header.compressed()? as usize;
        self.blobs.prefix(u64::from(index) + header.position as u64, len.min(most))
    }

    /// The id that ties a PDB to one build of its assembly.
    pub fn pdb_id(&self) -> Result<[u8; 20]> {
        self.pdb.array(0)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Metadata>() + size_of_val(&*self.tables)
    }

    /// The id that tells one build of an assembly from another.
    pub fn version_id(&self) -> Result<[u8; 16]> {
        let [_, _, guid, ..] = self.row(Table::MODULE, 1)?;
        self.guids.array(16 * u64::from(guid.checked_sub(1).ok_or(DAMAGED)?))
    }
}
