//! Parses type and method signatures: those of ECMA-335, and ReadyToRun's, which can refer to other assemblies.

use super::cursor::{Cursor, DAMAGED};
use super::metadata::Table;
use crate::binary::error::Result;

/// Real types nest about ten deep.
pub const MAX_NESTING: usize = 48;
const MAX_LIST_LEN: u32 = 256;
const MAX_ARRAY_RANK: u32 = 32;

/// An assembly, as an image numbers those that it refers to. Zero is the image's own.
pub type ModuleIndex = u32;

/// A row of a table in one of those assemblies.
#[derive(Clone, Copy)]
pub struct Token {
    pub module: ModuleIndex,
    pub table: Table,
    pub row: u32,
}

/// A type as a signature gives it.
pub enum Type {
    Primitive(Primitive),
    Named(Token),
    Generic(Box<Type>, Vec<Type>),
    /// A pointer, a reference or an array.
    Suffixed(Box<Type>, String),
    /// `!n` of the type, or `!!n` of the method.
    Parameter(&'static str, u32),
    FunctionPointer(Box<Prototype>),
    /// The address of a loaded type, in the signature of a dynamic method.
    Loaded,
}

/// A built-in type, as the runtime spells it in a type's name and in a list of arguments.
#[derive(Clone, Copy)]
pub struct Primitive {
    pub type_name: &'static str,
    pub argument_name: &'static str,
}

/// The signature of a method.
pub struct Prototype {
    /// Its calling convention, and whether it has a `this`.
    pub convention: u8,
    pub result: Type,
    pub arguments: Vec<Type>,
}

/// One compiled instance of a generic method, or of a method of a generic type.
pub struct Instance {
    pub method: Token,
    pub owner: Option<Type>,
    pub type_arguments: Vec<Type>,
    /// The method is one of a built-in type, so its row is in the core library whatever `method` says.
    pub is_of_core_library: bool,
}

fn primitive(code: u8) -> Option<Primitive> {
    let (type_name, argument_name) = match code {
        0x01 => ("Void", "void"),
        0x02 => ("Boolean", "bool"),
        0x03 => ("Char", "wchar"),
        0x04 => ("SByte", "int8"),
        0x05 => ("Byte", "unsigned int8"),
        0x06 => ("Int16", "int16"),
        0x07 => ("UInt16", "unsigned int16"),
        0x08 => ("Int32", "int32"),
        0x09 => ("UInt32", "unsigned int32"),
        0x0a => ("Int64", "int64"),
        0x0b => ("UInt64", "unsigned int64"),
        0x0c => ("Single", "float32"),
        0x0d => ("Double", "float64"),
        0x0e => ("String", "System.String"),
        0x16 => ("TypedReference", "refany"),
        0x18 => ("IntPtr", "int"),
        0x19 => ("UIntPtr", "unsigned int"),
        0x1c => ("Object", "System.Object"),
        0x3e => ("__Canon", "System.__Canon"),
        _ => return None,
    };
    Some(Primitive { type_name, argument_name })
}

const POINTER: u8 = 0x0f;
const BY_REF: u8 = 0x10;
const VALUE_TYPE: u8 = 0x11;
const CLASS: u8 = 0x12;
const TYPE_PARAMETER: u8 = 0x13;
const ARRAY: u8 = 0x14;
const GENERIC: u8 = 0x15;
const FUNCTION_POINTER: u8 = 0x1b;
const VECTOR: u8 = 0x1d;
const METHOD_PARAMETER: u8 = 0x1e;
const REQUIRED_MODIFIER: u8 = 0x1f;
const OPTIONAL_MODIFIER: u8 = 0x20;
const LOADED: u8 = 0x21;
const LOADED_MODIFIER: u8 = 0x22;
const OTHER_MODULE: u8 = 0x3f;

const HAS_TYPE_ARGUMENTS: u32 = 0x04;
const IS_SLOT: u32 = 0x08;
const IS_MEMBER_REF: u32 = 0x10;
const IS_CONSTRAINED: u32 = 0x20;
const HAS_OWNER: u32 = 0x40;
const HAS_MODULE: u32 = 0x80;

/// Reads signatures from bytes.
pub struct Parser<'a> {
    pub cursor: Cursor<'a>,
    /// Where tokens point unless they say otherwise. The arguments of a generic type go back to it.
    module: ModuleIndex,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(cursor: Cursor<'a>, module: ModuleIndex) -> Self {
        Parser { cursor, module, depth: 0 }
    }

