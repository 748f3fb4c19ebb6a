//! A damaged table, salvaged. What is found must be in key order, and all of a whole table is found.
#![no_main]

use skipstone_filter::Bytes;
use skipstone_fuzz::tables::{ID, samples};
use skipstone_sstable::{Found, Outline, Result, Salvage, Table};

skipstone_fuzz::target!(samples, read);

fn read(bytes: &[u8]) -> Result<()> {
    let bytes = Bytes::copy_from_slice(bytes);
    let table = Table::open("fuzzed.sst", bytes.clone()).ok();
    let whole = table.filter(|table| table.id() == ID && table.verify().is_ok());
    let (min_key, max_key) = (b"0:common:000".into(), b"0:common:003".into());
    let listed = Outline { file_bytes: 500, entries: 4, max_seq: 300, min_key, max_key };
    for outline in [None, Some(listed)] {
        let salvage = Salvage::new("fuzzed.sst".into(), bytes.clone(), ID, outline)?;
        let (mut keys, mut gaps) = (Vec::<Vec<u8>>::new(), 0);
        salvage.walk(|found| {
            match found {
                Found::Entry(entry) => {
                    assert_ne!(entry.versions().count(), 0);
                    keys.push(entry.key().into());
                }
                Found::Gap(gap) => {
                    assert!(keys.last() < Some(&gap.low));
                    let _ = [&gap.low[..], b"0:common:001"].map(|key| salvage.has_held(&gap, key));
                    gaps += 1;
                }
            }
            Result::Ok(())
        })?;
        assert!(keys.is_sorted_by(|a, b| a < b));
        if let Some(table) = &whole {
            assert_eq!((keys.len() as u64, gaps), (table.properties().entries, 0));
        }
    }
    Ok(())
}
