//! Changes to the directory of a stopped node.
