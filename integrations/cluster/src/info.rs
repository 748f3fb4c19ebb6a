//! Each shard's state, from the figures that any server's `BF.INFO` gives.

use std::collections::HashMap;

use redis::{Value, cmd, from_redis_value_ref};
use skipstone_filter::{Kind, ScalableBloom};
use skipstone_sharded::{Report, ShardReport};

use crate::Error;
use crate::layout::{Layout, Shard};
use crate::servers::{Request, Servers};
use crate::topology::name_of;

type Figures = HashMap<String, Value>;

pub(crate) fn report(servers: &mut Servers, layout: &Layout) -> Report {
    servers.refresh();
    let requests = Vec::from_iter(layout.shards.iter().map(|shard| {
        Request::new(&shard.key, &[cmd("BF.INFO").arg(&shard.key), &shard.sentinel_query()])
    }));
    let replies = servers.run(&requests);
    let topology = servers.topology();
    let shards = layout.shards.iter().zip(replies).map(|(shard, reply)| {
        let state = measure(layout, shard, reply).unwrap_or_else(|error| ShardReport {
            fault: Some(error.to_string()),
            ..ShardReport::default()
        });
        let node = topology.primary_of(&shard.key).map(name_of);
        ShardReport { key: Some(shard.key.clone()), node, capacity: shard.capacity, ..state }
    });
    Report {
        kind: layout.kind,
        route: layout.route,
        target_rate: layout.rate,
        shards: shards.collect(),
        nodes: topology.primaries().iter().map(|(node, _)| name_of(node)).collect(),
    }
}

fn measure(
    layout: &Layout,
    shard: &Shard,
    reply: Result<(Figures, Vec<bool>), Error>,
) -> Result<ShardReport, Error> {
    let (figures, sentinels) = reply.map_err(|error| shard.explain(error))?;
    let figure = |name: &str| {
        let value = figures.get(name).unwrap_or(&Value::Nil);
        from_redis_value_ref::<u64>(value).map_err(|error| Error::refused(&shard.key, error))
    };
    let (items, bytes) = (figure("Number of items inserted")?, figure("Size")?);
    shard.check(Some(items), &sentinels)?;
    let items = shard.without_sentinels(items);
    let estimated_rate = match layout.kind {
        Kind::Bloom => scaling_bloom_rate(layout.rate, shard.capacity.max(1), items),
        _ if items == 0 => 0.0,
        _ => layout.rate,
    };
    let sub_filters = figure("Number of filters")?;
    Ok(ShardReport { items, bytes, sub_filters, estimated_rate, ..ShardReport::default() })
}

/// The rate of a filter that grows as `BF.RESERVE` makes it, once it has `items`.
fn scaling_bloom_rate(rate: f64, capacity: u64, mut items: u64) -> f64 {
    let mut sum = 0.0;
    for (capacity, rate) in ScalableBloom::builder(capacity, rate).stages() {
        if items == 0 {
            break;
        }
        let held = items.min(capacity);
        let bits_when_full = Kind::Bloom.bits_per_key_for(rate);
        sum += bits_when_full
            .map_or(rate, |bits| Kind::Bloom.rate_at(bits * capacity as f64 / held as f64));
        items -= held;
    }
    sum
}
