//! The options that use the network.
