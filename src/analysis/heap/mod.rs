//! The types, retained sizes and root paths of a heap snapshot.
