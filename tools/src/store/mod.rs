//! The commands that work on a store, and the three ways in which they open one.
//!
//! Reading commands open it read-only, so they run beside a writer and change nothing. Only
//! commands that bring keys may create a store or a keyspace.

pub mod delete;
pub mod keys;
pub mod load;
pub mod maintain;
pub mod partitions;
mod read_ahead;
mod remote;
pub mod repair;
pub mod scan;
pub mod stats;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use skipstone::{Builder, Db, Keyspace, KeyspaceOptions, Value};

use crate::cleanup::Provisional;
use crate::escape::quoted;
use crate::format::KeyFormat;
use crate::key_type::{KeyType, Lengths};
use crate::keyfile::{KeyFileArgs, KeyReader};
use crate::strings::Strings;

/// Which store, and how much memory it may use.
#[derive(clap::Args)]
pub(crate) struct StoreArgs {
    /// The store's folder, or for a command that only reads, a backup at s3://BUCKET/PATH
    store: PathBuf,
    /// The store's memory budget [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = crate::units::bytes)]
    memory: Option<u64>,
}

/// Which keyspace of which store.
#[derive(clap::Args)]
pub(crate) struct KeyspaceArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// The keyspace
    #[arg(long, value_name = "NAME", default_value = "default")]
    keyspace: String,
}

impl StoreArgs {
    fn memory_bytes(&self) -> u64 {
        self.memory.unwrap_or(512 << 20)
    }

    fn is_remote(&self) -> bool {
        skipstone::fs::is_url(&self.store)
    }

    fn builder(&self) -> Result<Builder> {
        let builder = remote::locate(&self.store)?
            .map_or_else(|| Db::builder(&self.store), |it| it.builder());
        Ok(builder.memory_budget(self.memory_bytes().try_into().unwrap_or(usize::MAX)))
    }

    fn existing(&self, db: Db, name: &str) -> Result<Opened> {
        let names = db.keyspace_names();
        if !names.iter().any(|each| each == name) {
            let names: Vec<_> = names.iter().map(|name| quoted(name.as_bytes())).collect();
            let others = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            bail!(
                "{} has no keyspace {}; it has {others}",
                self.store.display(),
                quoted(name.as_bytes())
            );
        }
        Ok(Opened { keyspace: db.existing_keyspace(name)?, db })
    }
}

impl KeyspaceArgs {
    fn open_to_read(&self) -> Result<Opened> {
        self.store.existing(self.store.builder()?.open_read_only()?, &self.keyspace)
    }

    fn open_to_change(&self) -> Result<Opened> {
        self.store.existing(self.store.builder()?.open_existing()?, &self.keyspace)
    }

    /// Runs a command that brings keys, with the keyspace if it exists. If the command fails,
    /// whatever store, keyspace or options it made are undone.
    fn fill<T>(&self, command: impl FnOnce(&Destination) -> Result<T>) -> Result<T> {
        let folder = Provisional::if_new(&self.store.store)?;
        let db = match self.store.builder()?.open() {
            // Another process has taken the new folder for its store, so it is not ours to remove.
            Err(error @ skipstone::Error::Locked { .. }) => {
                folder.keep();
                return Err(error.into());
            }
            opened => opened?,
        };
        let exists = db.keyspace_names().contains(&self.keyspace);
        let existing = exists.then(|| db.keyspace(&self.keyspace)).transpose()?;
        let config = existing.as_ref().map(Keyspace::config);
        let destination = Destination { db, name: self.keyspace.clone(), existing };
        let result = command(&destination);
        let Destination { db, name, .. } = destination;
        if result.is_err() {
            // The command's error is the one to report, even if it also stops the undoing.
            let _undone = match config {
                Some(config) => db.keyspace_with(&name, config.into()).map(drop),
                None => db.drop_keyspace(&name).map(drop),
            };
            return result;
        }
        folder.keep();
        db.close()?;
        result
    }
}

