//! Planted incidents, and the first screen.
