//! Follows each web request across its threads and awaits.
