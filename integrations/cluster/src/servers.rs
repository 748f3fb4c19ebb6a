//! Gets requests to the nodes that own their keys, through resharding and failover.
//!
//! The `redis` crate's cluster client follows redirections, but runs one transaction at a time. So
//! a batch first goes straight to the primaries, all written before any is read, and whatever a
//! node redirects goes through the cluster client. Other passing faults are tried again on a fresh
//! view of the cluster. A request may therefore run twice, and each must be safe to repeat.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::time::{Duration, Instant};

use redis::cluster::{ClusterClient, ClusterConnection};
use redis::{
    Client, Cmd, Connection, ConnectionLike, ErrorKind, FromRedisValue, RedisError, RedisResult,
    RetryMethod, Value, cmd, from_redis_value,
};

use crate::topology::{Node, Topology, name_of};
use crate::{Address, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
const REPLICA_WAIT_MS: u64 = 5000;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const MOST_REDIRECTIONS: u32 = 4;

/// A transaction on one key. Its reply is an array with an element for each command.
pub(crate) struct Request<'a> {
    key: &'a str,
    packed: Vec<u8>,
    commands: usize,
}

impl<'a> Request<'a> {
    /// The first command must have `key` where the cluster client looks for it.
    pub fn new(key: &'a str, commands: &[&Cmd]) -> Self {
        let mut packed = b"*1\r\n$5\r\nMULTI\r\n".to_vec();
        commands.iter().for_each(|command| command.write_packed_command(&mut packed));
        packed.extend_from_slice(b"*1\r\n$4\r\nEXEC\r\n");
        Self { key, packed, commands: commands.len() }
    }

    /// Reads `OK`, a `QUEUED` for each command, and the result. The outer error is the connection's.
    fn read_reply(&self, connection: &mut Connection) -> RedisResult<RedisResult<Value>> {
        let mut reply = Ok(Value::Nil);
        for _ in 0..self.commands + 2 {
            let next = connection.recv_response()?;
            reply = reply.and_then(|_| next.extract_error());
        }
        Ok(reply)
    }
}

/// Connections to a cluster, or to a single server.
pub(crate) struct Servers {
    address: Address,
    topology: Topology,
    /// Every node heard of. Any of them can tell us of the others.
    known: BTreeSet<Node>,
    connections: HashMap<Node, Connection>,
    cluster_client: Option<ClusterConnection>,
}

