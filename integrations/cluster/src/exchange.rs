//! One round trip to one node: some requests, and then perhaps a wait for its replicas.
//!
//! A request is not a transaction, because Redis 7.0 and 7.2 refuse every transaction at
//! `maxmemory`, even one that only reads or deletes. Other clients' commands may therefore run
//! between its own.

use std::time::Duration;

use redis::{Cmd, Connection, RedisError, RedisResult, Value, cmd, from_redis_value};

use crate::replicas;

/// Commands on one key. The reply is an array with an element for each, or else the first error.
pub(crate) struct Request<'a> {
    pub key: &'a str,
    packed_commands: Vec<Vec<u8>>,
}

impl<'a> Request<'a> {
    pub fn new(key: &'a str, commands: &[&Cmd]) -> Self {
        Self { key, packed_commands: commands.iter().map(|it| it.get_packed_command()).collect() }
    }
}

/// Why one try of a request failed.
#[derive(Clone)]
pub(crate) enum Failure {
    /// The connection failed, or a command did.
    Redis(RedisError),
    /// The commands ran, but some of the node's replicas did not confirm them.
    Unreplicated { node: String, confirmed: usize, replicas: usize },
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        Self::Redis(error)
    }
}

/// One try of a request.
pub(crate) struct Try<'a> {
    pub request: &'a Request<'a>,
    /// Whether it follows an `ASK`, to a node that is still importing the key's slot.
    pub is_asking: bool,
}

/// All that goes to one node at once.
pub(crate) struct Exchange<'a> {
    /// The node's name.
    pub node: String,
    pub tries: Vec<Try<'a>>,
    /// How many replicas to wait for.
    pub replicas: usize,
    /// Whether the tries fail unless all of those confirm.
    pub needs_replicas: bool,
}

impl Exchange<'_> {
    pub fn send(&self, connection: &mut Connection, longest_wait: Duration) -> RedisResult<()> {
        let (mut packed, asking) = (Vec::new(), cmd("ASKING"));
        for Try { request, is_asking } in &self.tries {
            let touch = (self.replicas > 0).then(|| replicas::touch(request.key));
            let touch = touch.map(|touch| touch.get_packed_command());
            for command in request.packed_commands.iter().chain(&touch) {
                if *is_asking {
                    asking.write_packed_command(&mut packed);
                }
                packed.extend_from_slice(command);
            }
        }
        if self.replicas > 0 {
            replicas::wait(self.replicas, longest_wait).write_packed_command(&mut packed);
        }
        connection.send_packed_command(&packed)
    }

    /// Each try's outcome. A connection that fails is replaced by its error.
    pub fn receive(&self, connection: &mut RedisResult<Connection>) -> Vec<Result<Value, Failure>> {
        let replies: Vec<_> =
            self.tries.iter().map(|it| self.receive_one(it, connection)).collect();
        let confirmed = if self.replicas > 0 { self.receive_wait(connection) } else { Ok(()) };
        let confirmed = if self.needs_replicas { confirmed } else { Ok(()) };
        let outcome = |reply: RedisResult<Value>| {
            let value = reply?;
            confirmed.clone().map(|()| value)
        };
        replies.into_iter().map(outcome).collect()
    }

    fn receive_one(
        &self,
        it: &Try,
        connection: &mut RedisResult<Connection>,
    ) -> RedisResult<Value> {
        let commands = it.request.packed_commands.len();
        // Every reply is read, even after an error, or it would be taken for the next request's.
        let replies = Vec::from_iter((0..commands + usize::from(self.replicas > 0)).map(|_| {
            let asked = if it.is_asking { next_reply(connection) } else { Ok(Value::Okay) };
            asked.and(next_reply(connection))
        }));
        let mut values = replies.into_iter().collect::<RedisResult<Vec<_>>>()?;
        values.truncate(commands);
        Ok(Value::Array(values))
    }

    fn receive_wait(&self, connection: &mut RedisResult<Connection>) -> Result<(), Failure> {
        let confirmed = match next_reply(connection) {
            // The node has just become a replica itself.
            Err(error) if replicas::is_demoted(&error) => 0,
            reply => from_redis_value(reply?).map_err(RedisError::from)?,
        };
        if confirmed >= self.replicas {
            return Ok(());
        }
        Err(Failure::Unreplicated { node: self.node.clone(), confirmed, replicas: self.replicas })
    }
}

fn next_reply(connection: &mut RedisResult<Connection>) -> RedisResult<Value> {
    let reply = connection.as_mut().map_err(|error| error.clone())?.recv_response();
    // After a timeout, a late reply would be taken for the next one.
    reply.inspect_err(|error| *connection = Err(error.clone()))?.extract_error()
}
