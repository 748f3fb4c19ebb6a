//! Writing the manifest.
//!
//! An edit is appended to the first copy and synced. At that moment it has happened. It is then
//! appended to the second. Once the edits outweigh the state that they lead to, both copies are
//! replaced by one edit that builds that state from nothing.

use std::sync::Arc;

use super::files::{COPIES, Header, MARKER, Marker};
use super::{Edit, Manifest, StoredManifest};
use crate::error::{Error, IoContext, Result};
use crate::fs::WritableFile;
use crate::fs::directory::Directory;
use crate::ids::StoreId;

/// A manifest is not rewritten to save fewer bytes than this.
const MIN_SAVING_BYTES: usize = 512;

pub(crate) struct ManifestWriter {
    directory: Arc<Directory>,
    header: Header,
    /// As it stands in its file.
    marker: Marker,
    edit_number: u64,
    /// The last edit that both copies hold.
    mirrored_edit_number: u64,
    /// `None` until the copies have been rewritten, and again after a write to one has failed.
    copies: Option<OpenCopies>,
}

struct OpenCopies {
    files: [Box<dyn WritableFile>; 2],
    len: usize,
    /// The length at which they are rewritten.
    max_len: usize,
}

impl ManifestWriter {
    /// Writes the manifest of a store with a new ID. `state` builds the store from nothing.
    pub fn create(directory: &Arc<Directory>, store_id: StoreId, state: &Edit) -> Result<Self> {
        let header = Header { store_id, home: directory.identity()? };
        let mut writer = Self::new(directory, header, state.number);
        directory.sync()?;
        writer.rewrite(state)?;
        writer.write_marker(state.counters.durable_seq, 0)?;
        Ok(writer)
    }

    /// Takes over a manifest that was read, and makes it durable. `state` must build the same store.
    ///
    /// A store of format 1 is upgraded, and one that was copied from elsewhere gets an ID of its own.
    pub fn resume(
        directory: &Arc<Directory>,
        stored: &StoredManifest,
        state: impl Fn() -> Edit,
    ) -> Result<Self> {
        let manifest = &stored.manifest;
        let is_at_home = manifest.is_at_home(directory.identity()?);
        let Some(header) = manifest.header.filter(|_| is_at_home) else {
            let store_id = manifest.store_id().map_or_else(StoreId::new, StoreId::for_a_copy);
            return Self::create(
                directory,
                store_id,
                &Edit { number: manifest.edit_number + 1, ..state() },
            );
        };
        let mut writer = Self::new(directory, header, manifest.edit_number);
        // The last writer may have died before it synced a rename.
        directory.sync()?;
        if let Some((path, bytes)) = &stored.unconfirmed_copy {
            // After a failed sync, bytes may be in the page cache alone, and marked as clean.
            let file = directory.reopen(path).doing("open", path)?;
            file.write_at(bytes, 0).and_then(|()| file.sync()).doing("write", path)?;
            writer.mirrored_edit_number = 0;
            // A store must open on a full disk. The next edit mends the other copy in any case.
            let mended = writer.rewrite(&Edit { number: manifest.edit_number, ..state() });
            mended.or_else(|error| if error.is_shortage() { Ok(()) } else { Err(error) })?;
        }
        match stored.marker {
            Some(marker) => writer.marker = marker,
            None => writer.write_marker(manifest.counters.durable_seq, 0)?,
        }
        Ok(writer)
    }

    fn new(directory: &Arc<Directory>, header: Header, edit_number: u64) -> Self {
        let marker =
            Marker { store_id: header.store_id, edit_number: 0, durable_seq: 0, time_ms: 0 };
        let directory = directory.clone();
        Self {
            directory,
            header,
            marker,
            edit_number,
            mirrored_edit_number: edit_number,
            copies: None,
        }
    }

    pub fn store_id(&self) -> StoreId {
        self.header.store_id
    }

    pub fn edit_number(&self) -> u64 {
        self.edit_number
    }

    /// Fails if something has put other files in the place of the store's own.
    pub fn check_is_ours(&self) -> Result<()> {
        if self.directory.read_if_present(&self.directory.path.join(MARKER))?
            == Some(self.marker.encode())
        {
            return Ok(());
        }
        Err(Manifest::damaged(
            &self.directory,
            "it was removed or replaced while the store was open",
        )
        .needing_reopen())
    }

    /// Makes `edit` durable. `state` builds the store as it is before that.
    ///
    /// After [`Error::NeedsReopen`] the edit may or may not have happened, and after any other error
    /// it has not. `Ok(Some(error))` means that it has, but is in one copy only until the next edit.
    pub fn append(&mut self, edit: Edit, state: impl FnOnce() -> Edit) -> Result<Option<Error>> {
        if self.copies.as_ref().is_none_or(|copies| copies.len > copies.max_len) {
            self.rewrite(&Edit { number: self.edit_number, ..state() })?;
        }
        // The names of new files must be durable before an edit that lists them is.
        self.directory.sync()?;
        let mut copies = self.copies.take().expect("they were just rewritten");
        let (offset, [first, second]) = (copies.len as u64, &copies.files);
        let [first_path, second_path] = COPIES.map(|name| self.directory.path.join(name));
        let record = self.header.record(copies.len, &Edit { number: self.edit_number + 1, ..edit });
        first.write_at(&record, offset).doing("write", &first_path)?;
        first.sync().doing("sync", &first_path).map_err(Error::needing_reopen)?;
        self.edit_number += 1;

        let mirrored = second.write_at(&record, offset).and_then(|()| second.sync());
        if mirrored.is_ok() {
            copies.len += record.len();
            (self.copies, self.mirrored_edit_number) = (Some(copies), self.edit_number);
        }
        Ok(mirrored.doing("write", &second_path).err())
    }

    /// Replaces both copies with `state`. They say the same before and after, so a failure or a
    /// crash at any point changes nothing.
    fn rewrite(&mut self, state: &Edit) -> Result<()> {
        self.copies = None;
        let mut bytes = self.header.encode();
        bytes.extend(self.header.record(bytes.len(), state));
        let replace = |name| self.directory.replace(&self.directory.path.join(name), &bytes);
        let files = [replace(COPIES[0])?, replace(COPIES[1])?];
        self.directory.sync()?;
        self.copies = Some(OpenCopies {
            files,
            len: bytes.len(),
            max_len: 2 * bytes.len() + MIN_SAVING_BYTES,
        });
        self.mirrored_edit_number = self.edit_number;
        Ok(())
    }

    /// Records how far a store that is closing has come. `time_ms` is given if anything can expire.
    pub fn close(&mut self, durable_seq: u64, time_ms: Option<u64>) -> Result<()> {
        let Marker { edit_number, durable_seq: marked_seq, .. } = self.marker;
        if time_ms.is_none()
            && edit_number == self.mirrored_edit_number
            && marked_seq == durable_seq
        {
            return Ok(());
        }
        self.check_is_ours()?;
        self.write_marker(durable_seq, time_ms.unwrap_or(0))
    }

    fn write_marker(&mut self, durable_seq: u64, time_ms: u64) -> Result<()> {
        let marker =
            Marker { edit_number: self.mirrored_edit_number, durable_seq, time_ms, ..self.marker };
        self.directory.replace(&self.directory.path.join(MARKER), &marker.encode())?;
        self.marker = marker;
        self.directory.sync()
    }
}
