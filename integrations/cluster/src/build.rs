//! Building a filter as a new generation, beside the one that readers are using.
//!
//! Items wait in a local spool until all have come, so bad input never touches the cluster, and
//! every shard is sized from its exact count.

use redis::{Cmd, FromRedisValue, Value, cmd};
use skipstone_filter::{Filter, Kind, Target, hash};
use skipstone_sharded::{Keep, Report, Spec, Spool};

use crate::catalog::Catalog;
use crate::exchange::Request;
use crate::growth::{Figures, Growth};
use crate::layout::{Keys, Layout, Shard, random_word};
use crate::lease::Lease;
use crate::replicas::Confirm;
use crate::servers::Servers;
use crate::shard::{self, Batch, Verb};
use crate::topology::name_of;
use crate::{Address, Error, info};

/// Enough that a few more nodes can each take a fair share, and few enough for batches to stay large.
const SHARDS_PER_PRIMARY: usize = 8;
const BATCH_ITEMS: usize = 8192;
const BATCH_BYTES: usize = 1 << 20;
const BLOOM_COMMANDS: &[&str] = &["BF.RESERVE", "BF.INSERT", "BF.MEXISTS", "BF.CARD", "BF.INFO"];
const RIBBON_COMMANDS: &[&str] = &["BF.LOADCHUNK", "BF.MEXISTS", "BF.CARD", "BF.INFO"];

/// Builds a filter, or replaces the one of that name. Dropped without a commit, it changes nothing.
///
/// While it lives, [`insert_many`](crate::ClusterFilter::insert_many) on that filter waits for it.
pub struct ClusterBuilder {
    catalog: Catalog,
    generation: String,
    spec: Spec,
    keys: Keys,
    spool: Spool,
    _lease: Lease,
}

impl ClusterBuilder {
    /// Connects, and checks that the name is free or is a filter's, and that the servers have the
    /// commands.
    ///
    /// A Bloom filter needs only the standard `BF.*` commands. A Ribbon needs Skipstone's module.
    pub fn new(address: &Address, spec: Spec) -> Result<Self, Error> {
        spec.validate()?;
        let mut catalog = Catalog::connect(address)?;
        catalog.verify()?;
        let (keep, commands) = match spec.kind {
            Kind::Bloom => (Keep::Items, BLOOM_COMMANDS),
            _ => (Keep::Hashes, RIBBON_COMMANDS),
        };
        if let Some((node, command)) = catalog.servers.find_missing(commands) {
            return Err(Error::MissingCommand { node: name_of(&node), command, kind: spec.kind });
        }
        let folder = spec.scratch_dir.clone().unwrap_or_else(std::env::temp_dir);
        let (spool, generation) = (Spool::new(spec.route, keep, folder)?, random_word());
        let _lease = catalog.take_lease(address, &generation)?;
        Ok(Self { catalog, generation, spec, keys: Keys::Text, spool, _lease })
    }

    /// Tells other clients how the items are written. The default is text.
    #[must_use]
    pub fn with_keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    /// Adds an item. Items may repeat and come in any order.
    pub fn push(&mut self, item: impl AsRef<[u8]>) -> Result<(), Error> {
        Ok(self.spool.push(item.as_ref())?)
    }

    /// Writes the shards, switches readers to them at one instant, and deletes older generations.
    /// `progress` is told how many of how many shards are done.
    ///
    /// The filter then holds just the items pushed here: what was added to the old one is gone.
    /// The replicas have all of it. After [`Error::Unreplicated`] the switch has been made, but a
    /// failover could undo it, so the old generation is kept.
    pub fn commit(mut self, progress: impl FnMut(usize, usize)) -> Result<Report, Error> {
        self.catalog.servers.refresh();
        let least = SHARDS_PER_PRIMARY * self.catalog.servers.topology().primaries().len();
        let shards = self.spec.shard_count(self.spool.items(), least)?;
        let generation = self.generation.clone();
        let mut layout = Layout::new(&self.catalog.name, generation, &self.spec, self.keys, shards);
        self.catalog.begin(&layout)?;
        match self.write_and_publish(&mut layout, progress) {
            Ok(report) => {
                self.catalog.collect_garbage().map_err(|error| Error::Untidy(error.into()))?;
                Ok(report)
            }
            Err(error @ Error::Unreplicated { .. }) => Err(error),
            Err(error) => {
                let was_superseded = matches!(self.catalog.is_building(&layout), Ok(false));
                // If this fails too, the next build or drop deletes what is left.
                let _cleaned = self.catalog.abandon(&layout);
                Err(if was_superseded { self.superseded() } else { error })
            }
        }
    }

