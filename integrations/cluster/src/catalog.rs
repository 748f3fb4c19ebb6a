//! The generations of one filter, listed in the hash `NAME:layout`.
//!
//! | field | holds |
//! |---|---|
//! | `current` | the generation that readers use |
//! | `building` | the generation of the latest unfinished build |
//! | a generation | its [`Layout`] |
//!
//! A generation is listed before its first shard is written, and until its last is deleted, so a
//! killed process leaves no key that the next cannot find. One that is neither current nor building
//! can never become either, and anyone may delete it. Of rival builds the later one wins, so a
//! build never waits for one that may have been killed.

use std::collections::HashMap;

use redis::{Cmd, FromRedisValue, ToRedisArgs, cmd};

use crate::exchange::Request;
use crate::layout::Layout;
use crate::lease::{Lease, Leases};
use crate::replicas::Confirm;
use crate::servers::Servers;
use crate::{Address, Error};

const CURRENT: &str = "current";
const BUILDING: &str = "building";

// At `maxmemory` a script may add to the server only once it has written. These start with an
// `HDEL`, so that a full server can still be cleaned up.

/// Lists a build, in place of any other.
const BEGIN: &str = "
    redis.call('HDEL', KEYS[1], 'building')
    redis.call('HSET', KEYS[1], 'building', ARGV[1], ARGV[1], ARGV[2])";

/// Makes a build current, with its final layout, unless another has begun. Repeating it is harmless.
const PUBLISH: &str = "
    if redis.call('HGET', KEYS[1], 'building') == ARGV[1] then
        redis.call('HDEL', KEYS[1], 'building')
        redis.call('HSET', KEYS[1], 'current', ARGV[1], ARGV[1], ARGV[2])
    end
    return redis.call('HGET', KEYS[1], 'current') == ARGV[1]";

/// Makes sure that a build never becomes current, if it has not yet.
const CANCEL: &str = "
    if redis.call('HGET', KEYS[1], 'building') == ARGV[1] then
        redis.call('HDEL', KEYS[1], 'building')
    end";

/// Lists a build that failed, in case a rival deleted it while it was still writing.
const RELIST: &str = "
    if redis.call('HGET', KEYS[1], 'current') ~= ARGV[1] then
        redis.call('HDEL', KEYS[1], ARGV[1])
        redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
    end";

/// Replaces the layout of the current generation, if its metadata is the old or already the new.
const RELABEL: &str = "
    if redis.call('HGET', KEYS[1], 'current') ~= ARGV[1] then return false end
    local stored = cjson.decode(redis.call('HGET', KEYS[1], ARGV[1])).metadata
    if stored ~= ARGV[3] and stored ~= cjson.decode(ARGV[2]).metadata then return false end
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
    return true";

/// The servers, and one filter's list on them.
pub(crate) struct Catalog {
    pub servers: Servers,
    pub name: String,
    key: String,
    leases: Leases,
}

impl Catalog {
    pub fn connect(address: &Address) -> Result<Self, Error> {
        let name = address.name().to_owned();
        let key = format!("{name}:layout");
        Ok(Self {
            servers: Servers::connect(address)?,
            leases: Leases::new(&name, &key),
            key,
            name,
        })
    }

    /// The layout that readers should use, if the filter exists.
    pub fn current(&mut self) -> Result<Option<Layout>, Error> {
        let fields = self.fields()?;
        let Some(generation) = fields.get(CURRENT) else { return Ok(None) };
        self.parse(fields.get(generation).map_or("", String::as_str)).map(Some)
    }

    /// Fails unless the hash is missing or wholly ours. One that is somebody else's, or a newer
    /// release's, must be left as it is.
    pub fn verify(&mut self) -> Result<(), Error> {
        let fields = self.fields()?;
        self.layouts(&fields).map(drop)
    }

    pub fn is_current(&mut self, layout: &Layout) -> Result<bool, Error> {
        Ok(self.pointer(CURRENT)?.as_ref() == Some(&layout.generation))
    }

    pub fn is_building(&mut self, layout: &Layout) -> Result<bool, Error> {
        Ok(self.pointer(BUILDING)?.as_ref() == Some(&layout.generation))
    }

    /// Makes adds wait, until the lease is dropped.
    pub fn take_lease(&mut self, address: &Address, generation: &str) -> Result<Lease, Error> {
        self.leases.take(&mut self.servers, address, generation)
    }

    /// Fails if the build's lease has ever run out, since adds may then have gone to the old generation.
    pub fn check_lease(&mut self, generation: &str) -> Result<(), Error> {
        let is_held = self.leases.is_held(&mut self.servers, generation)?;
        if is_held { Ok(()) } else { Err(Error::LeaseLost(self.name.clone())) }
    }

    /// Lists a new build, in place of any other.
    pub fn begin(&mut self, layout: &Layout) -> Result<(), Error> {
        self.verify()?;
        self.script(BEGIN, (&layout.generation, layout.to_json()), Confirm::Primary)
    }

    /// Switches readers to a build. False if a later build, a drop or a cancellation came first.
    pub fn publish(&mut self, layout: &Layout) -> Result<bool, Error> {
        self.script(PUBLISH, (&layout.generation, layout.to_json()), Confirm::Replicas)
    }

