//! One recording from start to stop.
