//! Pauses a process in a way that the kernel undoes if this one dies.
