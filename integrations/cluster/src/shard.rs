//! Asking and adding to shards, in a way that shows when one has been lost.
//!
//! `BF.MEXISTS` calls everything absent from a key that is missing, or that holds something else,
//! and `BF.MADD` would quietly make a new filter there. So each request also asks whether the key
//! exists, how many items it has and whether its sentinels are among them, and a write never creates
//! a key. A check asks for the sentinels in the same command as the items, so both answers come
//! from one filter.

use redis::{Cmd, cmd};

use crate::Error;
use crate::exchange::Request;
use crate::layout::Shard;
use crate::replicas::Confirm;
use crate::servers::Servers;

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
            Verb::Check => command.arg("BF.MEXISTS").arg(&shard.key).arg(&shard.sentinels),
            Verb::Add => command.arg("BF.INSERT").arg(&shard.key).arg("NOCREATE").arg("ITEMS"),
        };
        Self { shard, command, items: 0, bytes: 0 }
    }

    pub fn push(&mut self, item: &[u8]) {
        self.command.arg(item);
        self.items += 1;
        self.bytes += item.len();
    }

    fn request(&self, verb: Verb) -> Request<'a> {
        let key = &self.shard.key;
        let (mut exists, mut card) = (cmd("EXISTS"), cmd("BF.CARD"));
        let (exists, card) = (&*exists.arg(key), &*card.arg(key));
        match verb {
            Verb::Check => Request::new(key, &[exists, card, &self.command]),
            // To add the sentinels would make an impostor pass for the shard.
            Verb::Add => {
                Request::new(key, &[exists, card, &self.shard.sentinel_query(), &self.command])
            }
        }
    }

    /// The reply's answers are the sentinels', and then the items'.
    fn verify(&self, reply: Result<(bool, u64, Vec<bool>), Error>) -> Result<Vec<bool>, Error> {
        let (exists, items, mut answers) = reply.map_err(|error| self.shard.explain(error))?;
        let sentinels = self.shard.sentinels.len().min(answers.len());
        self.shard.check(exists.then_some(items), &answers[..sentinels])?;
        answers.drain(..sentinels);
        if answers.len() != self.items {
            return Err(self.shard.lost("answered for the wrong number of items"));
        }
        Ok(answers)
    }
}

/// Sends batches, none of them empty, and returns each one's answers.
pub(crate) fn send(
    servers: &mut Servers,
    verb: Verb,
    batches: &[Batch],
    confirm: Confirm,
) -> Result<Vec<Vec<bool>>, Error> {
    let requests: Vec<_> = batches.iter().map(|batch| batch.request(verb)).collect();
    let join = |(exists, items, sentinels, added): (bool, u64, Vec<bool>, Vec<bool>)| {
        (exists, items, [sentinels, added].concat())
    };
    let replies = match verb {
        Verb::Check => servers.run(&requests, confirm),
        Verb::Add => {
            servers.run(&requests, confirm).into_iter().map(|reply| reply.map(join)).collect()
        }
    };
    batches.iter().zip(replies).map(|(batch, reply)| batch.verify(reply)).collect()
}

impl Shard {
    /// Asks for the sentinels.
    pub fn sentinel_query(&self) -> Cmd {
        let mut command = cmd("BF.MEXISTS");
        command.arg(&self.key).arg(&self.sentinels);
        command
    }

    /// The user's share of a count of items.
    pub fn without_sentinels(&self, items: u64) -> u64 {
        items.saturating_sub(self.sentinels.len() as u64)
    }

    /// Fails unless the shard exists, with its sentinels and no fewer items than it was built with.
    pub fn check(&self, items: Option<u64>, sentinels: &[bool]) -> Result<(), Error> {
        match items {
            None => Err(self.lost("is missing")),
            Some(_) if sentinels.contains(&false) => Err(self.lost("has been overwritten")),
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
