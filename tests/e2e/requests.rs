//! The requests view.