    /// Stores a layout whose metadata was `old`. False if another change, or a build, came first.
    pub fn relabel(&mut self, layout: &Layout, old: &[u8]) -> Result<bool, Error> {
        let arguments = (&layout.generation, layout.to_json(), const_hex::encode(old));
        self.script(RELABEL, arguments, Confirm::Replicas)
    }

    /// Makes sure that a build never becomes current, if it has not yet.
    pub fn cancel(&mut self, generation: &str, confirm: Confirm) -> Result<(), Error> {
        self.script(CANCEL, generation, confirm)
    }

    /// Gives up a build, and deletes its shards unless it did become current.
    pub fn abandon(&mut self, layout: &Layout) -> Result<(), Error> {
        self.cancel(&layout.generation, Confirm::Primary)?;
        self.script::<()>(RELIST, (&layout.generation, layout.to_json()), Confirm::Primary)?;
        self.collect_garbage().map(drop)
    }

    /// Returns once no build is under way, having cancelled any whose lease has run out.
    pub fn wait_for_builds(&mut self) -> Result<(), Error> {
        let mut backoff = self.servers.backoff();
        loop {
            // A build takes its lease before it is listed, so in this order none is taken for dead
            // just as it starts.
            let building = self.pointer(BUILDING)?;
            if !self.leases.any_held(&mut self.servers)? {
                let Some(generation) = building else { return Ok(()) };
                self.cancel(&generation, Confirm::Replicas)?;
                return self.collect_garbage().map(drop);
            }
            if !backoff.pause() {
                return Err(Error::Rebuilding(self.name.clone()));
            }
        }
    }

    /// Returns once the replicas have the hash as it is now, so that no failover takes it back.
    pub fn replicate(&mut self) -> Result<(), Error> {
        self.run(&self.command("EXISTS"), Confirm::Replicas)
    }

    /// Deletes every generation, and says whether there was any.
    pub fn clear(&mut self) -> Result<bool, Error> {
        self.verify()?;
        self.run::<()>(self.command("HDEL").arg((CURRENT, BUILDING)), Confirm::ReplicasIfSoon)?;
        Ok(self.collect_garbage()? > 0)
    }

    /// Deletes the generations that are neither current nor building, and counts them.
    pub fn collect_garbage(&mut self) -> Result<usize, Error> {
        let fields = self.fields()?;
        let mut unused = self.layouts(&fields)?;
        unused.retain(|layout| {
            [CURRENT, BUILDING].iter().all(|&it| fields.get(it) != Some(&layout.generation))
        });
        for layout in &unused {
            let keys = layout.shards.iter().map(|shard| &shard.key);
            let unlinks: Vec<_> =
                keys.map(|key| Request::new(key, &[cmd("UNLINK").arg(key)])).collect();
            let outcomes = self.servers.run(&unlinks, Confirm::ReplicasIfSoon);
            outcomes.into_iter().collect::<Result<(), _>>()?;
            self.leases.release(&mut self.servers, &layout.generation)?;
            self.run::<()>(self.command("HDEL").arg(&layout.generation), Confirm::Primary)?;
        }
        Ok(unused.len())
    }

    /// Every generation that is listed, or an error if any field is not as we write it.
    fn layouts(&self, fields: &HashMap<String, String>) -> Result<Vec<Layout>, Error> {
        let is_pointer = |field: &str| [CURRENT, BUILDING].contains(&field);
        let foreign = || Error::Layout {
            key: self.key.clone(),
            fault: "it has fields that are not a filter's".to_owned(),
        };
        let mut layouts = Vec::new();
        for (field, value) in fields {
            if is_pointer(field) {
                if is_pointer(value) || !fields.contains_key(value) {
                    return Err(foreign());
                }
            } else if Layout::is_generation(field) {
                layouts.push(self.parse(value)?);
            } else {
                return Err(foreign());
            }
        }
        Ok(layouts)
    }

    fn fields(&mut self) -> Result<HashMap<String, String>, Error> {
        self.run(&self.command("HGETALL"), Confirm::Primary)
    }

    fn pointer(&mut self, pointer: &str) -> Result<Option<String>, Error> {
        self.run(self.command("HGET").arg(pointer), Confirm::Primary)
    }

    fn parse(&self, json: &str) -> Result<Layout, Error> {
        Layout::parse(&self.name, json)
            .map_err(|fault| Error::Layout { key: self.key.clone(), fault })
    }

    fn script<T: FromRedisValue>(
        &mut self,
        script: &str,
        arguments: impl ToRedisArgs,
        confirm: Confirm,
    ) -> Result<T, Error> {
        self.run(cmd("EVAL").arg((script, 1, &self.key)).arg(arguments), confirm)
    }

    fn command(&self, name: &str) -> Cmd {
        let mut command = cmd(name);
        command.arg(&self.key);
        command
    }

    fn run<T: FromRedisValue>(&mut self, command: &Cmd, confirm: Confirm) -> Result<T, Error> {
        self.servers.run_one(Request::new(&self.key, &[command]), confirm).map(|(reply,)| reply)
    }
}
