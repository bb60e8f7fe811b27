//! The arm64 binary, in its guest.
