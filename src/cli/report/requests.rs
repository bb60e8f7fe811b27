//! The `requests` view.
