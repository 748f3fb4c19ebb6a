//! Merging inputs into new tables, with only the versions that [retention](super::retention) keeps.

use skipstone_sstable::{Direction, EntryKind, Version};

use super::output::Output;
use super::retention::{Kept, Retention};
use crate::error::Result;
use crate::read::input::Input;
use crate::read::merge::Merge;
use crate::store::Store;

/// A rewrite looks whether the store is closing after so many keys, or so many bytes of values.
const KEYS_BETWEEN_CHECKS: u64 = 4096;
const BYTES_BETWEEN_CHECKS: usize = 1 << 20;

/// Writes what `retention` keeps of `inputs`, which are newest first, to `output`.
pub(crate) fn rewrite(
    store: &Store,
    inputs: Vec<Input>,
    retention: &Retention,
    output: &mut Output,
) -> Result<()> {
    rewrite_reporting(store, inputs, retention, output, &mut |_| Ok(()))
}

/// As [`rewrite`], and tells `progress` now and then how many keys it has been through. An error
/// from that ends it.
pub(crate) fn rewrite_reporting(
    store: &Store,
    inputs: Vec<Input>,
    retention: &Retention,
    output: &mut Output,
    progress: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<()> {
    let mut merge = Merge::new(inputs, Direction::Forward, None)?;
    let (mut keys, mut unchecked_bytes) = (0, 0);
    while let Some(input) = merge.top() {
        let (key, newest) = input.entry_at(retention.newest_seq);
        unchecked_bytes += newest.map_or(0, |version| version.payload().len());
        match newest.map(|version| retention.keep(key, version)) {
            // The common case, which copies nothing: no reader needs a second version.
            Some(Kept { version: kept, next_reader })
                if next_reader.is_none_or(|seq| !has_version_at(&merge, seq)) =>
            {
                if let Some(version) = kept.filter(|version| !retention.hides_nothing(version)) {
                    output.add(key, [version])?;
                }
                merge.step_past_key()?;
            }
            _ => rewrite_versions(&mut merge, retention, output)?,
        }
        keys += 1;
        if keys % KEYS_BETWEEN_CHECKS == 0 || unchecked_bytes >= BYTES_BETWEEN_CHECKS {
            unchecked_bytes = 0;
            store.health.check_not_cancelled()?;
            progress(keys)?;
        }
    }
    Ok(())
}

/// Whether a reader at `seq` may see a version of the merge's top key.
fn has_version_at(merge: &Merge, seq: u64) -> bool {
    merge.top_has_older() || merge.top().is_some_and(|input| input.entry_at(seq).1.is_some())
}

/// Takes the top key out of `merge`, and writes it with the version that each reader sees.
#[inline(never)]
fn rewrite_versions(merge: &mut Merge, retention: &Retention, output: &mut Output) -> Result<()> {
    let key = merge.top().expect("there is a top key").key().to_vec();
    let (mut kept, mut reader) = (Vec::new(), Some(retention.newest_seq));
    let mut has_input = true;
    while has_input {
        let input = merge.top().expect("an input is on the key");
        while let Some(version) = reader.and_then(|seq| input.entry_at(seq).1) {
            let Kept { version, next_reader } = retention.keep(&key, version);
            kept.extend(version.map(CopiedVersion::new));
            reader = next_reader;
        }
        has_input = merge.top_has_older();
        merge.step()?;
    }
    while kept.pop_if(|oldest| retention.hides_nothing(&oldest.version())).is_some() {}
    if kept.is_empty() { Ok(()) } else { output.add(&key, kept.iter().map(CopiedVersion::version)) }
}

/// A version that owns its value, since the input that it came from moves on.
struct CopiedVersion {
    seq: u64,
    value: Option<Vec<u8>>,
    expires_ms: Option<u64>,
}

impl CopiedVersion {
    fn new(Version { seq, kind }: Version) -> Self {
        Self { seq, value: kind.value().map(Vec::from), expires_ms: kind.expires_ms() }
    }

    fn version(&self) -> Version<'_> {
        let put = |value| EntryKind::Put { value, expires_ms: self.expires_ms };
        Version { seq: self.seq, kind: self.value.as_deref().map_or(EntryKind::Tombstone, put) }
    }
}
