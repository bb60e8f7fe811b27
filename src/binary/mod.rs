//! ELF and ReadyToRun images.
