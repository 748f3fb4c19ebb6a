//! Skipstone backups in object storage, which open read-only where they lie.
//!
//! One machine publishes a store with [`Remote::backup`]. Any number of others [open](Remote::open) it
//! and hold only its filters and indexes, so a miss makes no request and a hit makes one.
//!
//! ```no_run
//! use skipstone_object_store::Remote;
//!
//! let remote = Remote::new("s3://lists/breached")?;
//! remote.backup(&skipstone::Db::open("breached")?)?;
//!
//! let list = remote.open()?.existing_keyspace("default")?;
//! let is_breached = list.contains_key("hunter2")?;
//! # Ok::<(), skipstone::Error>(())
//! ```
//!
//! The store knows nothing of buckets. This crate gives it a [`FileSystem`](skipstone::fs::FileSystem),
//! on which its own code for backups and reads runs unchanged. All calls block, and bring their own
//! threads for the requests.

// From the top to the bottom. Each uses only those after it.
mod publish; // One backup, from the first request to the switch.

mod folder; // The backup as a directory of files.

mod upload; // Writing a table's object.

mod table; // Reading a table's object.

mod contents; // The one object that says what the backup is.

mod client; // Requests, and the threads that make them.

mod pieces; // The stretches of objects that have been asked for.

mod failure; // Why a request failed, without the credentials.

mod s3; // Addresses and credentials.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use object_store;
use object_store::ObjectStore;
use skipstone::{BackupReport, Builder, Db, Result};

pub use self::client::Traffic;
use self::client::{Client, Location};
use self::folder::Folder;

const DEFAULT_REQUESTS_IN_FLIGHT: usize = 64;
const DEFAULT_KEEP_REPLACED: Duration = Duration::from_secs(24 * 60 * 60);

/// The place of one backup in object storage. Clones share their connections.
#[derive(Clone)]
pub struct Remote {
    client: Arc<Client>,
    keep_replaced: Duration,
}

impl Remote {
    /// The place `s3://BUCKET/PATH`. It makes no request yet.
    ///
    /// The credentials, the region and any other server come from the usual `AWS_` variables. A machine's
    /// metadata service is asked only if `AWS_EC2_METADATA_DISABLED` is `false`.
    pub fn new(url: &str) -> Result<Self> {
        s3::locate(url).map(Self::at)
    }

    /// As [`Remote::new`] if `path` starts with `s3://`, and else `None`.
    pub fn if_url(path: &Path) -> Result<Option<Self>> {
        path.to_str().filter(|path| s3::is_url(path)).map(Self::new).transpose()
    }

    /// The place under `prefix` in any object store that has conditional writes. `url` names it in errors.
    ///
    /// Retries and timeouts are that store's own. Unlike one from [`Remote::new`], it cannot be used
    /// after a `fork`, since its connections would be the parent's.
    pub fn in_store(
        url: &str,
        store: Arc<dyn ObjectStore>,
        prefix: object_store::path::Path,
    ) -> Self {
        Self::at(Location { url: url.into(), prefix, connect: Arc::new(move || Ok(store.clone())) })
    }

    fn at(location: Location) -> Self {
        let client = Client::new(location, DEFAULT_REQUESTS_IN_FLIGHT);
        Self { client, keep_replaced: DEFAULT_KEEP_REPLACED }
    }

    /// How many reads may wait for the server at once, from 1 to 1,024. The default is 64.
    #[must_use]
    pub fn requests_in_flight(self, count: usize) -> Self {
        Self { client: Client::new(self.client.location.clone(), count.clamp(1, 1024)), ..self }
    }

    /// How long readers of an earlier backup can go on without a [`Db::catch_up`]. The default is a day.
    ///
    /// [`Remote::backup`] deletes the tables that were replaced at least this long ago, by the server's clock.
    #[must_use]
    pub fn keep_replaced(self, time: Duration) -> Self {
        Self { keep_replaced: time, ..self }
    }

    /// Makes or refreshes the backup, as [`Db::backup`] does in a folder. It uploads only the tables that
    /// are new, reads them back to verify them, and switches over with one conditional write.
    ///
    /// If another publisher has switched meanwhile, it fails with
    /// [`Error::Conflict`](skipstone::Error::Conflict) and that one's backup stands.
    pub fn backup(&self, db: &Db) -> Result<BackupReport> {
        publish::backup(&self.client, db, self.keep_replaced)
    }

    /// Opens the backup read-only. It shows this version until [`Db::catch_up`] moves it to the newest.
    pub fn open(&self) -> Result<Db> {
        self.builder().open_read_only()
    }

    /// Starts opening the backup with other settings, or [verifying](Builder::verify) it. The memory
    /// budget should hold all filters and indexes, since a lookup pays a request for each that it doesn't.
    pub fn builder(&self) -> Builder {
        Db::builder(&self.client.location.url).file_system(Folder::to_read(&self.client))
    }

    /// Makes a store from the backup, in the new or empty folder that `target` was given. Every table is
    /// verified, as by [`skipstone::restore`].
    pub fn restore(&self, target: Builder) -> Result<BackupReport> {
        target.file_system(Folder::to_read(&self.client)).restore_from(&self.client.location.url)
    }

    /// What has been read so far, by this handle and by all that came from it.
    pub fn traffic(&self) -> Traffic {
        *self.client.traffic.lock()
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Remote").field("url", &self.client.location.url).finish_non_exhaustive()
    }
}

/// The manual's example is compiled as a test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/object-storage.md")]
struct Manual;
