//! Routing of keys to slots and partitions.
