//! Safe wrappers of the kernel interfaces. All `unsafe` lives here.
