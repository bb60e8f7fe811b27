//! Captures around a condition.
