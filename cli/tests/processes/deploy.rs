//! The files that are shipped to operators.
