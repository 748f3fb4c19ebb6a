//! The stored form of a keyspace's name, options and routing.

use std::time::Duration;

use skipstone_filter::{Kind, RangeFilter, Target};
use skipstone_shard::Routing;
use skipstone_sstable::codec::{self, Decoder, put_bytes, put_list, put_varint};

use crate::options::{FilterPolicy, KeyspaceConfig};

/// All that the manifest says of a keyspace, apart from its data.
#[derive(Clone)]
pub(crate) struct KeyspaceSettings {
    pub name: String,
    pub config: KeyspaceConfig,
    pub routing: Routing,
}

impl KeyspaceSettings {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_bytes(out, self.name.as_bytes());
        put_config(out, &self.config);
        put_bytes(out, &self.routing.to_bytes());
        put_number(out, self.config.range_filter.map(f64::to_bits));
    }

    pub(super) fn decode(input: &mut Decoder) -> Option<Self> {
        let mut settings = Self::decode_format_1(input)?;
        let bits = input.optional(Decoder::varint)?.map(f64::from_bits);
        settings.config.range_filter = bits;
        bits.is_none_or(|bits| RangeFilter::builder(bits).is_ok()).then_some(settings)
    }

    /// Format 1 has all but the last field.
    pub(super) fn decode_format_1(input: &mut Decoder) -> Option<Self> {
        Some(Self {
            name: str::from_utf8(input.bytes()?).ok()?.into(),
            config: get_config(input)?,
            routing: Routing::from_bytes(input.bytes()?).ok()?,
        })
    }
}

fn put_number(out: &mut Vec<u8>, number: Option<u64>) {
    put_list(out, number.as_slice(), |out, &number| put_varint(out, number));
}

fn put_config(out: &mut Vec<u8>, config: &KeyspaceConfig) {
    let filters = config.filter.fixed_filters();
    out.push(filters.is_some().into());
    put_list(out, &filters.unwrap_or_default(), |out, &(kind, target)| {
        let (unit, amount) = match target {
            Target::Rate(rate) => (0, rate),
            Target::BitsPerKey(bits) => (1, bits),
            _ => unreachable!("a policy is validated before it is stored"),
        };
        out.extend([u8::from(kind == Kind::Ribbon), unit]);
        out.extend(amount.to_le_bytes());
    });
    codec::put_prefix_rule(out, config.prefix_filter);
    codec::put_compression(out, config.compression);
    put_number(out, config.key_length.map(|length| length as u64));
    put_number(out, config.default_ttl.map(crate::clock::millis));
    put_bytes(out, &config.metadata);
}

fn get_config(input: &mut Decoder) -> Option<KeyspaceConfig> {
    let filter = |input: &mut Decoder| {
        let (kind, unit, amount) = (input.u8()?, input.u8()?, f64::from_bits(input.u64()?));
        let target = *[Target::Rate(amount), Target::BitsPerKey(amount)].get(usize::from(unit))?;
        target.validate().is_ok().then_some((kind, target))
    };
    let filter = match (input.u8()?, &input.list(filter)?[..]) {
        (0, []) => FilterPolicy::Auto,
        (1, []) => FilterPolicy::None,
        (1, &[(0, bloom)]) => FilterPolicy::Bloom(bloom),
        (1, &[(1, ribbon)]) => FilterPolicy::Ribbon(ribbon),
        (1, &[(0, bloom), (1, ribbon)]) => FilterPolicy::BloomAndRibbon(bloom, ribbon),
        _ => return None,
    };
    Some(KeyspaceConfig {
        filter,
        prefix_filter: codec::get_prefix_rule(input)?,
        range_filter: None,
        compression: codec::get_compression(input)?,
        key_length: input.optional(Decoder::varint)?.map(|length| length as usize),
        default_ttl: input.optional(Decoder::varint)?.map(Duration::from_millis),
        metadata: input.bytes()?.to_vec(),
    })
}
