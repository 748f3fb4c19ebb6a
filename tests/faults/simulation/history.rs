//! What a store holds, and what it may hold after a crash.

use std::collections::BTreeMap;

use skipstone::{Db, Result};

use super::calendar::Calendar;
use crate::support::text;

/// A store's contents.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// Each keyspace's number of partitions.
    pub partitions: BTreeMap<String, usize>,
    /// The metadata of each keyspace that has any.
    pub metadata: BTreeMap<String, String>,
    /// The values, by keyspace and key.
    pub entries: BTreeMap<(String, String), String>,
}

impl State {
    /// Reads it by scanning, and checks that lookups agree.
    pub fn of(db: &Db) -> Result<Self> {
        Self::at(db, &Calendar::default())
    }

    /// As [`State::of`], without the values that have lapsed. It also checks the others' expiry.
    pub(super) fn at(db: &Db, calendar: &Calendar) -> Result<Self> {
        let mut state = Self::default();
        for name in db.keyspace_names() {
            let keyspace = db.existing_keyspace(&name)?;
            let (mut scan, mut scanned) = (keyspace.iter(), BTreeMap::new());
            while let Some((key, value)) = scan.next_ref().transpose()? {
                let (key, value) = (text(key), text(value));
                if let Some(expires_ms) = calendar.expiry_of_live(&value) {
                    assert_eq!(scan.expires_ms(), Some(expires_ms), "the expiry time has changed");
                }
                if !calendar.has_lapsed(&value) {
                    scanned.insert(key, value);
                }
            }
            let keys: Vec<_> = scanned.keys().chain(calendar.lapsed_keys(&name)).collect();
            for (&key, found) in keys.iter().zip(keyspace.multi_get(&keys)?) {
                let found = found.map(|value| text(&value)).filter(|value| {
                    calendar.expiry_of_live(value).is_none() || !calendar.has_lapsed(value)
                });
                assert_eq!(found.as_ref(), scanned.get(key), "a lookup disagrees with a scan");
            }
            let placed = scanned.into_iter().map(|(key, value)| ((name.clone(), key), value));
            state.entries.extend(placed);
            if let metadata @ [_, ..] = &keyspace.config().metadata[..] {
                state.metadata.insert(name.clone(), text(metadata));
            }
            state.partitions.insert(name, keyspace.routing().partitions());
        }
        Ok(state)
    }

    pub fn insert(&mut self, keyspace: &str, key: &str, value: &str) {
        self.entries.insert((keyspace.into(), key.into()), value.into());
    }

    /// Removes the keys of `keyspace` that are `chosen`, and returns them with their values.
    pub fn take(&mut self, keyspace: &str, chosen: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let taken = self.entries.extract_if(.., |(name, key), _| name == keyspace && chosen(key));
        taken.map(|((_, key), value)| (key, value)).collect()
    }
}

/// The states that the store has been through since the last one that it promised to keep.
#[derive(Debug)]
pub struct History {
    /// Oldest first, and never empty.
    acknowledged: Vec<State>,
    /// The result of the call that is running, or that failed in a way that leaves it in doubt.
    pub in_doubt: Option<State>,
}

impl History {
    pub fn starting_at(durable: State) -> Self {
        Self { acknowledged: vec![durable], in_doubt: None }
    }

    pub fn latest(&self) -> &State {
        self.acknowledged.last().unwrap()
    }

    pub fn acknowledge(&mut self, is_durable: bool) {
        if is_durable {
            self.acknowledged.clear();
        }
        self.acknowledged.push(self.in_doubt.take().unwrap());
    }

    /// Removes the `chosen` values from every state.
    pub fn forget(&mut self, chosen: impl Fn(&str) -> bool) {
        for state in self.acknowledged.iter_mut().chain(&mut self.in_doubt) {
            state.entries.retain(|_, value| !chosen(value));
        }
    }

    /// Panics unless a store that was reopened may hold `found`. Only a power cut may take back a
    /// buffered batch, and nothing may take back a new keyspace, new options or a reshard.
    pub fn check(&self, found: &State, has_lost_power: bool) {
        let recent = || [self.latest()].into_iter().chain(&self.in_doubt);
        let older = self.acknowledged.iter().filter(|_| has_lost_power);
        assert!(
            recent().chain(older).any(|state| state.entries == found.entries)
                && recent().any(|state| state.partitions == found.partitions)
                && recent().any(|state| state.metadata == found.metadata),
            "the store holds\n{found:?}\nwhich is none of\n{self:?}",
        );
    }
}
