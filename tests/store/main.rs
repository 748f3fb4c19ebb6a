//! Scenarios that use the store as its users do. They share one binary, which links faster.

mod support;
#[path = "../this_test/mod.rs"]
mod this_test;

mod api;
mod auto_filters;
mod backups;
mod budget;
mod cold_reads;
mod conditional;
mod expiry;
#[cfg(feature = "zstd")]
mod format;
mod ingest;
mod kill;
mod metrics;
mod model;
mod prefix_filters;
mod queues;
mod range_filters;
mod read_only;
mod reclaim;
mod scans;
mod seeks;
mod serializable;
mod sharding;
mod transactions;
mod upkeep;
