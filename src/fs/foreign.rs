//! Recognising the folder of another storage engine.
//!
//! Engines delete the files that look like their own and that they don't list, so two that share a
//! folder destroy each other's data.

/// Each engine, and the names that together give it away. `*` stands for any start or end.
const ENGINES: &[(&str, &[&str])] = &[
    ("Pebble", &["marker.manifest.*"]),
    ("RocksDB", &["CURRENT", "IDENTITY"]),
    ("RocksDB", &["MANIFEST-*", "OPTIONS-*"]),
    ("LevelDB", &["CURRENT", "MANIFEST-*"]),
    ("LevelDB", &["CURRENT", "*.ldb"]),
    ("LevelDB", &["MANIFEST-*", "*.ldb"]),
    ("LMDB", &["data.mdb"]),
    ("MDBX", &["mdbx.dat"]),
    ("Badger", &["KEYREGISTRY"]),
    ("fjall", &["version", "keyspaces"]),
    ("fjall", &["version", "partitions"]),
    ("sled", &["conf", "db", "blobs"]),
    ("WiredTiger", &["WiredTiger.turtle"]),
];

/// The engine that a folder with these `names` seems to belong to.
pub(crate) fn engine_of(names: &[String]) -> Option<&'static str> {
    let is_there = |pattern: &&str| {
        names.iter().any(|name| match pattern.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == pattern,
        })
    };
    ENGINES.iter().find(|(_, signs)| signs.iter().all(is_there)).map(|(engine, _)| *engine)
}
