//! Diagnostic IPC, providers and profiles, and the layouts of CLR events.
