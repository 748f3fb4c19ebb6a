//! The commands that count a primary's replicas, and wait until they have a write.
//!
//! `WAIT` covers only what its own connection has sent on to replicas. A repeated write may change
//! nothing and so send nothing, though the replicas still lack the first. Each write is therefore
//! followed by a [`touch`], which is always sent on, and replicas apply everything in order.

use std::time::Duration;

use redis::{Cmd, Connection, RedisError, RedisResult, Value, cmd};

/// Sets a key's expiry to what it already is.
const TOUCH: &str = "
    local left = redis.call('PTTL', KEYS[1])
    if left > 0 then
        redis.call('PEXPIRE', KEYS[1], left)
    elseif left == -1 then
        redis.call('PEXPIRE', KEYS[1], '1000000000000')
        redis.call('PERSIST', KEYS[1])
    end";

/// How long a count by `WAIT` takes, since it asks for more replicas than any server has.
const COUNTING_TIME: Duration = Duration::from_millis(100);
const MORE_THAN_ANY: usize = 1 << 20;

/// Who must have a request's writes before it succeeds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Confirm {
    Primary,
    /// The replicas get a few seconds. This is for deleting, which a slow replica must not prevent.
    ReplicasIfSoon,
    /// The replicas too, so that no failover loses them.
    Replicas,
}

/// A write to `key` that leaves it as it was.
pub(crate) fn touch(key: &str) -> Cmd {
    let mut command = cmd("EVAL");
    command.arg((TOUCH, 1, key));
    command
}

/// Replies with the number of replicas that have caught up with this connection.
pub(crate) fn wait(replicas: usize, longest: Duration) -> Cmd {
    let mut command = cmd("WAIT");
    command.arg((replicas, longest.as_millis() as u64));
    command
}

/// Whether `WAIT` failed because the node is no longer a primary.
pub(crate) fn is_demoted(error: &RedisError) -> bool {
    error.code() == Some("UNBLOCKED")
        || error.detail().is_some_and(|detail| detail.starts_with("WAIT cannot be used"))
}

/// How many replicas a primary has. `listed` is the cluster's count, if it has one, which leaves out
/// a new replica for a while but keeps one that has only just lost its link.
///
/// The connection must not have written, or replicas that are behind it may be missed.
pub(crate) fn count(connection: &mut Connection, listed: Option<usize>) -> RedisResult<usize> {
    let linked = match cmd("ROLE").query::<Vec<Value>>(connection) {
        Ok(role) => role.get(2).and_then(Value::as_sequence).map_or(0, <[Value]>::len),
        Err(error) if error.code().is_none() => return Err(error),
        // `ROLE` is in `@dangerous`, which many users lack.
        Err(_) if listed.is_some() => 0,
        Err(_) => wait(MORE_THAN_ANY, COUNTING_TIME).query(connection)?,
    };
    Ok(linked.max(listed.unwrap_or(0)))
}
