//! An embedded LSM key-value store.
