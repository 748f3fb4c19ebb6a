//! A table, read in every way. One that passes `verify` must also agree with itself.
#![no_main]

use std::ops::Bound::Included;
use std::sync::Arc;

use skipstone_filter::{Bytes, hash};
use skipstone_sstable::{Cursor, Direction, Result, Table};

skipstone_fuzz::target!(skipstone_fuzz::tables::samples, read);

/// The keys that a scan finds, going on after each damaged block as a salvage would.
fn scan(table: &Arc<Table>, direction: Direction, from: Option<&[u8]>) -> Vec<Vec<u8>> {
    let (mut cursor, mut keys) = (Cursor::new(table.clone(), direction), Vec::new());
    let mut moved = cursor.seek(from);
    while !matches!(moved, Ok(false)) {
        moved = if moved.is_ok() {
            assert_ne!(cursor.entry().versions().count(), 0);
            keys.push(cursor.entry().key().to_vec());
            cursor.step()
        } else {
            cursor.skip_block()
        };
    }
    keys
}

fn read(bytes: &[u8]) -> Result<()> {
    let in_file = Table::open("fuzzed.sst", Bytes::copy_from_slice(bytes))?;
    let (is_whole, _) = (in_file.verify().is_ok(), in_file.layout());
    for table in in_file.resident().into_iter().chain([in_file]).map(Arc::new) {
        let keys = scan(&table, Direction::Forward, None);
        let backward = scan(&table, Direction::Backward, None);
        assert!(!is_whole || keys.iter().eq(backward.iter().rev()));
        let middle = keys.get(keys.len() / 2).map_or(&b"0:common:001"[..], Vec::as_slice);
        let parts = [Direction::Backward, Direction::Forward];
        let parts = parts.map(|direction| scan(&table, direction, Some(middle)).len());
        assert!(!is_whole || parts[0] + parts[1] == keys.len());

        for key in [middle, b"", b"1:common:009"] {
            let _ = (table.may_contain(hash(key)), table.may_contain_prefix(key));
            let _ = table.offset_of(key);
            if let Ok(block) = table.find_leaf(key).and_then(|leaf| table.find_block(leaf, key)) {
                table.prefetch_entry(block, hash(key));
            }
            if let Some(filter) = table.range_filter().and_then(|block| block.filter()) {
                let may_contain = filter.may_contain_range(Included(key), Included(key));
                assert!(!is_whole || key != middle || may_contain);
            }
            // A reader of one moment searches a history, and checks only the version that it sees.
            let get_as_of =
                |seq| table.get_under(table.find_leaf(key)?, key, hash(key), Some(seq), |_| ());
            let _ = [2, 20, 400].map(get_as_of);
            let found = table.get(key, hash(key), |_| ());
            assert!(!is_whole || key != middle || matches!(found, Ok(Some(()))));
        }
    }
    Ok(())
}
