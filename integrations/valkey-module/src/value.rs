//! What a key holds: a Bloom filter, a Ribbon, or the first chunks of a dump.

use skipstone_filter::memory::Buffer;
use skipstone_filter::{Bytes, Error, Ribbon, ScalableBloom};

use crate::reply::{BAD_DATA, Refusal};

const INCOMPLETE: &str = "ERR the filter is incomplete: BF.LOADCHUNK has not had its last chunk";
const READ_ONLY: &str = "ERR a Ribbon filter takes no more items; build it again with all of them";

pub enum Value {
    Bloom {
        filter: ScalableBloom,
        /// The filter's serialised form, while it reads from that in place.
        image: Option<Bytes>,
    },
    Ribbon(Ribbon),
    /// It answers no query, since half a filter would call its own items absent.
    Loading {
        received: Vec<u8>,
        total_bytes: u64,
    },
}

/// The figures of `BF.INFO`.
pub struct Info {
    pub capacity: u64,
    pub filters: u64,
    pub items: u64,
    pub expansion: Option<u32>,
}

impl Value {
    pub fn bloom(filter: ScalableBloom) -> Self {
        Self::Bloom { filter, image: None }
    }

    /// Checks a serialised filter of either kind, in aligned memory of its own.
    pub fn parse(parts: &[&[u8]]) -> Result<Self, Error> {
        let mut buffer = Buffer::try_zeroed(parts.iter().map(|part| part.len()).sum())?;
        let mut rest = &mut buffer[..];
        for part in parts {
            rest.split_off_mut(..part.len()).expect("room for each").copy_from_slice(part);
        }
        let image = buffer.freeze();
        match ScalableBloom::from_bytes(image.clone()) {
            Ok(filter) => Ok(Self::Bloom { filter, image: Some(image) }),
            Err(Error::Unsupported(_)) => Ribbon::from_bytes(image).map(Self::Ribbon),
            Err(error) => Err(error),
        }
    }

    /// The filter's bytes, or as many as have been loaded, and how many there are in all.
    pub fn image(&self) -> (Bytes, u64) {
        let whole = match self {
            Self::Bloom { filter, image } => image.clone().unwrap_or_else(|| filter.to_bytes()),
            Self::Ribbon(ribbon) => ribbon.to_bytes(),
            Self::Loading { received, total_bytes } => {
                return (Bytes::copy_from_slice(received), *total_bytes);
            }
        };
        let total_bytes = whole.len() as u64;
        (whole, total_bytes)
    }

    /// The inverse of [`image`](Self::image).
    pub fn from_image(bytes: &[u8], total_bytes: u64) -> Result<Self, Error> {
        if (bytes.len() as u64) < total_bytes {
            let mut received = Vec::new();
            append(&mut received, bytes)?;
            return Ok(Self::Loading { received, total_bytes });
        }
        Self::parse(&[bytes])
    }

    /// A copy, unless there is no memory for one.
    pub fn try_clone(&self) -> Result<Self, Error> {
        match self {
            Self::Bloom { filter, .. } => filter.try_clone().map(Self::bloom),
            Self::Ribbon(ribbon) => Ok(Self::Ribbon(ribbon.clone())),
            Self::Loading { received, total_bytes } => Self::from_image(received, *total_bytes),
        }
    }

    /// A whole filter's bytes. It moves into them, so that a dump of many chunks copies it only once.
    pub fn settle(&mut self) -> Result<Bytes, Refusal> {
        match self {
            Self::Bloom { filter, image: image @ None } => {
                let bytes = filter.try_to_bytes()?;
                *filter = ScalableBloom::from_bytes(bytes.clone())?;
                Ok(image.insert(bytes).clone())
            }
            Self::Loading { .. } => Err(INCOMPLETE.into()),
            _ => Ok(self.image().0),
        }
    }

    /// Takes the chunk of a dump that ends at `end`. A bad one changes nothing.
    pub fn load(&mut self, chunk: &[u8], end: u64) -> Result<(), Refusal> {
        let Self::Loading { received, total_bytes } = self else { return Err(BAD_DATA.into()) };
        if end != (received.len() + chunk.len()) as u64 || end > *total_bytes {
            return Err(BAD_DATA.into());
        }
        if end == *total_bytes {
            *self = Self::parse(&[received, chunk])?;
        } else {
            append(received, chunk)?;
        }
        Ok(())
    }

    pub fn contains(&self, items: &[&[u8]]) -> Result<Vec<bool>, Refusal> {
        match (self, items) {
            (Self::Bloom { filter, .. }, [item]) => Ok(vec![filter.contains(item)]),
            (Self::Bloom { filter, .. }, _) => Ok(filter.contains_many(items)),
            (Self::Ribbon(ribbon), _) => Ok(ribbon.contains_many(items)),
            (Self::Loading { .. }, _) => Err(INCOMPLETE.into()),
        }
    }

    /// The Bloom filter, ready for inserts.
    pub fn writable(&mut self) -> Result<&mut ScalableBloom, Refusal> {
        match self {
            Self::Bloom { filter, image } => {
                if image.is_some() {
                    (*filter, *image) = (filter.try_clone()?, None);
                }
                Ok(filter)
            }
            Self::Ribbon(_) => Err(READ_ONLY.into()),
            Self::Loading { .. } => Err(INCOMPLETE.into()),
        }
    }

    pub fn info(&self) -> Result<Info, Refusal> {
        match self {
            Self::Bloom { filter, .. } => Ok(Info {
                capacity: filter.capacity(),
                filters: filter.sub_filters().len() as u64,
                items: filter.keys(),
                expansion: filter.expansion(),
            }),
            Self::Ribbon(ribbon) => Ok(Info {
                capacity: ribbon.keys(),
                filters: 1,
                items: ribbon.keys(),
                expansion: None,
            }),
            Self::Loading { .. } => Err(INCOMPLETE.into()),
        }
    }

    /// A line of `BF.DEBUG` for each sub-filter.
    pub fn describe(&self) -> Vec<String> {
        let line = |bytes: usize, capacity: u64, items: u64, rate: f64| {
            let bits = 8 * bytes;
            format!(
                "bytes:{bytes} bits:{bits} hashwidth:64 capacity:{capacity} size:{items} ratio:{rate}"
            )
        };
        match self {
            Self::Bloom { filter, .. } => Vec::from_iter(filter.sub_filters().iter().map(|sub| {
                line(sub.bloom.size_bytes(), sub.capacity, sub.bloom.keys(), sub.target_rate)
            })),
            Self::Ribbon(it) => {
                vec![line(it.size_bytes(), it.keys(), it.keys(), it.expected_rate())]
            }
            Self::Loading { .. } => Vec::new(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Bloom { filter, .. } => filter.size_bytes(),
            Self::Ribbon(ribbon) => ribbon.size_bytes(),
            Self::Loading { received, .. } => received.capacity(),
        }
    }
}

fn append(received: &mut Vec<u8>, chunk: &[u8]) -> Result<(), Error> {
    let bytes = received.len() + chunk.len();
    received.try_reserve(chunk.len()).map_err(|_| Error::OutOfMemory { bytes })?;
    received.extend_from_slice(chunk);
    Ok(())
}
