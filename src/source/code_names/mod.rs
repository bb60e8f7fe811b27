//! Names sampled .NET code from the runtime's memory.
