//! Heap snapshots, hangs and dumps.
