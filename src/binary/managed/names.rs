//! Spells a method's name as it is spelled from the runtime's method events, so that tiers of one method agree.

use std::fmt::Write;
use std::sync::Arc;

use super::cursor::{Cursor, DAMAGED};
use super::metadata::{Metadata, Table};
use super::signature::{Instance, MAX_NESTING, ModuleIndex, Parser, Token, Type};
use crate::binary::demangle::BoundedName;
use crate::binary::error::{BinaryError, Result};

/// Stands for a type whose assembly is not at hand, or that events give only as an address.
const UNKNOWN_TYPE: &str = "?";
const TYPE_DEF_METHOD_LIST: usize = 5;
/// These have a meaning in the name of an owner, so one that is part of a name gets a backslash.
const ESCAPED: [char; 7] = [',', '[', ']', '&', '*', '+', '\\'];

/// The runtime writes a type one way as the owner of a method, and another among its arguments.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Owner,
    Argument,
}

/// Builds one name.
pub struct Speller<'a> {
    modules: &'a mut dyn FnMut(ModuleIndex) -> Option<Arc<Metadata>>,
    name: BoundedName,
    depth: usize,
    /// A `TypeSpec` can cite others without adding to the name, so length alone is no bound.
    steps_left: usize,
}

impl<'a> Speller<'a> {
    pub fn new(modules: &'a mut dyn FnMut(ModuleIndex) -> Option<Arc<Metadata>>) -> Self {
        Speller { modules, name: BoundedName::default(), depth: 0, steps_left: 4096 }
    }

    /// `Namespace.Type.Method(arguments)[ReadyToRun]`, or `None` if the method's assembly is not at hand.
    pub fn method(mut self, instance: &Instance) -> Result<Option<String>> {
        let Token { module, table, row } = instance.method;
        let Some(metadata) = (self.modules)(module) else { return Ok(None) };
        let (name, prototype) = match metadata.row(table, row)? {
            [_, _, _, name, prototype, ..] if table == Table::METHOD_DEF => (name, prototype),
            [_, name, prototype, ..] => (name, prototype),
        };
        match &instance.owner {
            Some(owner) => self.any_type(owner, Style::Owner)?,
            None => self.token(declaring_type(&metadata, instance.method)?, Style::Owner)?,
        }
        self.text(".")?;
        self.text(&metadata.string(name)?)?;
        if !instance.type_arguments.is_empty() {
            self.list(["[", "]"], &instance.type_arguments, Style::Owner)?;
        }
        let prototype = Parser::new(Cursor::new(&metadata.blob(prototype)?), module).prototype()?;
        self.list(["(", ")[ReadyToRun]"], &prototype.arguments, Style::Argument)?;
        Ok(Some(self.name.0))
    }

    /// The type in a row of the first module's `TypeDef` table.
    pub fn defined_type(mut self, row: u32) -> Result<String> {
        self.token(Token { module: 0, table: Table::TYPE_DEF, row }, Style::Owner)?;
        Ok(self.name.0)
    }

    /// The arguments in a method's signature. A list that is too long for a name is cut.
    pub fn arguments(mut self, signature: &[u8]) -> Result<String> {
        let prototype = Parser::new(Cursor::new(signature), 0).prototype()?;
        match self.list(["", ""], &prototype.arguments, Style::Argument) {
            Ok(()) | Err(BinaryError::Unsupported(_)) => Ok(self.name.0),
            Err(error) => Err(error),
        }
    }

    fn text(&mut self, text: &str) -> Result<()> {
        self.name.write_str(text).map_err(|_| BinaryError::Unsupported("a method name of over 8 KiB"))
    }

    fn list(&mut self, [open, close]: [&str; 2], types: &[Type], style: Style) -> Result<()> {
        self.text(open)?;
        for (index, element) in types.iter().enumerate() {
            self.text(if index == 0 { "" } else { "," })?;
            self.any_type(element, style)?;
        }
        self.text(close)
    }

