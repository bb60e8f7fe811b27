//! The flame graph page in a browser.
