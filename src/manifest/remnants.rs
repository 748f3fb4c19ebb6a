//! What can still be made of a manifest when none of its files will do as it is.

use skipstone_sstable::codec::undo_bit_flip;

use super::files::{Header, MarkerFile, replay_copy};
use super::{Manifest, StoredManifest};
use crate::error::Result;
use crate::fs::directory::Directory;

/// A flipped bit is sought in a manifest of format 1 up to this size. The time grows with its square.
const MAX_SEARCHED_BYTES: usize = 32 << 10;

/// The state that some of a manifest's edits lead to.
pub(crate) struct Remnant {
    pub manifest: Manifest,
    /// Whether the files have no bytes beyond those edits.
    pub is_whole: bool,
    /// Whether nothing in the manifest's files shows that later edits were made.
    pub may_be_latest: bool,
}

impl Remnant {
    /// Those that have come furthest are first.
    pub fn all(directory: &Directory) -> Result<Vec<Self>> {
        let [path, first, second] = StoredManifest::paths(directory);
        let read = |path| directory.read_if_present(path).map(Option::unwrap_or_default);
        let (mut marker, first, second) = (read(&path)?, read(&first)?, read(&second)?);
        if marker.len() <= MAX_SEARCHED_BYTES && MarkerFile::decode(&path, &marker).is_err() {
            undo_bit_flip(&mut marker, MAX_SEARCHED_BYTES, |it| {
                MarkerFile::decode(&path, it).is_ok()
            });
        }
        let mut remnants = Vec::new();
        let marker = match MarkerFile::decode(&path, &marker) {
            Ok(MarkerFile::Marker(marker)) => Some(marker),
            Ok(MarkerFile::Format1(manifest)) => {
                remnants.push(Self { manifest, is_whole: true, may_be_latest: true });
                None
            }
            Err(_) => None,
        };
        for copies in [[&first[..], &second], [&second, &first]] {
            let Ok(header) = Header::decode(&path, copies[0]) else { continue };
            let bytes = header.splice(copies);
            let Ok((mut manifest, end)) = replay_copy(&path, &bytes) else { continue };
            let is_foreign = |copy| Header::decode(&path, copy).is_ok_and(|other| other != header);
            let is_whole = copies.into_iter().all(|copy| copy.len() <= end || is_foreign(copy));
            let marker = marker.filter(|marker| marker.store_id.is_related_to(header.store_id));
            marker.inspect(|marker| manifest.learn_from(marker));
            let may_be_latest =
                marker.map_or(is_whole, |it| it.edit_number <= manifest.edit_number);
            remnants.push(Self { manifest, is_whole, may_be_latest });
        }
        remnants.sort_by_key(|remnant| std::cmp::Reverse(remnant.manifest.edit_number));
        Ok(remnants)
    }
}
