//! Which primary serves which slots, as one node reports it.

use std::ops::RangeInclusive;

use redis::{Connection, RedisResult, Value, cmd, from_redis_value_ref};
use skipstone_shard::{SLOT_COUNT, slot};

/// A host and a port.
pub(crate) type Node = (String, u16);

pub(crate) struct Topology {
    /// In order of slot. A single server is taken to own them all.
    ranges: Vec<SlotRange>,
}

struct SlotRange {
    slots: RangeInclusive<u16>,
    /// The primary, and then its replicas.
    nodes: Vec<Node>,
}

impl Topology {
    /// Asks `node`, over `connection`.
    pub fn read(connection: &mut Connection, node: &Node) -> RedisResult<Self> {
        let info: String = cmd("INFO").arg("cluster").query(connection)?;
        if !info.contains("cluster_enabled:1") {
            let all = SlotRange { slots: 0..=(SLOT_COUNT - 1) as u16, nodes: vec![node.clone()] };
            return Ok(Self { ranges: vec![all] });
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
        Ok(Self { ranges })
    }

    /// The primary for `key`, if its slot has one.
    pub fn primary_of(&self, key: &str) -> Option<&Node> {
        let slot = slot(key);
        let range = self.ranges.get(self.ranges.partition_point(|it| *it.slots.end() < slot))?;
        range.slots.contains(&slot).then(|| &range.nodes[0])
    }

    /// Each primary, with its number of replicas.
    pub fn primaries(&self) -> Vec<(Node, usize)> {
        let mut primaries: Vec<_> = self
            .ranges
            .iter()
            .map(|range| (range.nodes[0].clone(), range.nodes.len() - 1))
            .collect();
        primaries.sort();
        primaries.dedup();
        primaries
    }

    /// Primaries and replicas, some more than once.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.ranges.iter().flat_map(|range| &range.nodes)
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
