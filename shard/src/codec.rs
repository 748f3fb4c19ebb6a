//! The stored form of a routing, laid out in `docs/sharding.md`.
//!
//! A routing has exactly one encoding. Decoding goes through the same checks as the constructors
//! and trusts no length. There is no checksum: the file that holds the bytes has its own.

use crate::error::{Error, check_count, ensure};
use crate::modulo::{Modulo, Number};
use crate::ranges::Ranges;
use crate::ring::{Node, Ring};
use crate::routing::{Routing, Scheme};
use crate::slot_map::{Pin, Run, SlotMap};
use crate::splits::Splits;

const VERSION: u8 = 1;

const SLOTS: u8 = 0;
const HASH_MODULO: u8 = 1;
const ID_MODULO: u8 = 2;
const BINARY_ID_MODULO: u8 = 3;
const RANGES: u8 = 4;
const RING: u8 = 5;

/// Set in the stored partition of a run of pinned slots.
const PINNED_RUN: u16 = 1 << 15;

/// Storing a routing.
impl Routing {
    /// The stored form. Fresh hash slots take 10 bytes, and 4 more for each partition.
    pub fn to_bytes(&self) -> Vec<u8> {
        let kind = match self.scheme() {
            Scheme::Slots(_) => SLOTS,
            Scheme::Modulo(Modulo { number: Number::Crc32, .. }) => HASH_MODULO,
            Scheme::Modulo(Modulo { number: Number::DecimalId, .. }) => ID_MODULO,
            Scheme::Modulo(Modulo { number: Number::BigEndianId, .. }) => BINARY_ID_MODULO,
            Scheme::Ranges(_) => RANGES,
            Scheme::Ring(_) => RING,
        };
        let mut out = Writer(vec![VERSION, kind]);
        out.u16(self.partitions() as u16);
        match self.scheme() {
            Scheme::Slots(map) => out.slots(map),
            Scheme::Modulo(modulo) => out.splits(&modulo.splits),
            Scheme::Ranges(ranges) => ranges.boundaries().iter().for_each(|key| out.string(key)),
            Scheme::Ring(ring) => out.ring(ring),
        }
        out.0
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Anything else is an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        if let Some(version) = bytes.first().filter(|&&version| version > VERSION) {
            return Err(Error::Unsupported(format!(
                "the routing has format version {version}, and this build reads only {VERSION}"
            )));
        }
        decode(bytes).map_err(|cause| Error::Corrupt(cause.to_string()))
    }
}

fn decode(bytes: &[u8]) -> Result<Routing, Error> {
    let mut input = Reader(bytes);
    let [_version, kind] = input.array()?;
    let partitions = input.u16()?.into();
    check_count(partitions)?;
    let routing = Routing::of(match kind {
        SLOTS => Scheme::Slots(input.slots(partitions)?),
        HASH_MODULO => Scheme::Modulo(input.modulo(Number::Crc32, partitions)?),
        ID_MODULO => Scheme::Modulo(input.modulo(Number::DecimalId, partitions)?),
        BINARY_ID_MODULO => Scheme::Modulo(input.modulo(Number::BigEndianId, partitions)?),
        RANGES => Scheme::Ranges(Ranges::new(input.list(partitions - 1, Reader::string)?)?),
        RING => Scheme::Ring(input.ring(partitions)?),
        _ => return Err(Error::Invalid(format!("unknown scheme {kind}"))),
    });
    // This one comparison refuses trailing bytes, repeated tags and runs that should be joined.
    ensure!(routing.to_bytes() == bytes, "it has stray or misplaced bytes");
    Ok(routing)
}

struct Writer(Vec<u8>);

impl Writer {
    fn u16(&mut self, value: u16) {
        self.0.extend(value.to_le_bytes());
    }

    fn u32(&mut self, value: u32) {
        self.0.extend(value.to_le_bytes());
    }

    fn string(&mut self, bytes: &[u8]) {
        self.u16(bytes.len() as u16);
        self.0.extend(bytes);
    }

    fn slots(&mut self, map: &SlotMap) {
        let runs: Vec<Run> = map.runs().collect();
        self.u32(runs.len() as u32);
        for run in runs {
            self.u16(run.last_slot);
            self.u16(run.partition | if run.pinned { PINNED_RUN } else { 0 });
        }
        self.u16(map.tags().len() as u16);
        for (tag, &partition) in map.tags() {
            self.string(tag);
            self.u16(partition);
        }
    }

    fn splits(&mut self, splits: &Splits) {
        self.u16(splits.pairs().len() as u16);
        for &(parent, child) in splits.pairs() {
            self.u16(parent);
            self.u16(child);
        }
    }

    fn ring(&mut self, ring: &Ring) {
        self.u32(ring.virtual_nodes);
        for node in &ring.nodes {
            self.string(node.name.as_bytes());
            self.u32(node.weight);
        }
        self.splits(&ring.splits);
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take(&mut self, length: usize) -> Result<&[u8], Error> {
        self.0.split_off(..length).ok_or_else(|| Error::Invalid("it is cut short".into()))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        Ok(self.take(N)?.try_into().expect("N bytes were taken"))
    }

    fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_le_bytes)
    }

    fn string(&mut self) -> Result<Vec<u8>, Error> {
        let length = self.u16()?;
        Ok(self.take(length.into())?.to_vec())
    }

    /// The list grows only as items are read, so a false count allocates nothing.
    fn list<T>(
        &mut self,
        count: usize,
        item: impl Fn(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        (0..count).map(|_| item(self)).collect()
    }

    fn slots(&mut self, partitions: usize) -> Result<SlotMap, Error> {
        let count = self.u32()? as usize;
        let runs = self.list(count, |input| {
            let (last_slot, owner) = (input.u16()?, input.u16()?);
            Ok(Run { last_slot, partition: owner & !PINNED_RUN, pinned: owner & PINNED_RUN != 0 })
        })?;
        let mut map = SlotMap::from_runs(partitions, &runs)?;
        for _ in 0..self.u16()? {
            map.pin(Pin::Tag(self.string()?), self.u16()?.into())?;
        }
        Ok(map)
    }

    fn splits(&mut self, partitions: usize) -> Result<Splits, Error> {
        let mut splits = Splits::default();
        let mut newest = 0;
        for _ in 0..self.u16()? {
            let (parent, child) = (self.u16()?.into(), self.u16()?.into());
            ensure!(newest < child && child < partitions, "a split makes partition {child}");
            splits.push(parent, child)?;
            newest = child;
        }
        Ok(splits)
    }

    fn modulo(&mut self, number: Number, partitions: usize) -> Result<Modulo, Error> {
        let splits = self.splits(partitions)?;
        let unsplit = Modulo::new(number, partitions - splits.pairs().len())?;
        splits.pairs().iter().try_fold(unsplit, |modulo, &(parent, _)| modulo.split(parent.into()))
    }

    fn ring(&mut self, partitions: usize) -> Result<Ring, Error> {
        let virtual_nodes = self.u32()?;
        let nodes = self.list(partitions, |input| {
            let name = String::from_utf8(input.string()?)
                .map_err(|_| Error::Invalid("a node's name is not UTF-8".into()))?;
            Ok(Node { name, weight: input.u32()? })
        })?;
        Ring::new(nodes, virtual_nodes, self.splits(partitions)?)
    }
}
