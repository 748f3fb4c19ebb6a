//! Checking and adding items, on whichever generation is current.

use std::time::{Duration, Instant};

use skipstone_filter::Kind;
use skipstone_sharded::{Report, Spec, shard_at};

use crate::catalog::Catalog;
use crate::layout::{Keys, Layout};
use crate::replicas::Confirm;
use crate::shard::{self, Batch, Verb};
use crate::{Address, Error, info};

/// A reader hears of a new generation when the old one's shards go. If the builder dies before it
/// deletes them, and no writer does, the reader hears of it after this long.
const TRUST_LAYOUT_FOR: Duration = Duration::from_secs(1);
/// A larger batch goes in rounds, so that no command holds up a server for long.
const ROUND_ITEMS: usize = 16_384;
const MOST_GENERATIONS_PER_CALL: usize = 8;

/// An open filter on a cluster. It has its own connections, so give each thread one.
pub struct ClusterFilter {
    catalog: Catalog,
    layout: Layout,
    confirmed_at: Instant,
    /// Whether the generations before this one are known to have been deleted.
    is_alone: bool,
}

impl ClusterFilter {
    /// Finds the filter by its name.
    pub fn open(address: &Address) -> Result<Self, Error> {
        let mut catalog = Catalog::connect(address)?;
        let layout = catalog.current()?.ok_or_else(|| Error::NotFound(catalog.name.clone()))?;
        Ok(Self { catalog, layout, confirmed_at: Instant::now(), is_alone: false })
    }

    /// Deletes the filter, with whatever unfinished builds of it have left.
    pub fn remove(address: &Address) -> Result<(), Error> {
        let mut catalog = Catalog::connect(address)?;
        if catalog.clear()? { Ok(()) } else { Err(Error::NotFound(catalog.name)) }
    }

    /// The [`Spec::metadata`] of the generation that answered last.
    pub fn metadata(&self) -> &[u8] {
        &self.layout.metadata
    }

    /// Replaces the metadata of the generation that answered last, for those who open it later. It
    /// fails with [`Error::Superseded`] if someone else has replaced that metadata or generation.
    pub fn set_metadata(&mut self, metadata: Vec<u8>) -> Result<(), Error> {
        let spec = Spec { metadata, ..Spec::default() };
        spec.validate()?;
        let mut layout = self.layout.clone();
        layout.metadata = spec.metadata;
        if !self.catalog.relabel(&layout, &self.layout.metadata)? {
            return Err(Error::Superseded(self.catalog.name.clone()));
        }
        self.layout = layout;
        Ok(())
    }

    /// The generation that answered last. Each build makes a new one, without what earlier calls
    /// added.
    pub fn generation(&self) -> &str {
        &self.layout.generation
    }

    /// How the items of the generation that answered last are written.
    pub fn keys(&self) -> Keys {
        self.layout.keys
    }

    /// Whether each item may be in the set, in order. All the answers are from one generation.
    pub fn contains_many(&mut self, items: &[impl AsRef<[u8]>]) -> Result<Vec<bool>, Error> {
        self.on_current(TRUST_LAYOUT_FOR, |this| this.send(Verb::Check, items))
    }

    /// Adds items to a Bloom filter. An answer is `true` if the item was certainly new. It may be
    /// `false` for a new item, at the filter's rate, or when a request had to be repeated.
    ///
    /// It succeeds only once the replicas have the items. If the filter is being built again, it
    /// waits for that, and then adds the items to the new generation. Both waits are bounded by the
    /// address's [patience](Address::with_patience).
    ///
    /// After an error some of the items may have been added, and it is safe to add them all again.
    pub fn insert_many(&mut self, items: &[impl AsRef<[u8]>]) -> Result<Vec<bool>, Error> {
        // Items that went to a generation that had been replaced would be lost with it.
        self.on_current(Duration::ZERO, |this| match this.layout.kind {
            Kind::Bloom => {
                // A reader that is on an older generation, now or after a failover, would call
                // these items absent.
                if !this.is_alone {
                    this.catalog.replicate()?;
                    this.catalog.collect_garbage()?;
                    this.is_alone = true;
                }
                let answers = this.send(Verb::Add, items)?;
                this.catalog.wait_for_builds().map(|()| answers)
            }
            _ => Err(skipstone_sharded::Error::takes_no_items(&this.catalog.name).into()),
        })
    }

    /// The state of each shard. One that cannot answer is reported as such, and is not an error.
    pub fn report(&mut self) -> Result<Report, Error> {
        self.on_current(Duration::ZERO, |this| {
            Ok(info::report(&mut this.catalog.servers, &this.layout, Confirm::Primary))
        })
    }

    /// Does `work`, and does it again if the generation turns out to have been replaced. A success
    /// stands without that question if it was last asked within `trust`.
    fn on_current<T>(
        &mut self,
        trust: Duration,
        mut work: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        for _ in 0..MOST_GENERATIONS_PER_CALL {
            let outcome = work(self);
            match outcome {
                Ok(_) if self.confirmed_at.elapsed() < trust => return outcome,
                Err(Error::Unreachable { .. }) => return outcome,
                _ => (),
            }
            let asked_at = Instant::now();
            if self.catalog.is_current(&self.layout)? {
                self.confirmed_at = asked_at;
                return outcome;
            }
            let current = self.catalog.current()?;
            self.layout = current.ok_or_else(|| Error::NotFound(self.catalog.name.clone()))?;
            (self.confirmed_at, self.is_alone) = (asked_at, false);
        }
        Err(Error::Superseded(self.catalog.name.clone()))
    }

    /// Splits the items by shard, and puts the shards' answers back in the items' order.
    fn send(&mut self, verb: Verb, items: &[impl AsRef<[u8]>]) -> Result<Vec<bool>, Error> {
        let Layout { route, shards, .. } = &self.layout;
        let confirm = if verb == Verb::Add { Confirm::Replicas } else { Confirm::Primary };
        let mut answers = Vec::with_capacity(items.len());
        for round in items.chunks(ROUND_ITEMS) {
            let (mut batches, mut batch_of_shard) = (Vec::new(), vec![None; shards.len()]);
            let mut places = Vec::with_capacity(round.len());
            for item in round {
                let shard = shard_at(route.position(item.as_ref())?, shards.len());
                let batch = *batch_of_shard[shard].get_or_insert_with(|| {
                    batches.push(Batch::new(verb, &shards[shard]));
                    batches.len() - 1
                });
                places.push((batch, batches[batch].items));
                batches[batch].push(item.as_ref());
            }
            let replies = shard::send(&mut self.catalog.servers, verb, &batches, confirm)?;
            answers.extend(places.into_iter().map(|(batch, place)| replies[batch][place]));
        }
        Ok(answers)
    }
}
