//! The NetTrace file format: one writer (V6) and one reader (V4 to V6).

pub mod cursor;
pub mod payload;
pub mod reader;
pub mod vitals;
pub mod vocabulary;
pub mod writer;
