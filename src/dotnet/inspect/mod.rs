//! The heap, locks, tasks and thread pool of a runtime, read from its memory.
