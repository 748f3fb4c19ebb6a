//! Creating, reconfiguring and dropping keyspaces. Each is one edit, made under the write lock.

use std::sync::Arc;

use skipstone_sstable::Direction;

use super::Engine;
use crate::catalog::layout::Layout;
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::limits::{self, MAX_KEYSPACES, MAX_NAME_BYTES};
use crate::options::{KeyspaceConfig, KeyspaceOptions};
use crate::read::scan::{Query, Scan};
use crate::store::keyspace::KeyspaceState;
use crate::write::commit::WriteLock;

impl Engine {
    pub fn existing_keyspace(&self, name: &str) -> Result<Arc<KeyspaceState>> {
        let missing = || Error::NotFound(format!("there is no keyspace {name:?}"));
        let keyspace = self.store.keyspace_named(name).ok_or_else(missing)?;
        keyspace.view()?;
        Ok(keyspace)
    }

    /// Opens or creates a keyspace, and stores the options that were set.
    pub fn keyspace_with(
        &self,
        name: &str,
        options: &KeyspaceOptions,
    ) -> Result<Arc<KeyspaceState>> {
        let routing = options.initial_routing()?;
        if self.store.is_read_only() {
            return self.existing_keyspace(name);
        }
        if let Ok(keyspace) = self.existing_keyspace(name) {
            let config = &keyspace.last_view().layout.config;
            if options.applied_to(config)? == *config {
                return Ok(keyspace);
            }
        }
        let lock = self.writer.lock()?;
        if let Ok(keyspace) = self.existing_keyspace(name) {
            return self.configure(&lock, &keyspace, options).map(|()| keyspace);
        }
        if name.is_empty() {
            return Err(Error::InvalidInput("a keyspace's name cannot be empty".into()));
        }
        limits::check("a keyspace name", name.len(), MAX_NAME_BYTES)?;
        let config = options.applied_to(&KeyspaceConfig::default())?;
        self.create_keyspace(&lock, Layout::empty(name.into(), config, routing))
    }

    pub fn create_keyspace(&self, _: &WriteLock, layout: Layout) -> Result<Arc<KeyspaceState>> {
        let name = layout.name.clone();
        if self.store.with_catalog(|catalog| {
            catalog.keyspaces.len() >= MAX_KEYSPACES || catalog.next_keyspace_id == u32::MAX
        })? {
            return Err(Error::InvalidInput(format!(
                "a store holds at most {MAX_KEYSPACES} keyspaces"
            )));
        }
        self.store.publish(|catalog| {
            catalog.add_keyspace(layout);
            Ok(())
        })?;
        self.existing_keyspace(&name)
    }

    fn configure(
        &self,
        _: &WriteLock,
        keyspace: &KeyspaceState,
        options: &KeyspaceOptions,
    ) -> Result<()> {
        let old = keyspace.last_view().layout.config.clone();
        let config = options.applied_to(&old)?;
        if config.key_length != old.key_length {
            self.writer.sync()?;
            let all =
                self.store.read(keyspace, |reader| Ok(Query::new(reader, KeyRange::default())))?;
            if Scan::new(&all, Direction::Forward)?.advance(&all)? {
                let message = format!(
                    "the key length of {:?} can change only while it is empty",
                    keyspace.name
                );
                return Err(Error::InvalidInput(message));
            }
        }
        self.store
            .publish(|catalog| {
                Ok(catalog.layout_mut(keyspace.id).map(|layout| layout.config = config))
            })
            .map(drop)
    }

    /// Returns whether there was a keyspace of that name.
    pub fn drop_keyspace(&self, name: &str) -> Result<bool> {
        let _no_writes_meanwhile = self.writer.lock()?;
        let Some(keyspace) = self.store.keyspace_named(name) else { return Ok(false) };
        // The drop is durable at once, so all that came before it must be.
        self.writer.sync()?;
        self.live_keys.forget(keyspace.id);
        self.store.publish(|catalog| Ok(catalog.remove_keyspace(keyspace.id)))
    }

    /// About how many live keys `keyspace` has. If it cannot be sampled, all its entries count.
    pub fn approximate_len(&self, keyspace: &KeyspaceState) -> u64 {
        let estimate =
            self.store.read(keyspace, |reader| self.live_keys.estimate(keyspace.id, reader));
        estimate.unwrap_or_else(|_| keyspace.last_view().entries())
    }
}
