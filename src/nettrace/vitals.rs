//! The events that tell how each target fared.
