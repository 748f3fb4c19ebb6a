//! The state of a sharded filter, and what about it deserves a warning.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use skipstone_filter::Kind;

use crate::Route;

/// A rate this many times the target has drifted.
const DRIFT: f64 = 1.25;
/// A shard or node with this many times the mean load is uneven.
const UNEVEN: f64 = 1.5;
/// Chance alone makes smaller loads, or smaller filters' rates, look uneven or drifted.
const ENOUGH_ITEMS: u64 = 1000;

/// A filter, shard by shard.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Bloom or Ribbon.
    #[serde(serialize_with = "kind_name")]
    pub kind: Kind,
    /// How items are spread over the shards.
    pub route: Route,
    /// The false-positive rate that it was built for.
    pub target_rate: f64,
    /// The shards, in order.
    pub shards: Vec<ShardReport>,
    /// All the servers that could hold shards. A file has none.
    pub nodes: Vec<String>,
}

/// One shard.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ShardReport {
    /// Its key in a cluster.
    pub key: Option<String>,
    /// The server that holds it.
    pub node: Option<String>,
    /// Its distinct items. A Bloom filter omits those that it took for present when they came.
    pub items: u64,
    /// The items that it was built to hold.
    pub capacity: u64,
    /// Its size.
    pub bytes: u64,
    /// The filters that a check must ask: one, until it outgrows its capacity.
    pub sub_filters: u64,
    /// The share of absent items that get a "maybe" from it now.
    pub estimated_rate: f64,
    /// Why it cannot answer, if it cannot.
    pub fault: Option<String>,
}

fn kind_name<S: Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(kind)
}

impl Report {
    /// The sum of one figure over the shards.
    pub fn total(&self, figure: impl Fn(&ShardReport) -> u64) -> u64 {
        self.shards.iter().map(figure).fold(0, u64::saturating_add)
    }

    /// The share of absent items that get a "maybe" now, if they spread evenly over the shards.
    pub fn estimated_rate(&self) -> f64 {
        self.shards.iter().map(|shard| shard.estimated_rate).sum::<f64>() / self.shards.len() as f64
    }

    /// Whether every shard can answer.
    pub fn is_whole(&self) -> bool {
        self.shards.iter().all(|shard| shard.fault.is_none())
    }

    /// Faults, overfill, drift and uneven load, a sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let numbered = self.shards.iter().enumerate();
        let faults = numbered.filter_map(|(index, shard)| {
            Some(format!("shard {index} cannot answer: {}", shard.fault.as_ref()?))
        });
        let others = [self.overfill(), self.drift(), self.uneven_shards(), self.uneven_nodes()];
        faults.chain(others.into_iter().flatten()).collect()
    }

    fn overfill(&self) -> Option<String> {
        let overfull = self.total(|shard| u64::from(shard.items > shard.capacity));
        (overfull > 0).then(|| {
            format!(
                "overfill: {overfull} of {} shards outgrew their capacity, which costs memory and \
                 time; build again with a larger capacity",
                self.shards.len()
            )
        })
    }

    fn drift(&self) -> Option<String> {
        let times = self.estimated_rate() / self.target_rate;
        (times > DRIFT && self.total(|shard| shard.items) >= ENOUGH_ITEMS).then(|| {
            format!("drift: the false-positive rate is {times:.1} times its target; build again")
        })
    }

    fn uneven_shards(&self) -> Option<String> {
        let loads: Vec<_> = self.shards.iter().map(|shard| shard.items).enumerate().collect();
        let (index, times) = heaviest(&loads).filter(|_| self.is_whole())?;
        Some(format!(
            "uneven load: shard {index} holds {times:.1} times the mean; build again, routed by hash"
        ))
    }

    fn uneven_nodes(&self) -> Option<String> {
        let mut loads: BTreeMap<_, _> = self.nodes.iter().map(|node| (node, 0)).collect();
        for shard in &self.shards {
            *loads.entry(shard.node.as_ref()?).or_default() += shard.items;
        }
        let (node, times) = heaviest(&Vec::from_iter(loads))?;
        Some(format!(
            "uneven load: {node} holds {times:.1} times the mean; rebalance the cluster's slots, or \
             build again with more shards"
        ))
    }
}

/// Who has the largest load, and how many times the mean it is, if that is uneven.
fn heaviest<T: Copy>(loads: &[(T, u64)]) -> Option<(T, f64)> {
    let &(holder, most) = loads.iter().max_by_key(|(_, load)| *load)?;
    let mean = loads.iter().map(|(_, load)| *load as f64).sum::<f64>() / loads.len() as f64;
    let times = most as f64 / mean;
    (most >= ENOUGH_ITEMS && times > UNEVEN).then_some((holder, times))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warnings(change: impl FnOnce(&mut Vec<ShardReport>)) -> Vec<String> {
        let nodes = vec!["a:1".to_owned(), "b:1".to_owned()];
        let shard = |index: usize| ShardReport {
            node: Some(nodes[index % 2].clone()),
            items: 5000,
            capacity: 20_000,
            estimated_rate: 0.01,
            ..ShardReport::default()
        };
        let mut shards = (0..8).map(shard).collect();
        change(&mut shards);
        let report =
            Report { kind: Kind::Bloom, route: Route::Hash, target_rate: 0.01, shards, nodes };
        let gist = |warning: &String| warning.split([';', ',']).next().unwrap().to_owned();
        report.warnings().iter().map(gist).collect()
    }

    #[test]
    fn each_trouble_gets_its_own_warning() {
        assert_eq!(warnings(|_| ()), [""; 0]);
        assert_eq!(
            warnings(|shards| shards[0].capacity = 4999),
            ["overfill: 1 of 8 shards outgrew their capacity"]
        );
        assert_eq!(
            warnings(|shards| shards[0].estimated_rate = 0.09),
            ["drift: the false-positive rate is 2.0 times its target"]
        );
        assert_eq!(
            warnings(|shards| shards[3].items = 15_000),
            ["uneven load: shard 3 holds 2.4 times the mean"]
        );
        assert_eq!(
            warnings(|shards| shards.iter_mut().for_each(|it| it.node = Some("b:1".into()))),
            ["uneven load: b:1 holds 2.0 times the mean"]
        );
        assert_eq!(
            warnings(|shards| shards[2].fault = Some("gone".into())),
            ["shard 2 cannot answer: gone"]
        );
    }
}