impl Servers {
    /// Fails at once if the named node does not answer, since the name may be mistyped.
    pub fn connect(address: &Address) -> Result<Self, Error> {
        let seed = address.seed();
        let greeted = open(address, &seed)
            .and_then(|mut connection| Ok((Topology::read(&mut connection, &seed)?, connection)));
        let (topology, connection) = greeted.map_err(|error| failure(&name_of(&seed), error))?;
        Ok(Self {
            address: address.clone(),
            known: topology.nodes().chain([&seed]).cloned().collect(),
            topology,
            connections: [(seed, connection)].into(),
            cluster_client: None,
        })
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Runs one request.
    pub fn run_one<T: FromRedisValue>(&mut self, request: Request) -> Result<T, Error> {
        self.run(&[request]).remove(0)
    }

    /// Runs all the requests, and gives their outcomes in order.
    pub fn run<T: FromRedisValue>(&mut self, requests: &[Request]) -> Vec<Result<T, Error>> {
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        let mut replies: Vec<RedisResult<Value>> = vec![Ok(Value::Nil); requests.len()];
        let mut pending: Vec<_> = (0..requests.len()).collect();
        loop {
            self.pipeline(requests, &pending, &mut replies);
            pending.retain(|&index| replies[index].as_ref().is_err_and(may_pass));
            if pending.is_empty() {
                break;
            }
            self.refresh();
            for &index in &pending {
                if replies[index].as_ref().is_err_and(|error| error.redirect_node().is_some()) {
                    replies[index] = self.follow_redirections(&requests[index]);
                }
            }
            pending.retain(|&index| replies[index].as_ref().is_err_and(may_pass));
            if pending.is_empty() || start.elapsed() + pause > self.address.patience() {
                break;
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        let outcome = |(request, reply): (&Request, RedisResult<Value>)| {
            let value = reply.map_err(|error| failure(request.key, error))?;
            from_redis_value(value).map_err(|error| Error::refused(request.key, error))
        };
        requests.iter().zip(replies).map(outcome).collect()
    }

    /// Sends each pending request once, to its primary.
    fn pipeline(
        &mut self,
        requests: &[Request],
        pending: &[usize],
        replies: &mut [RedisResult<Value>],
    ) {
        let mut by_node: BTreeMap<&Node, Vec<usize>> = BTreeMap::new();
        for &index in pending {
            match self.topology.primary_of(requests[index].key) {
                Some(node) => by_node.entry(node).or_default().push(index),
                None => replies[index] = Err(io::Error::other("no node serves its slot").into()),
            }
        }
        let mut written = Vec::new();
        for (node, indexes) in by_node {
            let packed: Vec<_> = indexes.iter().map(|&index| &requests[index].packed[..]).collect();
            let connection =
                self.connections.remove(node).map_or_else(|| open(&self.address, node), Ok);
            let sent = connection.and_then(|mut connection| {
                connection.send_packed_command(&packed.concat()).map(|()| connection)
            });
            written.push((node, indexes, sent));
        }
        for (node, indexes, mut connection) in written {
            for index in indexes {
                let live = connection.as_mut().map_err(|error| error.clone());
                replies[index] = live
                    .and_then(|live| requests[index].read_reply(live))
                    .unwrap_or_else(|error| {
                        // Late replies would be taken for those of other requests.
                        connection = Err(error.clone());
                        Err(error)
                    });
            }
            self.connections.extend(connection.map(|connection| (node.clone(), connection)));
        }
    }

    fn follow_redirections(&mut self, request: &Request) -> RedisResult<Value> {
        let mut client = match self.cluster_client.take() {
            Some(client) => client,
            None => {
                let nodes = self.topology.nodes().map(|node| self.address.for_node(node.clone()));
                let builder = ClusterClient::builder(nodes).retries(MOST_REDIRECTIONS);
                let builder = builder.connection_timeout(CONNECT_TIMEOUT).max_retry_wait(100);
                builder
                    .min_retry_wait(10)
                    .response_timeout(REPLY_TIMEOUT)
                    .build()?
                    .get_connection()?
            }
        };
        let replies = client.req_packed_commands(&request.packed, request.commands + 1, 1);
        // An aborted transaction's first error is the cause. After any, we start with a new client.
        let mut replies = replies.map_err(|error| match error.clone().into_server_errors() {
            Some(causes) => causes.first().map_or(error, |(_, cause)| cause.clone().into()),
            None => error,
        })?;
        self.cluster_client = Some(client);
        Ok(replies.pop().unwrap_or(Value::Nil))
    }

    /// Learns the slots' owners afresh from any node that answers. If none does, the old view stays.
    pub fn refresh(&mut self) {
        let mut nodes: Vec<_> = self.known.iter().cloned().collect();
        // One node's view may lag, so no node is always the one asked. Those in use go first.
        fastrand::shuffle(&mut nodes);
        nodes.sort_by_key(|node| !self.connections.contains_key(node));
        for node in nodes {
            if let Ok(topology) = self.ask(&node, |connection| Topology::read(connection, &node)) {
                self.known.extend(topology.nodes().cloned());
                self.topology = topology;
                return;
            }
        }
    }

    /// Gives replicas a few seconds to catch up with our writes. This narrows what a failover can
    /// lose, but a replica that is down must not stop a build, so failures are ignored.
    pub fn wait_for_replicas(&mut self) {
        for (node, replicas) in self.topology.primaries() {
            let mut wait = cmd("WAIT");
            wait.arg(replicas).arg(REPLICA_WAIT_MS);
            let _caught_up = self.ask(&node, |connection| wait.exec(connection));
        }
    }

    fn ask<T>(
        &mut self,
        node: &Node,
        question: impl FnOnce(&mut Connection) -> RedisResult<T>,
    ) -> RedisResult<T> {
        let mut connection =
            self.connections.remove(node).map_or_else(|| open(&self.address, node), Ok)?;
        let answer = question(&mut connection)?;
        self.connections.insert(node.clone(), connection);
        Ok(answer)
    }
}

fn open(address: &Address, node: &Node) -> RedisResult<Connection> {
    // An application that has chosen its own cryptography keeps it.
    #[cfg(feature = "tls")]
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is quick to build")]
    let _installed = rustls::crypto::ring::default_provider().install_default();
    let client = Client::open(address.for_node(node.clone()))?;
    let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
    connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
    connection.set_write_timeout(Some(REPLY_TIMEOUT))?;
    Ok(connection)
}

/// Whether the fault is of the kind that resharding, a failover or a restart brings, and then ends.
fn may_pass(error: &RedisError) -> bool {
    match error.kind() {
        ErrorKind::AuthenticationFailed => false,
        ErrorKind::Io | ErrorKind::Client => true,
        _ => !matches!(error.retry_method(), RetryMethod::NoRetry),
    }
}

fn failure(what: &str, source: RedisError) -> Error {
    if source.kind() == ErrorKind::AuthenticationFailed {
        // The server's own words are dropped, because one that has no `AUTH` quotes the password.
        let cause = "the server did not accept the user and password";
        return Error::refused(what, (ErrorKind::AuthenticationFailed, cause));
    }
    if may_pass(&source) {
        return Error::Unreachable { what: what.to_owned(), source };
    }
    Error::refused(what, source)
}
