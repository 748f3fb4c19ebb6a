//! Writing the manifest.
//!
//! An edit is appended to the first copy and synced. At that moment it has happened. It is then
//! appended to the second. Once the edits outweigh the state that they lead to, both copies are
//! replaced by one edit that builds that state from nothing.

use std::io::ErrorKind;
use std::sync::Arc;

use super::files::{COPIES, Header, MARKER, Marker};
use super::{Edit, Manifest, StoredManifest};
use crate::error::{Error, IoContext, Result};
use crate::fs::directory::Directory;
use crate::fs::{Identity, WritableFile};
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
    /// The identities of the copies' files, as far as they are known.
    identities: [Option<u64>; 2],
}

struct OpenCopies {
    files: [Box<dyn WritableFile>; 2],
    len: usize,
    /// The length at which they are rewritten.
    max_len: usize,
}

impl ManifestWriter {
    /// Writes the manifest of a store with a new ID. `state` builds the store from nothing.
    pub fn create(
        directory: &Arc<Directory>,
        store_id: StoreId,
        state: &Edit,
        time_ms: u64,
    ) -> Result<Self> {
        let header = Header { store_id, home: directory.identity()? };
        let mut writer = Self::new(directory, header, state.number);
        directory.sync()?;
        writer.rewrite(state)?;
        writer.write_marker(state.counters.durable_seq, time_ms)?;
        Ok(writer)
    }

    /// Takes over a manifest that was read, and makes it durable. `state` must build the same store.
    ///
    /// A store of format 1 is upgraded, and one that was copied from elsewhere gets an ID of its own.
    pub fn resume(
        directory: &Arc<Directory>,
        stored: &StoredManifest,
        state: impl Fn() -> Edit,
        time_ms: u64,
    ) -> Result<Self> {
        let manifest = &stored.manifest;
        let state = || Edit { number: manifest.edit_number, ..state() };
        let Some(header) = manifest.header else {
            return Self::create(directory, StoreId::new(), &state(), time_ms);
        };
        let is_copy = !manifest.is_at_home(directory.identity()?);
        let mut writer = Self::new(directory, header, manifest.edit_number);
        // The last writer may have died before it synced a rename.
        directory.sync()?;
        if let Some((path, bytes)) = &stored.unconfirmed_copy {
            // After a failed sync, bytes may be in the page cache alone, and marked as clean.
            let file = directory.reopen(path).doing("open", path)?;
            file.write_at(bytes, 0).and_then(|()| file.sync()).doing("write", path)?;
            // Windows may refuse to replace a file that is open.
            drop(file);
            writer.mirrored_edit_number = 0;
            // A store must open on a full disk. The next edit mends the other copy in any case.
            let can_wait = |error: &Error| error.is_shortage() && !is_copy;
            writer
                .rewrite(&state())
                .or_else(|error| if can_wait(&error) { Ok(()) } else { Err(error) })?;
        }
        match stored.marker {
            Some(marker) => writer.marker = marker,
            None => writer.write_marker(manifest.counters.durable_seq, time_ms)?,
        }
        if is_copy {
            // All three files are sound now. They change ID one by one, so two of them always agree.
            return Self::create(directory, header.store_id.for_a_copy(), &state(), time_ms);
        }
        writer.identities = writer.identify_copies()?.map(|identity| identity.map(|it| it.number));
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
            identities: [None; 2],
        }
    }

    pub fn store_id(&self) -> StoreId {
        self.header.store_id
    }

    pub fn edit_number(&self) -> u64 {
        self.edit_number
    }

    /// Fails if something has put other files in the place of the store's own.
    pub fn check_is_ours(&mut self) -> Result<()> {
        let marker = self.directory.read_if_present(&self.directory.path.join(MARKER))?;
        let mut is_ours = marker == Some(self.marker.encode());
        for (found, known) in self.identify_copies()?.into_iter().zip(self.identities) {
            is_ours &= found.zip(known).is_none_or(|(found, known)| found.number == known);
            // A copy that is lost is written again. So is one that a backup has linked to, since the
            // backup must not get the edits that follow.
            if found.is_none_or(|found| found.has_other_names) {
                self.copies = None;
            }
        }
        let replaced = || {
            Manifest::damaged(
                &self.directory,
                "it was removed or replaced while the store was open",
            )
        };
        if is_ours { Ok(()) } else { Err(replaced().needing_reopen()) }
    }

    fn identify_copies(&self) -> Result<[Option<Identity>; 2]> {
        let identify = |name| {
            let path = self.directory.path.join(name);
            match self.directory.fs().identify(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                identified => identified.map(Some).doing("open", &path),
            }
        };
        Ok([identify(COPIES[0])?, identify(COPIES[1])?])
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
        (self.copies, self.identities) = (None, [None; 2]);
        let mut bytes = self.header.encode();
        bytes.extend(self.header.record(bytes.len(), state));
        let replace = |name| {
            let file = self.directory.replace(&self.directory.path.join(name), &bytes)?;
            self.directory.sync().map(|()| file)
        };
        let files = [replace(COPIES[0])?, replace(COPIES[1])?];
        self.identities = self.identify_copies()?.map(|identity| identity.map(|it| it.number));
        self.copies = Some(OpenCopies {
            files,
            len: bytes.len(),
            max_len: 2 * bytes.len() + MIN_SAVING_BYTES,
        });
        self.mirrored_edit_number = self.edit_number;
        Ok(())
    }

    /// Records how far a store that is closing has come. If nothing `can_expire`, the time alone
    /// is not worth a write.
    pub fn close(&mut self, durable_seq: u64, time_ms: u64, can_expire: bool) -> Result<()> {
        let Marker { edit_number, durable_seq: marked_seq, .. } = self.marker;
        if !can_expire && edit_number == self.mirrored_edit_number && marked_seq == durable_seq {
            return Ok(());
        }
        self.check_is_ours()?;
        self.write_marker(durable_seq, time_ms)
    }

    fn write_marker(&mut self, durable_seq: u64, time_ms: u64) -> Result<()> {
        let marker =
            Marker { edit_number: self.mirrored_edit_number, durable_seq, time_ms, ..self.marker };
        self.directory.replace(&self.directory.path.join(MARKER), &marker.encode())?;
        self.marker = marker;
        self.directory.sync()
    }
}
