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
//! can never become either, and anyone may delete it. Of rival builds the later one wins, so no
//! clock is needed to tell that a build was abandoned.

use std::collections::HashMap;

use redis::{Cmd, FromRedisValue, cmd};

use crate::layout::Layout;
use crate::servers::{Request, Servers};
use crate::{Address, Error};

const CURRENT: &str = "current";
const BUILDING: &str = "building";

/// Makes a build current, with its final layout, unless another has begun. Repeating it is harmless.
const PUBLISH: &str = "
    if redis.call('HGET', KEYS[1], 'building') == ARGV[1] then
        redis.call('HSET', KEYS[1], 'current', ARGV[1], ARGV[1], ARGV[2])
        redis.call('HDEL', KEYS[1], 'building')
    end
    return redis.call('HGET', KEYS[1], 'current') == ARGV[1]";

/// Ends a build that failed, and lists it again in case a rival deleted it while it was still writing.
const ABANDON: &str = "
    if redis.call('HGET', KEYS[1], 'building') == ARGV[1] then
        redis.call('HDEL', KEYS[1], 'building')
    end
    return redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2])";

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
}

impl Catalog {
    pub fn connect(address: &Address) -> Result<Self, Error> {
        let name = address.name().to_owned();
        Ok(Self { servers: Servers::connect(address)?, key: format!("{name}:layout"), name })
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
        self.points_to(CURRENT, layout)
    }

    pub fn is_building(&mut self, layout: &Layout) -> Result<bool, Error> {
        self.points_to(BUILDING, layout)
    }

    /// Lists a new build, in place of any other.
    pub fn begin(&mut self, layout: &Layout) -> Result<(), Error> {
        self.verify()?;
        let Layout { generation, .. } = layout;
        self.run(self.command("HSET").arg((BUILDING, generation, generation, layout.to_json())))
    }

    /// Switches readers to a build. False if a later build, or a drop, came first.
    pub fn publish(&mut self, layout: &Layout) -> Result<bool, Error> {
        self.script(PUBLISH, layout, &[])
    }

    /// Stores a layout whose metadata was `old`. False if another change, or a build, came first.
    pub fn relabel(&mut self, layout: &Layout, old: &[u8]) -> Result<bool, Error> {
        self.script(RELABEL, layout, &[const_hex::encode(old)])
    }

    /// Gives up a build, and deletes its shards unless it did become current.
    pub fn abandon(&mut self, layout: &Layout) -> Result<(), Error> {
        self.script(ABANDON, layout, &[])?;
        self.collect_garbage().map(drop)
    }

    /// Deletes every generation, and says whether there was any.
    pub fn clear(&mut self) -> Result<bool, Error> {
        self.verify()?;
        self.run::<()>(self.command("HDEL").arg((CURRENT, BUILDING)))?;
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
            self.servers.run(&unlinks).into_iter().collect::<Result<(), _>>()?;
            self.servers.wait_for_replicas();
            self.run::<()>(self.command("HDEL").arg(&layout.generation))?;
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
        self.run(&self.command("HGETALL"))
    }

    fn points_to(&mut self, pointer: &str, layout: &Layout) -> Result<bool, Error> {
        let generation: Option<String> = self.run(self.command("HGET").arg(pointer))?;
        Ok(generation.as_ref() == Some(&layout.generation))
    }

    fn parse(&self, json: &str) -> Result<Layout, Error> {
        Layout::parse(&self.name, json)
            .map_err(|fault| Error::Layout { key: self.key.clone(), fault })
    }

    fn script(&mut self, script: &str, layout: &Layout, more: &[String]) -> Result<bool, Error> {
        let mut eval = cmd("EVAL");
        eval.arg((script, 1, &self.key, &layout.generation, layout.to_json())).arg(more);
        self.run(&eval)
    }

    fn command(&self, name: &str) -> Cmd {
        let mut command = cmd(name);
        command.arg(&self.key);
        command
    }

    fn run<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Error> {
        self.servers.run_one(Request::new(&self.key, &[command])).map(|(reply,)| reply)
    }
}
