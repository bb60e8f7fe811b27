//! The `heap` view.
