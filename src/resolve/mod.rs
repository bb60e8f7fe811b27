//! Records to named stacks.
