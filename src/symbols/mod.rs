//! Frames to names.
