//! The metrics that a writer posts, read as another process would read them.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use skipstone::{Db, inspect};
use skipstone_fuzz::scratch;

/// They count only while their writer lives. This one is idle, and so leaves the file alone.
static WRITER: LazyLock<(Db, Vec<u8>)> = LazyLock::new(|| {
    let db = Db::open(scratch("db")).unwrap();
    db.keyspace("k").unwrap().insert("key", "value").unwrap();
    while inspect::metrics(db.path()).unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(100));
    }
    let posted = std::fs::read(db.path().join("METRICS")).unwrap();
    (db, posted)
});

skipstone_fuzz::target!(|| vec![WRITER.1.clone()], |bytes| {
    std::fs::write(WRITER.0.path().join("METRICS"), bytes).unwrap();
    inspect::metrics(WRITER.0.path())
});
