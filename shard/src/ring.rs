//! The consistent-hash ring. Node i is partition i.
//!
//! Each node puts `weight * virtual_nodes` points on a circle of 2^32 positions, placed by its name
//! alone. A key belongs to the first point at or after the hash of its tag, so adding or removing
//! a node moves only that node's keys.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::{Error, Quoted, check_count, check_name, ensure};
use crate::slot::hashed_part;
use crate::splits::Splits;

/// The points that a node of weight 1 gets unless another number is given.
pub const DEFAULT_VIRTUAL_NODES: u32 = 256;

/// Bounds a ring's memory at about 3 MiB, whatever its stored form claims.
const MAX_POINTS: u64 = 1 << 18;

/// Filters place keys by XXH3 too. With the same seed, a partition's keys would crowd into the
/// parts of its filters that match its arcs.
const KEY_SEED: u64 = u64::from_le_bytes(*b"ring key");

/// A member of a ring. See [`Routing::ring`](crate::Routing::ring).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub(crate) name: String,
    pub(crate) weight: u32,
}

impl Node {
    /// A node whose share of the keys is in proportion to `weight`.
    pub fn new(name: impl Into<String>, weight: u32) -> Self {
        Self { name: name.into(), weight }
    }

    /// The name, which alone decides where the node's points lie.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The weight. It is 0 for a node made by a split, which has no points of its own.
    pub fn weight(&self) -> u32 {
        self.weight
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Ring {
    pub nodes: Vec<Node>,
    pub virtual_nodes: u32,
    pub splits: Splits,
    /// The last position and the owner of each arc, ascending up to `u32::MAX`. Neighbours have
    /// different owners.
    arcs: Vec<(u32, u16)>,
    /// For each of as many equal sectors as there are arcs, the first arc that reaches into it.
    sectors: Vec<u32>,
}

impl Ring {
    pub fn new(nodes: Vec<Node>, virtual_nodes: u32, splits: Splits) -> Result<Self, Error> {
        check_nodes(&nodes, virtual_nodes, &splits)?;
        let arcs = arcs(&nodes, virtual_nodes);
        let mut sectors = Vec::with_capacity(arcs.len());
        for (arc, &(last, _)) in arcs.iter().enumerate() {
            sectors.resize(sector(last, arcs.len()) + 1, arc as u32);
        }
        Ok(Self { nodes, virtual_nodes, splits, arcs, sectors })
    }

    /// A ring of equal nodes named `node-0`, `node-1` and so on.
    pub fn numbered(partitions: usize, virtual_nodes: u32) -> Result<Self, Error> {
        Self::new(fill(Vec::new(), partitions, 1)?, virtual_nodes, Splits::default())
    }

    #[inline]
    pub fn partition_of(&self, key: &[u8]) -> usize {
        let hash = xxh3_64_with_seed(hashed_part(key), KEY_SEED);
        self.splits.follow(self.owner_at((hash >> 32) as u32), hash)
    }

    #[inline]
    fn owner_at(&self, position: u32) -> usize {
        let mut arc = self.sectors[sector(position, self.arcs.len())] as usize;
        while self.arcs[arc].0 < position {
            arc += 1;
        }
        self.arcs[arc].1.into()
    }

    /// Drops the last nodes, or adds nodes of the mean weight.
    pub fn resized(&self, partitions: usize) -> Result<Self, Error> {
        let weighted = (self.nodes.len() - self.splits.pairs().len()) as u32;
        let total: u32 = self.nodes.iter().map(Node::weight).sum();
        let nodes = fill(self.nodes.clone(), partitions, (total + weighted / 2) / weighted)?;
        let mut splits = Splits::default();
        for &(parent, child) in self.splits.pairs() {
            if usize::from(child) < partitions {
                splits.push(parent.into(), child.into())?;
            }
        }
        Self::new(nodes, self.virtual_nodes, splits)
    }

    pub fn split(&self, partition: usize) -> Result<Self, Error> {
        let mut next = self.clone();
        next.nodes = fill(next.nodes, self.nodes.len() + 1, 0)?;
        next.splits.push(partition, self.nodes.len())?;
        Ok(next)
    }

    /// The partition of `next` with the same share of the same arcs.
    pub fn keeps(&self, next: &Self, partition: usize) -> Option<usize> {
        let share = self.splits.share(partition);
        let root = next.owner_at(self.arcs_of(share.root).next()?.1);
        let heir = next.splits.follow(root, share.bits);
        let same_share = next.splits.share(heir).depth == share.depth;
        (same_share && self.arcs_of(share.root).eq(next.arcs_of(root))).then_some(heir)
    }

    /// The first and last positions of each arc that a node owns.
    fn arcs_of(&self, node: usize) -> impl Iterator<Item = (u32, u32)> {
        let firsts = [0].into_iter().chain(self.arcs.iter().map(|arc| arc.0.wrapping_add(1)));
        let owned = firsts.zip(&self.arcs).filter(move |(_, arc)| usize::from(arc.1) == node);
        owned.map(|(first, arc)| (first, arc.0))
    }
}

#[inline]
fn sector(position: u32, sectors: usize) -> usize {
    ((u64::from(position) * sectors as u64) >> 32) as usize
}

/// Cuts or extends `nodes` to `count`, with the lowest `node-N` names that are free.
fn fill(mut nodes: Vec<Node>, count: usize, weight: u32) -> Result<Vec<Node>, Error> {
    check_count(count)?;
    nodes.truncate(count);
    let taken: BTreeSet<String> = nodes.iter().map(|node| node.name.clone()).collect();
    let names = (nodes.len()..).map(|n| format!("node-{n}")).filter(|name| !taken.contains(name));
    nodes.extend(names.take(count - nodes.len()).map(|name| Node { name, weight }));
    Ok(nodes)
}

fn check_nodes(nodes: &[Node], virtual_nodes: u32, splits: &Splits) -> Result<(), Error> {
    check_count(nodes.len())?;
    ensure!(virtual_nodes > 0, "a ring needs at least 1 virtual node for each node");
    let mut names = BTreeSet::new();
    let mut points = 0u64;
    for (index, node) in nodes.iter().enumerate() {
        let name = Quoted(node.name.as_bytes());
        check_name("node name", name.0)?;
        ensure!(names.insert(&node.name), "two nodes are named {name}");
        let is_half = splits.pairs().iter().any(|&(_, child)| usize::from(child) == index);
        ensure!((node.weight == 0) == is_half, "node {name} cannot have weight {}", node.weight);
        points = points.saturating_add(u64::from(node.weight) * u64::from(virtual_nodes));
    }
    ensure!(
        points <= MAX_POINTS,
        "the ring would have {points} points (total weight times virtual nodes), over the limit \
         of {MAX_POINTS}"
    );
    Ok(())
}

fn arcs(nodes: &[Node], virtual_nodes: u32) -> Vec<(u32, u16)> {
    let mut points = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        for point in 0..node.weight * virtual_nodes {
            let hash = xxh3_64_with_seed(node.name.as_bytes(), point.into());
            points.push(((hash >> 32) as u32, index as u16));
        }
    }
    // Names settle a tie, so the order of the nodes has no say in which of them gets a key.
    points.sort_unstable_by_key(|&(position, node)| (position, &nodes[usize::from(node)].name));
    // The circle closes: what lies past the last point belongs to the first.
    points.push((u32::MAX, points[0].1));
    points.dedup_by_key(|point| point.0);
    points.chunk_by(|a, b| a.1 == b.1).map(|run| run[run.len() - 1]).collect()
}
