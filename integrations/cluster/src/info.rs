//! Each shard's state, from the figures that any server's `BF.INFO` gives.

use redis::{Value, cmd, from_redis_value_ref};
use skipstone_filter::Kind;
use skipstone_sharded::{Report, ShardReport};

use crate::Error;
use crate::exchange::Request;
use crate::growth::{Figures, Growth};
use crate::layout::{Layout, Shard};
use crate::replicas::Confirm;
use crate::servers::Servers;
use crate::topology::name_of;

/// A shard has a fault unless those that `confirm` names have it as reported.
pub(crate) fn report(servers: &mut Servers, layout: &Layout, confirm: Confirm) -> Report {
    servers.refresh();
    let requests = Vec::from_iter(layout.shards.iter().map(|shard| {
        Request::new(&shard.key, &[cmd("BF.INFO").arg(&shard.key), &shard.sentinel_query()])
    }));
    let replies = servers.run(&requests, confirm);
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
        nodes: topology.primaries().iter().map(name_of).collect(),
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
        Kind::Bloom => Growth::of(&figures, layout.rate).rate_with(shard.capacity.max(1), items),
        _ if items == 0 => 0.0,
        _ => layout.rate,
    };
    let sub_filters = figure("Number of filters")?;
    Ok(ShardReport { items, bytes, sub_filters, estimated_rate, ..ShardReport::default() })
}
