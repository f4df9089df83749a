//! Commands on stopped nodes, and addresses.