    pub fn instance(&mut self) -> Result<Instance> {
        let flags = self.cursor.compressed()?;
        if flags & IS_SLOT != 0 {
            return Err(DAMAGED);
        }
        let mut module = self.module;
        if flags & HAS_MODULE != 0 {
            self.module = self.cursor.compressed()?;
            module = self.module;
        } else if flags & HAS_OWNER != 0 && self.cursor.clone().u8()? == OTHER_MODULE {
            module = self.cursor.at(self.cursor.position + 1).compressed()?;
        }
        let owner = (flags & HAS_OWNER != 0).then(|| self.any_type()).transpose()?;
        let table = if flags & IS_MEMBER_REF != 0 { Table::MEMBER_REF } else { Table::METHOD_DEF };
        let method = Token { module, table, row: self.cursor.compressed()? };
        let count = if flags & HAS_TYPE_ARGUMENTS != 0 { self.cursor.compressed()? } else { 0 };
        let type_arguments = self.list(count)?;
        if flags & IS_CONSTRAINED != 0 {
            self.any_type()?;
        }
        let is_of_core_library = flags & (HAS_MODULE | IS_MEMBER_REF) == 0 && matches!(owner, Some(Type::Primitive(_)));
        Ok(Instance { method, owner, type_arguments, is_of_core_library })
    }

    pub fn prototype(&mut self) -> Result<Prototype> {
        const IS_GENERIC: u8 = 0x10;
        let convention = self.cursor.u8()?;
        if convention & IS_GENERIC != 0 {
            self.cursor.compressed()?;
        }
        let count = self.cursor.compressed()?;
        Ok(Prototype { convention, result: self.any_type()?, arguments: self.list(count)? })
    }

    pub fn any_type(&mut self) -> Result<Type> {
        self.type_in(self.module)
    }

    fn list(&mut self, count: u32) -> Result<Vec<Type>> {
        if count > MAX_LIST_LEN {
            return Err(DAMAGED);
        }
        (0..count).map(|_| self.any_type()).collect()
    }

    fn type_in(&mut self, module: ModuleIndex) -> Result<Type> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(DAMAGED);
        }
        let parsed = match self.cursor.u8()? {
            VALUE_TYPE | CLASS => Type::Named(self.token(module)?),
            GENERIC => {
                let definition = self.type_in(module)?;
                let count = self.cursor.compressed()?;
                Type::Generic(Box::new(definition), self.list(count)?)
            }
            POINTER => Type::Suffixed(Box::new(self.type_in(module)?), "*".into()),
            BY_REF => Type::Suffixed(Box::new(self.type_in(module)?), "&".into()),
            VECTOR => Type::Suffixed(Box::new(self.type_in(module)?), "[]".into()),
            ARRAY => Type::Suffixed(Box::new(self.type_in(module)?), self.array_shape()?),
            TYPE_PARAMETER => Type::Parameter("!", self.cursor.compressed()?),
            METHOD_PARAMETER => Type::Parameter("!!", self.cursor.compressed()?),
            REQUIRED_MODIFIER | OPTIONAL_MODIFIER => {
                self.token(module)?;
                self.type_in(module)?
            }
            LOADED => {
                self.cursor.take(8)?;
                Type::Loaded
            }
            LOADED_MODIFIER => {
                // Whether it is required, and its address.
                self.cursor.take(9)?;
                self.type_in(module)?
            }
            FUNCTION_POINTER => Type::FunctionPointer(Box::new(self.prototype()?)),
            OTHER_MODULE => {
                let other = self.cursor.compressed()?;
                self.type_in(other)?
            }
            code => Type::Primitive(primitive(code).ok_or(DAMAGED)?),
        };
        self.depth -= 1;
        Ok(parsed)
    }

    fn token(&mut self, module: ModuleIndex) -> Result<Token> {
        let coded = self.cursor.compressed()?;
        let table = *[Table::TYPE_DEF, Table::TYPE_REF, Table::TYPE_SPEC].get(coded as usize & 3).ok_or(DAMAGED)?;
        Ok(Token { module, table, row: coded >> 2 })
    }

    fn array_shape(&mut self) -> Result<String> {
        let rank = self.cursor.compressed()?.clamp(1, MAX_ARRAY_RANK);
        // The sizes, then the lower bounds.
        for _ in 0..2 {
            for _ in 0..self.cursor.compressed()?.min(MAX_ARRAY_RANK) {
                self.cursor.compressed()?;
            }
        }
        Ok(format!("[{}]", ",".repeat(rank as usize - 1)))
    }
}
