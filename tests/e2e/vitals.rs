//! What a recording tells of how its targets fared.