    fn any_type(&mut self, spelled: &Type, style: Style) -> Result<()> {
        match (spelled, style) {
            (Type::Primitive(primitive), Style::Owner) => self.text(&format!("System.{}", primitive.type_name)),
            (Type::Primitive(primitive), Style::Argument) => self.text(primitive.argument_name),
            (Type::Named(token), _) => self.token(*token, style),
            (Type::Generic(definition, arguments), _) => {
                self.any_type(definition, style)?;
                self.list(if style == Style::Owner { ["[", "]"] } else { ["<", ">"] }, arguments, style)
            }
            (Type::Suffixed(element, suffix), _) => {
                self.any_type(element, style)?;
                self.text(suffix)
            }
            (Type::Parameter(prefix, number), _) => self.text(&format!("{prefix}{number}")),
            (Type::FunctionPointer(prototype), _) => {
                self.text("fnptr ")?;
                self.convention(prototype.convention)?;
                self.any_type(&prototype.result, style)?;
                self.list(["(", ")"], &prototype.arguments, style)
            }
            (Type::Loaded, _) => self.text(UNKNOWN_TYPE),
        }
    }

    fn convention(&mut self, convention: u8) -> Result<()> {
        const HAS_THIS: u8 = 0x20;
        if convention & HAS_THIS != 0 {
            self.text("instance ")?;
        }
        self.text(match convention & 0xf {
            1 => "unmanaged cdecl ",
            2 => "unmanaged stdcall ",
            3 => "unmanaged thiscall ",
            4 => "unmanaged fastcall ",
            5 => "vararg ",
            _ => "",
        })
    }

    fn token(&mut self, token: Token, style: Style) -> Result<()> {
        let Some(metadata) = (self.modules)(token.module) else { return self.text(UNKNOWN_TYPE) };
        self.steps_left = self.steps_left.checked_sub(1).filter(|_| self.depth < MAX_NESTING).ok_or(DAMAGED)?;
        self.depth += 1;
        let [first, name, namespace, ..] = metadata.row(token.table, token.row)?;
        if token.table == Table::TYPE_SPEC {
            let spec = Parser::new(Cursor::new(&metadata.blob(first)?), token.module).any_type()?;
            self.any_type(&spec, style)?;
        } else {
            if style == Style::Owner
                && let Some(row) = enclosing_row(&metadata, token, first)?
            {
                self.token(Token { row, ..token }, style)?;
                self.text("+")?;
            }
            let (namespace, name) = (metadata.string(namespace)?, metadata.string(name)?);
            let name = if namespace.is_empty() { name } else { format!("{namespace}.{name}") };
            self.text(&if style == Style::Owner { escaped(name) } else { name })?;
        }
        self.depth -= 1;
        Ok(())
    }
}

fn escaped(name: String) -> String {
    if !name.contains(ESCAPED) {
        return name;
    }
    name.chars().flat_map(|c| ESCAPED.contains(&c).then_some('\\').into_iter().chain([c])).collect()
}

fn declaring_type(metadata: &Metadata, method: Token) -> Result<Token> {
    if method.table == Table::METHOD_DEF {
        let row = metadata.floor(Table::TYPE_DEF, TYPE_DEF_METHOD_LIST, method.row)?.ok_or(DAMAGED)?;
        return Ok(Token { table: Table::TYPE_DEF, row, ..method });
    }
    let [parent, ..] = metadata.row(method.table, method.row)?;
    let table = match parent & 7 {
        0 => Table::TYPE_DEF,
        1 => Table::TYPE_REF,
        4 => Table::TYPE_SPEC,
        _ => return Err(DAMAGED),
    };
    Ok(Token { table, row: parent >> 3, ..method })
}

/// The row, in the same table, of the type that a nested type lies in.
fn enclosing_row(metadata: &Metadata, token: Token, first_column: u32) -> Result<Option<u32>> {
    const SCOPE_IS_TYPE: u32 = 3;
    const FIRST_NESTED_VISIBILITY: u32 = 2;
    if token.table == Table::TYPE_REF {
        return Ok((first_column & 3 == SCOPE_IS_TYPE).then_some(first_column >> 2));
    }
    if first_column & 7 < FIRST_NESTED_VISIBILITY {
        return Ok(None);
    }
    Ok(metadata.find(Table::NESTED_CLASS, token.row)?.map(|[_, enclosing, ..]| enclosing))
}
