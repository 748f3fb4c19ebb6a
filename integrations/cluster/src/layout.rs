//! One generation of a filter: what a client must know to use it, as the JSON that the cluster keeps.

use serde::{Deserialize, Serialize};
use skipstone_filter::Kind;
use skipstone_shard::{SLOT_COUNT, slot};
use skipstone_sharded::{Route, Spec};

const VERSION: u32 = 1;
/// Another filter with a rate of 1% has them all once in a million times.
const SENTINELS_PER_SHARD: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    version: u32,
    /// Random, so that no two generations share a key, even across a drop.
    pub generation: String,
    #[serde(with = "kind_name")]
    pub kind: Kind,
    pub route: Route,
    pub rate: f64,
    pub keys: Keys,
    #[serde(with = "const_hex::serde::no_prefix")]
    pub metadata: Vec<u8>,
    pub shards: Vec<Shard>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub key: String,
    /// What it was built to hold.
    pub capacity: u64,
    /// Its `BF.CARD` when it was built. If that is ever less, it has lost items.
    pub items: u64,
    /// Random items that it was built with. A filter that lacks one is not this shard.
    pub sentinels: Vec<String>,
}

/// How people write a filter's items. The layout says so for the sake of other clients; this crate
/// always takes the bytes themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keys {
    /// As they are.
    #[default]
    Text,
    /// As two hex digits a byte, which a client must decode.
    Hex,
}

mod kind_name {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::Kind;

    pub fn serialize<S: Serializer>(kind: &Kind, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(kind)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Kind, D::Error> {
        match &*String::deserialize(input)? {
            "bloom" => Ok(Kind::Bloom),
            "ribbon" => Ok(Kind::Ribbon),
            other => Err(de::Error::unknown_variant(other, &["bloom", "ribbon"])),
        }
    }
}

impl Layout {
    /// A new generation of the filter `name`, with empty shards.
    pub fn new(name: &str, generation: String, spec: &Spec, keys: Keys, shards: usize) -> Self {
        let shard = |tag| Shard {
            key: format!("{name}:{generation}:{{{tag}}}"),
            capacity: 0,
            items: 0,
            sentinels: (0..SENTINELS_PER_SHARD).map(|_| random_word()).collect(),
        };
        let shards = spread_tags(shards).into_iter().map(shard).collect();
        let Spec { kind, route, rate, .. } = *spec;
        Self {
            version: VERSION,
            generation,
            kind,
            route,
            rate,
            keys,
            metadata: spec.metadata.clone(),
            shards,
        }
    }

    /// Whether `word` has the form of a generation.
    pub fn is_generation(word: &str) -> bool {
        word.len() == 16 && const_hex::check_raw(word)
    }

    /// Reads a layout of the filter `name`, or says what is wrong with it.
    pub fn parse(name: &str, json: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } =
            serde_json::from_str(json).map_err(|error| error.to_string())?;
        if version > VERSION {
            return Err(format!(
                "it has version {version}, and needs a newer release of Skipstone"
            ));
        }
        let layout: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
        // These keys will be deleted one day, so a copied or edited layout must not name another's.
        let stem = format!("{name}:{}:{{", layout.generation);
        if layout.shards.is_empty() || !layout.shards.iter().all(|it| it.key.starts_with(&stem)) {
            return Err("its shards are not this filter's".to_owned());
        }
        Ok(layout)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a layout is plain data")
    }
}

/// A new generation or sentinel.
pub(crate) fn random_word() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// A hash tag for each shard, whose slot is the middle one of that shard's equal share of the slots.
/// Any run of slots then holds its share of the shards, however the cluster is cut.
fn spread_tags(shards: usize) -> Vec<u32> {
    let mut shard_in_slot = vec![None; SLOT_COUNT];
    (0..shards)
        .for_each(|shard| shard_in_slot[(2 * shard + 1) * SLOT_COUNT / (2 * shards)] = Some(shard));
    let found = (0..).filter_map(|tag: u32| {
        Some((shard_in_slot[usize::from(slot(tag.to_string()))].take()?, tag))
    });
    let mut tags = vec![0; shards];
    found.take(shards).for_each(|(shard, tag)| tags[shard] = tag);
    tags
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_runs_of_slots_get_equal_numbers_of_shards() {
        for (shards, nodes) in [(3, 3), (24, 3), (24, 4), (1000, 8), (4096, 64)] {
            let mut loads = vec![0; nodes];
            for shard in
                Layout::new("seen", random_word(), &Spec::default(), Keys::Text, shards).shards
            {
                loads[usize::from(slot(shard.key)) * nodes / 16_384] += 1;
            }
            assert_eq!(loads, vec![shards / nodes; nodes]);
        }
    }

    #[test]
    fn a_newer_or_borrowed_layout_is_refused() {
        let spec = Spec { metadata: vec![1, 2], ..Spec::default() };
        let json = Layout::new("seen", random_word(), &spec, Keys::Hex, 2).to_json();
        assert!(json.contains(r#""keys":"hex""#));
        assert_eq!(Layout::parse("seen", &json).unwrap().metadata, [1, 2]);
        assert!(Layout::parse("copy", &json).unwrap_err().contains("not this filter's"));
        assert!(Layout::parse("seen", r#"{"version":2}"#).unwrap_err().contains("newer release"));
    }
}
