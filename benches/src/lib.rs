//! Corelog's load generator.
