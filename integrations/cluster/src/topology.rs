//! Which primary serves which slots, as one node reports it.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use redis::{Connection, RedisError, RedisResult, Value, cmd, from_redis_value_ref};
use skipstone_shard::{SLOT_COUNT, slot};

/// A host and a port.
pub(crate) type Node = (String, u16);

pub(crate) struct Topology {
    /// In order of slot. A single server is taken to own them all.
    ranges: Vec<SlotRange>,
    is_cluster: bool,
}

struct SlotRange {
    slots: RangeInclusive<u16>,
    /// The primary, and then its replicas.
    nodes: Vec<Node>,
}

impl Topology {
    /// Asks `node`, over `connection`.
    pub fn read(connection: &mut Connection, node: &Node) -> RedisResult<Self> {
        // Unlike `INFO`, this is open to every user.
        let greeting: HashMap<String, Value> = cmd("HELLO").arg(2).query(connection)?;
        let mode = greeting.get("mode").map(from_redis_value_ref::<String>).transpose()?;
        if mode.as_deref() != Some("cluster") {
            let all = SlotRange { slots: 0..=(SLOT_COUNT - 1) as u16, nodes: vec![node.clone()] };
            return Ok(Self { ranges: vec![all], is_cluster: false });
        }
        let mut ranges = Vec::new();
        for row in cmd("CLUSTER").arg("SLOTS").query::<Vec<Vec<Value>>>(connection)? {
            let [first, last, nodes @ ..] = &row[..] else { continue };
            let nodes = nodes.iter().map_while(|fields| parse_node(fields, &node.0)).collect();
            let slots = from_redis_value_ref(first)?..=from_redis_value_ref(last)?;
            ranges.push(SlotRange { slots, nodes });
        }
        ranges.retain(|range| !range.nodes.is_empty());
        ranges.sort_by_key(|range| *range.slots.start());
        Ok(Self { ranges, is_cluster: true })
    }

    /// The primary for `key`, if its slot has one.
    pub fn primary_of(&self, key: &str) -> Option<&Node> {
        let slot = slot(key);
        let range = self.ranges.get(self.ranges.partition_point(|it| *it.slots.end() < slot))?;
        range.slots.contains(&slot).then(|| &range.nodes[0])
    }

    pub fn primaries(&self) -> BTreeSet<Node> {
        self.ranges.iter().map(|range| range.nodes[0].clone()).collect()
    }

    /// How many replicas the cluster lists for a primary. It lists none that it knows to be down,
    /// and says nothing of a single server or of a primary with no slots.
    pub fn listed_replicas(&self, primary: &Node) -> Option<usize> {
        let range = self.ranges.iter().find(|range| range.nodes[0] == *primary)?;
        self.is_cluster.then(|| range.nodes.len() - 1)
    }

    /// Primaries and replicas, some more than once.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.ranges.iter().flat_map(|range| &range.nodes)
    }
}

/// A node's word that another has a key.
pub(crate) struct Redirection {
    pub node: Node,
    /// Whether it is an `ASK`: the key has moved, but its slot has not yet.
    pub is_ask: bool,
}

impl Redirection {
    /// The redirection in an error from `asked`, if it is one.
    pub fn of(error: &RedisError, asked: &Node) -> Option<Self> {
        let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
        let host = if host.is_empty() { &asked.0 } else { host.trim_matches(['[', ']']) };
        let node = (host.to_owned(), port.parse().ok()?);
        Some(Self { node, is_ask: error.code() == Some("ASK") })
    }
}

/// A node with no host is on the one that was asked.
fn parse_node(fields: &Value, asked_host: &str) -> Option<Node> {
    let [host, port, ..] = fields.as_sequence()? else { return None };
    let host = from_redis_value_ref::<Option<String>>(host).ok()?.filter(|host| !host.is_empty());
    Some((host.unwrap_or_else(|| asked_host.to_owned()), from_redis_value_ref(port).ok()?))
}

/// `host:port`.
pub(crate) fn name_of((host, port): &Node) -> String {
    format!("{host}:{port}")
}
