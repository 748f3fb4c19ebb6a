//! Making one version of a backup.
//!
//! The store refreshes its backup in a draft [`Folder`], as it would on a disk. Then one write replaces
//! the [contents](crate::contents), on the condition that they are still those which the draft began with.
//! Last, the objects that no reader can still need are deleted.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion};
use skipstone::{BackupReport, Db, Error, Result};

use crate::client::Client;
use crate::contents::{self, CONTENTS, Contents, Fetched, is_object_name};
use crate::folder::Folder;

/// The version that a draft begins with.
struct Base {
    contents: Contents,
    /// `None` for the first backup.
    meta: Option<ObjectMeta>,
    /// The size of each table's object that the server has, needed or not.
    objects: BTreeMap<String, u64>,
}

pub fn backup(client: &Arc<Client>, db: &Db, keep_replaced: Duration) -> Result<BackupReport> {
    let url = &client.location.url;
    let Base { mut contents, meta, objects } = Base::fetch(client)?;
    let replaced_before = std::mem::take(&mut contents.replaced);
    // The store copies a table again if it is missing from the draft.
    contents.tables.retain(|_, table| objects.get(&*table.name) == Some(&table.size));
    let draft = Folder::to_write(client, contents);
    let drafted = db.backup_on(draft.clone(), url).and_then(|report| {
        Ok((report, draft.contents().map_err(|error| Error::io("write", url.as_ref(), error))?))
    });
    let (report, mut next) = drafted.inspect_err(|_| delete(client, draft.uploaded()))?;

    // What an earlier try has left behind goes the same way as the tables that are replaced.
    let replaced_at = |name: String| {
        let time = replaced_before.get(&name).and_then(|time| time.or(meta.as_ref().map(seconds)));
        (name, time)
    };
    next.replaced = objects.into_keys().chain(draft.uploaded()).map(replaced_at).collect();
    for table in next.tables.values() {
        next.replaced.remove(&*table.name);
    }
    switch(client, meta, next.encode().into())?;
    delete_replaced(client, next.replaced, keep_replaced);
    Ok(report)
}

impl Base {
    fn fetch(client: &Client) -> Result<Self> {
        let (url, prefix) = (&client.location.url, client.location.prefix.clone());
        let (contents, meta) = match contents::fetch(client, None)? {
            Fetched::New(bytes, meta) => (Contents::decode(url, &bytes)?, Some(meta)),
            Fetched::Missing | Fetched::Unchanged => (Contents::default(), None),
        };
        let listing = client
            .run(|store| async move { Ok(store.list_with_delimiter(Some(&prefix)).await?) })
            .map_err(|error| Error::io("list", url.as_ref(), error))?;
        let (mut objects, mut has_others) = (BTreeMap::new(), !listing.common_prefixes.is_empty());
        // A console makes a "folder" by writing an empty object of its name.
        for object in listing.objects.iter().filter(|it| it.location != client.location.prefix) {
            match object.location.filename().unwrap_or_default() {
                name if is_object_name(name) => drop(objects.insert(name.into(), object.size)),
                name => has_others |= name != CONTENTS,
            }
        }
        if meta.is_none() && has_others {
            return Err(Error::InvalidInput(format!("{url} is not empty, and is not a backup")));
        }
        Ok(Self { contents, meta, objects })
    }
}

/// Replaces the contents with `bytes`, if they are still those of `base`.
fn switch(client: &Client, base: Option<ObjectMeta>, bytes: Bytes) -> Result<()> {
    let (url, path, payload) = (&client.location.url, client.path_of(CONTENTS), bytes.clone());
    let mode = base.map_or(PutMode::Create, |ObjectMeta { e_tag, version, .. }| {
        PutMode::Update(UpdateVersion { e_tag, version })
    });
    let Err(error) = client
        .run(|store| async move { Ok(store.put_opts(&path, payload.into(), mode.into()).await?) })
    else {
        return Ok(());
    };
    // The write may have happened and only its answer been lost. That is also why nothing is deleted here.
    match contents::fetch(client, None) {
        Ok(Fetched::New(found, _)) if found == bytes => Ok(()),
        _ if error.kind() == ErrorKind::AlreadyExists => Err(Error::Conflict(format!(
            "another backup to {url} has finished first, and stands; run this one again to refresh it"
        ))),
        _ => Err(Error::io("write", url.as_ref(), error)),
    }
}

/// Both times are the server's, so a wrong date on a publisher takes nothing from readers.
fn delete_replaced(client: &Client, replaced: BTreeMap<String, Option<u64>>, keep: Duration) {
    if replaced.is_empty() {
        return;
    }
    let path = client.path_of(CONTENTS);
    match client.run(|store| async move { Ok(seconds(&store.head(&path).await?)) }) {
        Ok(now) => {
            let age =
                |since: Option<u64>| Duration::from_secs(now.saturating_sub(since.unwrap_or(now)));
            let old = replaced.into_iter().filter(|&(_, since)| age(since) >= keep);
            delete(client, old.map(|(name, _)| name));
        }
        Err(error) => warn(&error),
    }
}

/// A later backup deletes what this one cannot.
fn delete(client: &Client, names: impl IntoIterator<Item = String>) {
    let paths: Vec<_> = names.into_iter().map(|name| Ok(client.path_of(&name))).collect();
    let deleted = client.run(|store| async move {
        let mut outcomes = store.delete_stream(futures_util::stream::iter(paths).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    });
    deleted.unwrap_or_else(|error| warn(&error));
}

fn warn(error: &io::Error) {
    tracing::warn!(%error, "cannot delete the objects that no backup needs");
}

fn seconds(meta: &ObjectMeta) -> u64 {
    meta.last_modified.timestamp().try_into().unwrap_or(0)
}
