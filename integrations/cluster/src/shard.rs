//! Asking and adding to shards, in a way that shows when one has been lost.
//!
//! `BF.MEXISTS` calls everything absent from a key that is missing, or that holds something else,
//! and `BF.MADD` would quietly make a new filter there. So each request is a transaction that also
//! asks whether the key exists and how many items it has, and a write never creates a key.

use redis::{Cmd, cmd};

use crate::Error;
use crate::layout::Shard;
use crate::servers::{Request, Servers};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    /// Answers "maybe there".
    Check,
    /// Answers "certainly new".
    Add,
}

/// Some items on their way to one shard.
pub(crate) struct Batch<'a> {
    shard: &'a Shard,
    command: Cmd,
    pub items: usize,
    pub bytes: usize,
}

impl<'a> Batch<'a> {
    pub fn new(verb: Verb, shard: &'a Shard) -> Self {
        let mut command = Cmd::new();
        match verb {
            Verb::Check => command.arg("BF.MEXISTS").arg(&shard.key),
            Verb::Add => command.arg("BF.INSERT").arg(&shard.key).arg("NOCREATE").arg("ITEMS"),
        };
        Self { shard, command, items: 0, bytes: 0 }
    }

    pub fn push(&mut self, item: &[u8]) {
        self.command.arg(item);
        self.items += 1;
        self.bytes += item.len();
    }

    fn request(&self) -> Request<'a> {
        let key = &self.shard.key;
        Request::new(key, &[cmd("EXISTS").arg(key), cmd("BF.CARD").arg(key), &self.command])
    }

    fn vouch(&self, reply: Result<(bool, u64, Vec<bool>), Error>) -> Result<Vec<bool>, Error> {
        let (exists, items, answers) = reply.map_err(|error| self.shard.explain(error))?;
        self.shard.check(exists.then_some(items))?;
        if answers.len() != self.items {
            return Err(self.shard.lost("answered for the wrong number of items"));
        }
        Ok(answers)
    }
}

/// Sends batches, none of them empty, and returns each one's answers.
pub(crate) fn send(servers: &mut Servers, batches: &[Batch]) -> Result<Vec<Vec<bool>>, Error> {
    let requests: Vec<_> = batches.iter().map(Batch::request).collect();
    batches.iter().zip(servers.run(&requests)).map(|(batch, reply)| batch.vouch(reply)).collect()
}

impl Shard {
    /// Fails unless the shard exists, with no fewer items than it is known to have had.
    pub fn check(&self, items: Option<u64>) -> Result<(), Error> {
        match items {
            None => Err(self.lost("is missing")),
            Some(items) if items < self.items => {
                Err(self.lost(&format!("has lost items: it has {items} of {}", self.items)))
            }
            Some(_) => Ok(()),
        }
    }

    /// Tells the errors that mean that the shard has gone from the others.
    pub fn explain(&self, error: Error) -> Error {
        let Error::Refused { source, .. } = &error else { return error };
        match (source.code(), source.detail()) {
            (Some("WRONGTYPE"), _) => self.lost("has been overwritten"),
            (_, Some("not found")) => self.lost("is missing"),
            _ => error,
        }
    }

    fn lost(&self, fault: &str) -> Error {
        Error::ShardLost { key: self.key.clone(), fault: fault.to_owned() }
    }
}
