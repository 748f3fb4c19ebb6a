//! A STORE, DEST or SOURCE that is `s3://BUCKET/PATH`.

use std::path::Path;

use anyhow::Result;
#[cfg(feature = "network")]
pub(super) use skipstone_object_store::Remote;

/// The place in object storage that `path` names, or `None` for a folder.
#[cfg(feature = "network")]
pub(super) fn locate(path: &Path) -> Result<Option<Remote>> {
    Ok(Remote::if_url(path)?)
}

#[cfg(not(feature = "network"))]
pub(super) fn locate(path: &Path) -> Result<Option<Remote>> {
    anyhow::ensure!(!skipstone::fs::is_url(path), crate::NO_NETWORK);
    Ok(None)
}

/// A build without the network has no such place.
#[cfg(not(feature = "network"))]
pub(super) struct Remote(std::convert::Infallible);

#[cfg(not(feature = "network"))]
impl Remote {
    pub fn builder(&self) -> skipstone::Builder {
        match self.0 {}
    }

    pub fn keep_replaced(self, _time: std::time::Duration) -> Self {
        self
    }

    pub fn backup(&self, _db: &skipstone::Db) -> skipstone::Result<skipstone::BackupReport> {
        match self.0 {}
    }

    pub fn restore(&self, _to: skipstone::Builder) -> skipstone::Result<skipstone::BackupReport> {
        match self.0 {}
    }
}