/// A keyspace that exists, and its store.
struct Opened {
    db: Db,
    keyspace: Keyspace,
}

impl Opened {
    fn remembered(&self) -> Option<KeyFormat> {
        KeyFormat::from_metadata(&self.keyspace.config().metadata)
    }

    /// The lengths of the parents to look up with each key of the type `keys`.
    fn parent_lengths(&self, keys: KeyType, subdomains: bool) -> Result<Lengths> {
        ensure!(
            !subdomains || keys == KeyType::Domain,
            "--subdomains needs a list that was loaded with --keys domain, and these keys are {keys}"
        );
        Ok(match self.remembered() {
            _ if !subdomains && keys != KeyType::Ip => Lengths::default(),
            Some(format) => format.parent_lengths,
            None => Lengths::ALL,
        })
    }

    /// The longest of `key` and the blocks that hold it, of those that are stored.
    fn longest_match(&self, keys: KeyType, key: &[u8]) -> Result<Option<(Vec<u8>, Value)>> {
        let mut candidates = Strings::default();
        self.parent_lengths(keys, false)?.candidates(keys, key, &mut candidates);
        let values = self.keyspace.multi_get(&Vec::from_iter(candidates.iter()))?;
        Ok(candidates.iter().zip(values).find_map(|(key, value)| Some((key.to_vec(), value?))))
    }

    /// Opens keys to look up here. One that the keyspace would refuse is an error at its line.
    fn read_keys(&self, paths: &[PathBuf], args: &KeyFileArgs) -> Result<KeyReader> {
        let (routing, key_length) = (self.keyspace.routing(), self.keyspace.config().key_length);
        let format = KeyFormat { key_length, ..KeyFormat::default() };
        Ok(KeyReader::open(paths, args, self.remembered())?.with_rule(move |key| {
            format.check_key(key)?;
            Ok(routing.check_key(key)?)
        }))
    }
}

/// Where keys are about to go.
struct Destination {
    db: Db,
    name: String,
    existing: Option<Keyspace>,
}

impl Destination {
    fn remembered(&self) -> Option<KeyFormat> {
        KeyFormat::from_metadata(&self.existing.as_ref()?.config().metadata)
    }

    /// Opens or creates the keyspace, and has it remember `format`.
    ///
    /// A keyspace that a program of the user's own has filled or labelled is left as it is.
    fn open(&self, mut options: KeyspaceOptions, format: Option<KeyFormat>) -> Result<Keyspace> {
        let is_empty = self.existing.as_ref().map_or(Ok(true), is_empty)?;
        let has_metadata =
            self.existing.as_ref().is_some_and(|keyspace| !keyspace.config().metadata.is_empty());
        let is_ours = self.remembered().is_some() || (is_empty && !has_metadata);
        if let Some(format) = format.filter(|_| is_ours) {
            let merged = format.merged_into(self.remembered());
            // The first digests fix the length, if no other keys came before them.
            let format = KeyFormat {
                key_length: merged.key_length.or(format.key_length.filter(|_| is_empty)),
                ..merged
            };
            options = options.metadata(format.to_metadata());
            if let Some(length) = format.key_length {
                options = options.key_length(length);
            }
        }
        Ok(self.db.keyspace_with(&self.name, options)?)
    }

    /// Changes the lengths that `keyspace` remembers, if it remembers a format.
    fn set_parent_lengths(&self, keyspace: &Keyspace, parent_lengths: Lengths) -> Result<()> {
        let old = KeyFormat::from_metadata(&keyspace.config().metadata);
        if let Some(old) = old.filter(|old| old.parent_lengths != parent_lengths) {
            let metadata = KeyFormat { parent_lengths, ..old }.to_metadata();
            self.db.keyspace_with(&self.name, KeyspaceOptions::default().metadata(metadata))?;
        }
        Ok(())
    }
}

fn is_empty(keyspace: &Keyspace) -> Result<bool> {
    Ok(keyspace.iter().next().transpose()?.is_none())
}
