//! Keyword arguments as the store's options, and back.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt};
use skipstone::{
    Compression, Durability, FilterPolicy, KeyspaceConfig, KeyspaceOptions, PrefixRule, ReadMode,
    Routing, Target,
};

use crate::convert::{Data, Ttl};
use crate::error::invalid;

const DEFAULT_RATE: f64 = 0.01;
const COMPRESSIONS: &[(&str, Compression)] =
    &[("none", Compression::None), ("zstd", Compression::Zstd)];

/// The one of `choices` that is called `name`.
fn choose<T: Copy>(option: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let chosen = choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1);
    chosen.ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        invalid(format!("{option} must be one of {names:?}, not {name:?}"))
    })
}

pub fn durability(name: &str) -> PyResult<Durability> {
    choose(
        "durability",
        name,
        &[("synced", Durability::Synced), ("buffered", Durability::Buffered)],
    )
}

pub fn read_mode(name: &str) -> PyResult<ReadMode> {
    choose("read_mode", name, &[("mmap", ReadMode::Mmap), ("pread", ReadMode::Pread)])
}

pub fn target(rate: Option<f64>, bits_per_key: Option<f64>) -> PyResult<Target> {
    match (rate, bits_per_key) {
        (Some(_), Some(_)) => Err(invalid("give rate or bits_per_key, not both")),
        (None, Some(bits)) => Ok(Target::BitsPerKey(bits)),
        (rate, None) => Ok(Target::Rate(rate.unwrap_or(DEFAULT_RATE))),
    }
}

pub fn routing(scheme: &str, partitions: Option<usize>) -> PyResult<Routing> {
    Routing::parse(scheme, partitions).map_err(|error| invalid(error.to_string()))
}

/// The options of `Db.keyspace`. They come as a dict, because one that is left out keeps its stored
/// value, while `None` turns it off.
pub fn keyspace_options(given: &Bound<'_, PyDict>) -> PyResult<KeyspaceOptions> {
    let mut options = KeyspaceOptions::default();
    let (mut filter, mut rate, mut bits_per_key) = (None::<String>, None, None);
    let (mut scheme, mut partitions) = (None::<String>, None);
    for (name, value) in given {
        let name: &str = name.extract()?;
        let mut set = |old: KeyspaceOptions| {
            match name {
                "filter" => filter = Some(value.extract()?),
                "rate" => rate = value.extract()?,
                "bits_per_key" => bits_per_key = value.extract()?,
                "routing" => scheme = value.extract()?,
                "partitions" => partitions = value.extract()?,
                "prefix_filter" => return Ok(old.prefix_filter(prefix_rule(&value)?)),
                "range_filter" => return Ok(old.range_filter(value.extract::<Option<f64>>()?)),
                "key_length" => return Ok(old.key_length(value.extract::<Option<usize>>()?)),
                "metadata" => return Ok(old.metadata(&*value.extract::<Data>()?)),
                "compression" => {
                    return Ok(old.compression(choose(name, value.extract()?, COMPRESSIONS)?));
                }
                "default_ttl" => {
                    return Ok(old.default_ttl(value.extract::<Option<Ttl>>()?.map(|ttl| ttl.0)));
                }
                _ => {
                    return Err(PyTypeError::new_err(format!("a keyspace has no option {name:?}")));
                }
            }
            Ok(old)
        };
        options = set(options).inspect_err(|error: &PyErr| {
            drop(error.add_note(given.py(), format!("while processing '{name}'")));
        })?;
    }
    let sized = target(rate, bits_per_key)?;
    let is_sized = rate.or(bits_per_key).is_some();
    let policies = [
        ("auto", FilterPolicy::Auto),
        ("none", FilterPolicy::None),
        ("bloom", FilterPolicy::Bloom(sized)),
        ("ribbon", FilterPolicy::Ribbon(sized)),
        ("bloom_and_ribbon", FilterPolicy::BloomAndRibbon(sized, sized)),
    ];
    match filter.map(|name| choose("filter", &name, &policies)).transpose()? {
        None | Some(FilterPolicy::Auto | FilterPolicy::None) if is_sized => {
            return Err(invalid("rate and bits_per_key need filter=\"bloom\" or \"ribbon\""));
        }
        Some(policy) => options = options.filter(policy),
        None => {}
    }
    Ok(match (scheme, partitions) {
        (Some(scheme), _) => options.routing(routing(&scheme, partitions)?),
        (None, Some(count)) => options.partitions(count),
        (None, None) => options,
    })
}

fn prefix_rule(value: &Bound<'_, PyAny>) -> PyResult<Option<PrefixRule>> {
    if value.is_none() || value.is_instance_of::<PyInt>() {
        return Ok(value.extract::<Option<u16>>()?.map(PrefixRule::Fixed));
    }
    match *value.extract::<Data>()? {
        [byte] => Ok(Some(PrefixRule::Delimiter(byte))),
        _ => Err(invalid("prefix_filter must be a length, or one byte that ends each prefix")),
    }
}

/// `config` as options of `Db.keyspace`.
pub fn of_config<'py>(py: Python<'py>, config: &KeyspaceConfig) -> PyResult<Bound<'py, PyDict>> {
    let options = PyDict::new(py);
    let (filter, target) = match config.filter {
        FilterPolicy::None => ("none", None),
        FilterPolicy::Bloom(target) => ("bloom", Some(target)),
        FilterPolicy::Ribbon(target) => ("ribbon", Some(target)),
        FilterPolicy::BloomAndRibbon(target, _) => ("bloom_and_ribbon", Some(target)),
        _ => ("auto", None),
    };
    options.set_item("filter", filter)?;
    match target {
        Some(Target::Rate(rate)) => options.set_item("rate", rate)?,
        Some(Target::BitsPerKey(bits)) => options.set_item("bits_per_key", bits)?,
        _ => {}
    }
    match config.prefix_filter {
        Some(PrefixRule::Fixed(len)) => options.set_item("prefix_filter", len)?,
        Some(PrefixRule::Delimiter(byte)) => {
            options.set_item("prefix_filter", PyBytes::new(py, &[byte]))?
        }
        _ => options.set_item("prefix_filter", py.None())?,
    }
    let compression = COMPRESSIONS.iter().find(|choice| choice.1 == config.compression);
    options.set_item("compression", compression.map(|choice| choice.0))?;
    options.set_item("range_filter", config.range_filter)?;
    options.set_item("key_length", config.key_length)?;
    options.set_item("default_ttl", config.default_ttl.map(|ttl| ttl.as_secs_f64()))?;
    options.set_item("metadata", PyBytes::new(py, &config.metadata))?;
    Ok(options)
}
