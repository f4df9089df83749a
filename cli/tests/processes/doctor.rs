//! `corelog doctor`.
