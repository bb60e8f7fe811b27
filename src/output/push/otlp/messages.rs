//! The messages of OTLP 1.11's profiles signal (`v1development`), with the fields that ucollect uses.
//!
//! A number that is no value is an index into a table of the [`Dictionary`].

use prost::Message;

/// The body of a request.
#[derive(Message)]
pub struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    pub resources: Vec<ResourceProfiles>,
    #[prost(message, required, tag = "2")]
    pub dictionary: Dictionary,
}

/// The body of a successful answer.
#[derive(Message)]
pub struct ExportResponse {
    #[prost(message, required, tag = "1")]
    pub partial_success: PartialSuccess,
}

/// What the server left out of a request that it accepted.
#[derive(Message)]
pub struct PartialSuccess {
    #[prost(uint64, tag = "1")]
    pub rejected_profiles: u64,
}

/// The tables that all profiles of a request share. Row 0 of each must be empty, and stands for none.
#[derive(Message)]
pub struct Dictionary {
    #[prost(message, repeated, tag = "1")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "2")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "3")]
    pub functions: Vec<Function>,
    #[prost(message, repeated, tag = "4")]
    pub links: Vec<()>,
    #[prost(string, repeated, tag = "5")]
    pub strings: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub attributes: Vec<()>,
    #[prost(message, repeated, tag = "7")]
    pub stacks: Vec<Stack>,
}

/// The profiles of one process.
#[derive(Message)]
pub struct ResourceProfiles {
    #[prost(message, required, tag = "1")]
    pub resource: Resource,
    #[prost(message, repeated, tag = "2")]
    pub scopes: Vec<ScopeProfiles>,
}

/// The labels of one process.
#[derive(Message)]
pub struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub attributes: Vec<KeyValue>,
}

/// One label.
#[derive(Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, required, tag = "2")]
    pub value: AnyValue,
}

/// Exactly one field is set.
#[derive(Message)]
pub struct AnyValue {
    #[prost(string, optional, tag = "1")]
    pub text: Option<String>,
    #[prost(int64, optional, tag = "3")]
    pub number: Option<i64>,
}

/// The profiles that one collector took.
#[derive(Message)]
pub struct ScopeProfiles {
    #[prost(message, required, tag = "1")]
    pub scope: Scope,
    #[prost(message, repeated, tag = "2")]
    pub profiles: Vec<Profile>,
}

/// The collector.
#[derive(Message)]
pub struct Scope {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

/// The samples of one measure.
#[derive(Message)]
pub struct Profile {
    #[prost(message, required, tag = "1")]
    pub sample_type: ValueType,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(fixed64, tag = "3")]
    pub time_unix_nano: u64,
    #[prost(uint64, tag = "4")]
    pub duration_nano: u64,
    #[prost(message, required, tag = "5")]
    pub period_type: ValueType,
    #[prost(uint64, tag = "6")]
    pub period: u64,
}

/// What a value measures.
#[derive(Clone, Copy, Message)]
pub struct ValueType {
    #[prost(uint32, tag = "1")]
    pub name: u32,
    #[prost(uint32, tag = "2")]
    pub unit: u32,
}

/// A stack with its total.
#[derive(Message)]
pub struct Sample {
    #[prost(uint32, tag = "1")]
    pub stack: u32,
    #[prost(uint64, repeated, tag = "4")]
    pub values: Vec<u64>,
}

/// Locations, leaf first.
#[derive(Message)]
pub struct Stack {
    #[prost(uint32, repeated, tag = "1")]
    pub locations: Vec<u32>,
}

/// A frame: here always a whole function.
#[derive(Message)]
pub struct Location {
    #[prost(uint32, tag = "1")]
    pub mapping: u32,
    #[prost(message, repeated, tag = "3")]
    pub lines: Vec<Line>,
}

/// Ties a location to its function.
#[derive(Message)]
pub struct Line {
    #[prost(uint32, tag = "1")]
    pub function: u32,
}

/// A function's name.
#[derive(Message)]
pub struct Function {
    #[prost(uint32, tag = "1")]
    pub name: u32,
}

/// A module.
#[derive(Message)]
pub struct Mapping {
    #[prost(uint32, tag = "4")]
    pub file_name: u32,
}
