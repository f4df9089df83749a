//! Nodes on each back end.
