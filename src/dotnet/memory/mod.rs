//! Reads a .NET runtime's own structures from outside.
