//! The paths and clock times that choose a timeline.
