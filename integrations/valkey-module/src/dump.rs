//! A filter as the chunks of `BF.SCANDUMP` and `BF.LOADCHUNK`, which the append-only file also uses.
//!
//! The first chunk, with iterator 1, is a magic number and the filter's length (8 bytes each). The
//! others cut up the serialised filter, and each has the offset of its end, plus 1, as its iterator.
//! A whole serialised filter may stand in for the first chunk, which is how one built elsewhere is
//! loaded in one command. Memory is taken as bytes arrive, never on a header's word.

use skipstone_filter::{Bytes, Error};

use crate::reply::Refusal;
use crate::value::Value;

const MAGIC: &[u8] = b"SKDUMP01";
const CHUNK_BYTES: usize = 16 << 20;
const FOREIGN: &str = "ERR received bad data: this is a RedisBloom dump, whose hash and layout \
                       differ from Skipstone's; add the items again";

/// The chunk after the one that had `iterator`, with its own iterator. `None` after the last.
pub fn chunk_after(iterator: u64, image: &Bytes, total_bytes: u64) -> Option<(u64, Bytes)> {
    let Some(start) = iterator.checked_sub(1) else {
        return Some((1, [MAGIC, &total_bytes.to_le_bytes()].concat().into()));
    };
    let start = usize::try_from(start).ok().filter(|&start| start < image.len())?;
    let end = image.len().min(start + CHUNK_BYTES);
    Some((end as u64 + 1, image.slice(start..end)))
}

/// The value that a dump's first chunk makes.
pub fn begin(chunk: &[u8], max_bytes: usize) -> Result<Value, Refusal> {
    if let Some(Ok(length)) = chunk.strip_prefix(MAGIC).map(<[u8; 8]>::try_from) {
        let total_bytes = u64::from_le_bytes(length);
        check_size(total_bytes, max_bytes)?;
        return Ok(Value::from_image(&[], total_bytes)?);
    }
    check_size(chunk.len() as u64, max_bytes)?;
    Value::parse(&[chunk])
        .map_err(|error| if is_redisbloom_header(chunk) { FOREIGN.into() } else { error.into() })
}

pub fn check_size(bytes: u64, max_bytes: usize) -> Result<(), Error> {
    let limit = max_bytes as u64;
    if bytes > limit { Err(Error::TooLarge { bytes, limit }) } else { Ok(()) }
}

/// Its header has 20 bytes, with the number of layers at offset 8, and then 53 bytes a layer.
fn is_redisbloom_header(chunk: &[u8]) -> bool {
    let layers = chunk.get(8..).and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes);
    layers.is_some_and(|layers| layers > 0 && chunk.len() as u64 == 20 + 53 * u64::from(layers))
}
