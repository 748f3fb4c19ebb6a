//! A routing from the text of a `--scheme` argument.
//!
//! The scheme's name may be in any letter case, and spaces around the items of a list are dropped.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::error::{Error, Quoted, ensure};
use crate::ranges::DigestForm;
use crate::ring::{DEFAULT_VIRTUAL_NODES, Node};
use crate::routing::Routing;
use crate::slot::SLOT_COUNT;
use crate::slot_map::Pin;

/// The forms that [`Routing::parse`] takes, one a line, for a program's help text.
pub const SCHEME_HELP: &str = "\
slots[:COUNT]                        CRC16 hash slots with {hash tags}; 16384 unless given
table:[COUNT:]{TAG}=P,SLOT[-SLOT]=P  hash slots, with these tags and slots pinned to partitions
hash                                 CRC32 of the key, modulo the partition count
id                                   decimal ID modulo the partition count
id-be64                              the same for 8-byte big-endian IDs
ranges:KEY,KEY                       key ranges; each key starts a further partition
ranges-hex:HEX,HEX                   the same, with the keys in hex
digest                               even ranges by the leading bits of binary digests
digest-hex, digest-upper-hex         even ranges by the leading digits of digests kept as text
ring[:POINTS][:NAME[=WEIGHT],NAME]   consistent-hash ring; 256 virtual nodes unless given";

/// Reading a routing from text.
impl Routing {
    /// Makes the routing that `scheme` describes, in one of the forms of [`SCHEME_HELP`].
    ///
    /// Boundaries and named nodes fix the partition count, and `partitions` must then agree or be
    /// `None`. Elsewhere `None` means the fewest that the scheme allows.
    ///
    /// ```
    /// use skipstone_shard::Routing;
    ///
    /// assert_eq!(Routing::parse("slots:2048", 8)?, Routing::slots_with_count(2048, 8)?);
    /// assert_eq!(Routing::parse("ranges:2025,2026", None)?.partitions(), 3);
    /// # Ok::<(), skipstone_shard::Error>(())
    /// ```
    pub fn parse(scheme: &str, partitions: impl Into<Option<usize>>) -> Result<Self, Error> {
        let partitions = partitions.into();
        let count = partitions.unwrap_or(1);
        let (name, detail) = cut(scheme, ':');
        let routing = match (name.to_ascii_lowercase().as_str(), detail) {
            ("slots", None) => Self::slots(count),
            ("slots", Some(slots)) => Self::slots_with_count(number("slot count", slots)?, count),
            ("table", Some(rows)) => table(rows, partitions),
            ("hash", None) => Self::hash_modulo(count),
            ("id", None) => Self::id_modulo(count),
            ("id-be64", None) => Self::binary_id_modulo(count),
            ("ranges", Some(keys)) => Self::ranges(items(keys)),
            ("ranges-hex", Some(keys)) => {
                Self::ranges(items(keys).map(hex_boundary).collect::<Result<Vec<_>, _>>()?)
            }
            ("digest", None) => Self::digest_ranges(DigestForm::Binary, count),
            ("digest-hex", None) => Self::digest_ranges(DigestForm::LowerHex, count),
            ("digest-upper-hex", None) => Self::digest_ranges(DigestForm::UpperHex, count),
            ("ring", detail) => ring(detail, count),
            (name, _) => Err(misuse(name, scheme)),
        }?;
        ensure!(
            partitions.is_none_or(|wanted| wanted == routing.partitions()),
            "scheme {} makes {} partitions, not {count}",
            Quoted(scheme.as_bytes()),
            routing.partitions()
        );
        Ok(routing)
    }
}

fn misuse(name: &str, scheme: &str) -> Error {
    let advice = match name {
        "ranges" => "give the boundaries, as in ranges:g,n,t",
        "ranges-hex" => "give the boundaries, as in ranges-hex:40,80,c0",
        "table" => "give the rows, as in table:{acme}=0,100-199=1",
        _ => {
            "expected slots[:COUNT], table:ROWS, hash, id, id-be64, ranges:KEYS, ranges-hex:KEYS, \
             digest, digest-hex, digest-upper-hex or ring[:POINTS][:NODES]"
        }
    };
    Error::Invalid(format!("cannot use scheme {}: {advice}", Quoted(scheme.as_bytes())))
}

fn table(detail: &str, partitions: Option<usize>) -> Result<Routing, Error> {
    let (slot_count, rows) = match cut(detail, ':') {
        (count, Some(rows)) if is_number(count) => (number("slot count", count)?, rows),
        _ => (SLOT_COUNT, detail),
    };
    let rows = items(rows).map(table_row).collect::<Result<Vec<_>, _>>()?;
    let mut seen = BTreeMap::new();
    for (pin, partition) in &rows {
        if let Pin::Tag(tag) = pin {
            let agrees = seen.insert(tag, partition).is_none_or(|other| other == partition);
            ensure!(agrees, "the tag {} is pinned to two partitions", Quoted(tag));
        }
    }
    let needed = rows.iter().map(|row| row.1.saturating_add(1)).max().unwrap_or(1);
    Routing::slots_with_count(slot_count, partitions.unwrap_or(needed))?.pinned(rows)
}

fn table_row(row: &str) -> Result<(Pin, usize), Error> {
    let Some((target, partition)) = row.rsplit_once('=') else {
        let row = Quoted(row.as_bytes());
        return Err(Error::Invalid(format!("the row {row} must be {{TAG}}=P or SLOT[-SLOT]=P")));
    };
    let pin = match target.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(tag) => Pin::Tag(tag.into()),
        None => {
            let (first, last) = cut(target, '-');
            let slot = |text| number("slot (a tag goes in braces)", text);
            Pin::Slots(slot(first)?..=slot(last.unwrap_or(first))?)
        }
    };
    Ok((pin, number("partition", partition.trim())?))
}

fn ring(detail: Option<&str>, partitions: usize) -> Result<Routing, Error> {
    let (virtual_nodes, nodes) = match detail.map(|detail| cut(detail, ':')) {
        Some((points, nodes)) if is_number(points) => {
            (number("virtual node count", points)?, nodes)
        }
        _ => (DEFAULT_VIRTUAL_NODES, detail),
    };
    let Some(nodes) = nodes else { return Routing::even_ring(partitions, virtual_nodes) };
    let nodes = items(nodes).map(|node| {
        let (name, weight) = cut(node, '=');
        Ok(Node::new(name, weight.map_or(Ok(1), |weight| number("weight", weight))?))
    });
    Routing::ring(nodes.collect::<Result<Vec<_>, Error>>()?, virtual_nodes)
}

fn hex_boundary(text: &str) -> Result<Vec<u8>, Error> {
    // A lone last digit is the high half of its byte, so "8" cuts where the digests "8..." start.
    let padding = if text.len() % 2 == 1 { "0" } else { "" };
    const_hex::decode(format!("{text}{padding}"))
        .map_err(|_| Error::Invalid(format!("the boundary {} is not hex", Quoted(text.as_bytes()))))
}

/// What comes before the first `separator`, and what comes after it, without outer spaces.
fn cut(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before.trim(), Some(after.trim())),
        None => (text.trim(), None),
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn number<T: FromStr>(what: &str, text: &str) -> Result<T, Error> {
    text.parse()
        .map_err(|_| Error::Invalid(format!("{} is not a valid {what}", Quoted(text.as_bytes()))))
}
