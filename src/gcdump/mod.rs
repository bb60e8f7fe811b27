//! The `.gcdump` file format.
