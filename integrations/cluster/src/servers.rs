//! Gets requests to the nodes that own their keys, through resharding and failover.
//!
//! A batch goes straight to the primaries, all written before any is read. What a node redirects
//! goes to the node that it names, and other passing faults are tried again on a fresh view of the
//! cluster. A request may therefore run twice, and each must be safe to repeat.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::time::{Duration, Instant};

use redis::{
    Client, Connection, ErrorKind, FromRedisValue, RedisError, RedisResult, RetryMethod, Value,
    from_redis_value, pipe,
};

use crate::exchange::{Exchange, Failure, Request, Try};
use crate::replicas::{self, Confirm};
use crate::topology::{Node, Redirection, Topology, name_of};
use crate::{Address, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// One try waits for replicas as long as the address's patience, within these bounds.
const SHORTEST_REPLICA_WAIT: Duration = Duration::from_secs(1);
const LONGEST_REPLICA_WAIT: Duration = Duration::from_secs(5);
/// A replica that joins is waited for after this long at most.
const TRUST_REPLICA_COUNTS_FOR: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// This many redirections are followed with no pause.
const QUICK_REDIRECTIONS: u32 = 4;

/// Connections to a cluster, or to a single server.
pub(crate) struct Servers {
    address: Address,
    topology: Topology,
    refreshed_at: Instant,
    /// The counts taken since the last refresh.
    replica_counts: HashMap<Node, usize>,
    /// Every node heard of. Any of them can tell us of the others.
    known: BTreeSet<Node>,
    connections: HashMap<Node, Connection>,
}

/// A request, and how its last try ended.
struct Progress<'a> {
    request: &'a Request<'a>,
    outcome: Result<Value, Failure>,
    redirection: Option<Redirection>,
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
            refreshed_at: Instant::now(),
            replica_counts: HashMap::new(),
            connections: [(seed, connection)].into(),
        })
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Runs one request.
    pub fn run_one<T: FromRedisValue>(
        &mut self,
        request: Request,
        confirm: Confirm,
    ) -> Result<T, Error> {
        self.run(&[request], confirm).remove(0)
    }

    /// Runs all the requests, and gives their outcomes in order.
    pub fn run<T: FromRedisValue>(
        &mut self,
        requests: &[Request],
        confirm: Confirm,
    ) -> Vec<Result<T, Error>> {
        if confirm != Confirm::Primary && self.refreshed_at.elapsed() > TRUST_REPLICA_COUNTS_FOR {
            self.refresh();
        }
        let (mut backoff, mut redirections) = (self.backoff(), 0);
        let untried = |request| Progress { request, outcome: Ok(Value::Nil), redirection: None };
        let mut all: Vec<_> = requests.iter().map(untried).collect();
        let mut pending: Vec<_> = all.iter_mut().collect();
        loop {
            self.try_once(&mut pending, confirm);
            pending.retain(|it| match &it.outcome {
                Ok(_) => false,
                Err(Failure::Redis(error)) => may_pass(error),
                Err(Failure::Unreplicated { .. }) => true,
            });
            if pending.is_empty() {
                break;
            }
            if redirections < QUICK_REDIRECTIONS
                && pending.iter().all(|it| it.redirection.is_some())
            {
                redirections += 1;
            } else if !backoff.pause() {
                break;
            }
            self.refresh();
        }
        let finish = |Progress { request, outcome, .. }| match outcome {
            Ok(value) => {
                from_redis_value(value).map_err(|error| Error::refused(request.key, error))
            }
            Err(Failure::Redis(error)) => Err(failure(request.key, error)),
            Err(Failure::Unreplicated { node, confirmed, replicas }) => {
                Err(Error::Unreplicated { node, confirmed, replicas })
            }
        };
        all.into_iter().map(finish).collect()
    }

    /// Sends each request once, to its primary or to where it was redirected.
    fn try_once(&mut self, pending: &mut [&mut Progress], confirm: Confirm) {
        let mut by_node: BTreeMap<Node, Vec<&mut Progress>> = BTreeMap::new();
        for it in pending {
            let redirected = it.redirection.as_ref().map(|redirection| &redirection.node);
            match redirected.or_else(|| self.topology.primary_of(it.request.key)) {
                Some(node) => by_node.entry(node.clone()).or_default().push(it),
                None => {
                    let error = RedisError::from(io::Error::other("no node serves its slot"));
                    it.outcome = Err(error.into());
                }
            }
        }
        let sent =
            Vec::from_iter(by_node.iter().map(|(node, share)| self.send(node, share, confirm)));
        for ((node, share), (exchange, mut connection)) in by_node.into_iter().zip(sent) {
            for (it, outcome) in share.into_iter().zip(exchange.receive(&mut connection)) {
                it.redirection = match &outcome {
                    Err(Failure::Redis(error)) => Redirection::of(error, &node),
                    _ => None,
                };
                it.outcome = outcome;
            }
            self.connections.extend(connection.map(|connection| (node, connection)));
        }
    }

    fn send<'a>(
        &mut self,
        node: &Node,
        share: &[&mut Progress<'a>],
        confirm: Confirm,
    ) -> (Exchange<'a>, RedisResult<Connection>) {
        let tries = share.iter().map(|it| Try {
            request: it.request,
            is_asking: it.redirection.as_ref().is_some_and(|redirection| redirection.is_ask),
        });
        let replicas = match confirm {
            Confirm::Primary => Ok(0),
            Confirm::ReplicasIfSoon => self.count_replicas(node).or(Ok(0)),
            Confirm::Replicas => self.count_replicas(node),
        };
        let exchange = Exchange {
            node: name_of(node),
            tries: tries.collect(),
            replicas: replicas.clone().unwrap_or(0),
            needs_replicas: confirm == Confirm::Replicas,
        };
        let wait = self.address.patience().clamp(SHORTEST_REPLICA_WAIT, LONGEST_REPLICA_WAIT);
        let connection = replicas.and_then(|_| {
            let mut connection = self.take_connection(node)?;
            exchange.send(&mut connection, wait).map(|()| connection)
        });
        (exchange, connection)
    }

    fn count_replicas(&mut self, node: &Node) -> RedisResult<usize> {
        if let Some(&count) = self.replica_counts.get(node) {
            return Ok(count);
        }
        let listed = self.topology.listed_replicas(node);
        let count = match listed {
            Some(_) => self.ask(node, |connection| replicas::count(connection, listed))?,
            None => replicas::count(&mut open(&self.address, node)?, listed)?,
        };
        self.replica_counts.insert(node.clone(), count);
        Ok(count)
    }

    /// Pauses between tries, for as long as the address's patience.
    pub fn backoff(&self) -> Backoff {
        Backoff { start: Instant::now(), patience: self.address.patience(), next: FIRST_PAUSE }
    }

    /// A primary that lacks one of `commands`, and that command. One that is out of reach is passed
    /// over. The commands are sent bare, which any server that has them refuses for their arity.
    pub fn find_missing(&mut self, commands: &[&'static str]) -> Option<(Node, &'static str)> {
        let mut trial = pipe();
        trial.ignore_errors();
        commands.iter().for_each(|name| _ = trial.cmd(name));
        let is_unknown = |reply: Value| {
            let error = reply.extract_error().err();
            error.is_some_and(|it| it.detail().is_some_and(|it| it.starts_with("unknown command")))
        };
        self.topology.primaries().into_iter().find_map(|node| {
            let replies: Vec<Value> = self.ask(&node, |connection| trial.query(connection)).ok()?;
            Some((node, commands[replies.into_iter().position(is_unknown)?]))
        })
    }

    /// Learns the slots' owners afresh from any node that answers. If none does, the old view stays.
    pub fn refresh(&mut self) {
        self.replica_counts.clear();
        self.refreshed_at = Instant::now();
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

    fn ask<T>(
        &mut self,
        node: &Node,
        question: impl FnOnce(&mut Connection) -> RedisResult<T>,
    ) -> RedisResult<T> {
        let mut connection = self.take_connection(node)?;
        let answer = question(&mut connection)?;
        self.connections.insert(node.clone(), connection);
        Ok(answer)
    }

    fn take_connection(&mut self, node: &Node) -> RedisResult<Connection> {
        self.connections.remove(node).map_or_else(|| open(&self.address, node), Ok)
    }
}

/// Pauses that grow longer, until the patience runs out.
pub(crate) struct Backoff {
    start: Instant,
    patience: Duration,
    next: Duration,
}

impl Backoff {
    /// False, with no pause, if it is time to give up.
    pub fn pause(&mut self) -> bool {
        if self.start.elapsed() + self.next > self.patience {
            return false;
        }
        std::thread::sleep(self.next);
        self.next = LONGEST_PAUSE.min(2 * self.next);
        true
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
        ErrorKind::AuthenticationFailed | ErrorKind::Parse => false,
        ErrorKind::Io => true,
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