    fn write_and_publish(
        &mut self,
        layout: &mut Layout,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Report, Error> {
        self.catalog.check_lease(&layout.generation)?;
        // Abandoned builds go first, so that the cluster never holds more than two generations.
        self.catalog.collect_garbage()?;
        let shards = layout.shards.len();
        for index in 0..shards {
            progress(index, shards);
            if !self.catalog.is_building(layout)? {
                return Err(self.superseded());
            }
            match self.spec.kind {
                Kind::Bloom => self.write_bloom(&mut layout.shards[index], index, shards)?,
                _ => self.write_ribbon(&mut layout.shards[index], index, shards)?,
            }
        }
        // A failover or an eviction may have undone some of the writes.
        let report = info::report(&mut self.catalog.servers, layout, Confirm::Replicas);
        if let Some(fault) = report.shards.iter().find_map(|shard| shard.fault.clone()) {
            return Err(Error::Incomplete(fault));
        }
        if self.catalog.publish(layout)? { Ok(report) } else { Err(self.superseded()) }
    }

    fn write_bloom(&mut self, shard: &mut Shard, index: usize, shards: usize) -> Result<(), Error> {
        let items = self.spool.distinct_hashes(index, shards)?.len();
        shard.capacity = self.spec.shard_capacity(items, shards);
        let servers = &mut self.catalog.servers;
        let planted = reserve(servers, shard, self.spec.rate)?;

        let mut new_items = planted.iter().filter(|&&is_new| is_new).count() as u64;
        let mut batch = Batch::new(Verb::Add, shard);
        let mut flush = |batch: Batch| {
            let answers = shard::send(servers, Verb::Add, &[batch], Confirm::Primary)?;
            new_items += answers.iter().flatten().filter(|&&is_new| is_new).count() as u64;
            Ok::<_, Error>(())
        };
        self.spool.visit(index, shards, |item| {
            if batch.items == BATCH_ITEMS || batch.bytes >= BATCH_BYTES {
                flush(std::mem::replace(&mut batch, Batch::new(Verb::Add, shard)))?;
            }
            batch.push(item);
            Ok::<_, Error>(())
        })?;
        if batch.items > 0 {
            flush(batch)?;
        }
        shard.items = new_items;
        Ok(())
    }

    fn write_ribbon(
        &mut self,
        shard: &mut Shard,
        index: usize,
        shards: usize,
    ) -> Result<(), Error> {
        let mut hashes = self.spool.hashes(index, shards)?;
        hashes.extend(shard.sentinels.iter().map(|sentinel| hash(sentinel.as_bytes())));
        let ribbon = Filter::build(self.spec.kind, hashes, Target::Rate(self.spec.rate))?;
        (shard.capacity, shard.items) = (shard.without_sentinels(ribbon.keys()), ribbon.keys());
        let (key, bytes) = (&shard.key, ribbon.to_bytes());
        create(&mut self.catalog.servers, key, &[cmd("BF.LOADCHUNK").arg((key, 1, &bytes[..]))])
    }

    fn superseded(&self) -> Error {
        Error::Superseded(self.catalog.name.clone())
    }
}

/// Makes a Bloom shard that stays within `rate` however it grows, and adds its sentinels. Says of
/// each whether it was new.
fn reserve(servers: &mut Servers, shard: &Shard, rate: f64) -> Result<Vec<bool>, Error> {
    let Shard { key, sentinels, .. } = shard;
    let room = shard.capacity + sentinels.len() as u64;
    let mut reserve_at = |rate: f64| {
        let (_, _, figures, planted): (Value, Value, Figures, Vec<bool>) = create(
            servers,
            key,
            &[
                cmd("BF.RESERVE").arg((key, rate, room)),
                cmd("BF.INFO").arg(key),
                cmd("BF.INSERT").arg((key, "NOCREATE", "ITEMS")).arg(sentinels),
            ],
        )?;
        Ok::<_, Error>((Growth::of(&figures, rate).highest_rate(), planted))
    };
    // Only a filter that exists shows how its server will make it grow.
    let (highest_rate, planted) = reserve_at(rate)?;
    if highest_rate <= rate {
        return Ok(planted);
    }
    reserve_at(rate * rate / highest_rate).map(|(_, planted)| planted)
}

/// Makes a shard's key with `commands`. Deleting it first makes the request safe to repeat.
fn create<T: FromRedisValue>(
    servers: &mut Servers,
    key: &str,
    commands: &[&Cmd],
) -> Result<T, Error> {
    servers.run_one(
        Request::new(key, &[&[&*cmd("UNLINK").arg(key)], commands].concat()),
        Confirm::Primary,
    )
}
