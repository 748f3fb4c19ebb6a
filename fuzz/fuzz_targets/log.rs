//! A log, listed as `sstdump log` does, and replayed by a store that is then read and written.
#![no_main]

use skipstone_fuzz::scratch;
use skipstone_fuzz::store::{file, use_with};

skipstone_fuzz::target!(|| vec![file(".wal")], read);

fn read(bytes: &[u8]) -> skipstone::Result<()> {
    let path = scratch("000001.wal");
    std::fs::write(&path, bytes).unwrap();
    skipstone::inspect::read_log(path)?.parts().for_each(drop);
    use_with(&[".wal"], bytes)
}
