//! One look at a process: its stacks, its heap or a dump.
