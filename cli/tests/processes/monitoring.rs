//! Metrics, logs and `corelog top`.
