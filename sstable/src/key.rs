//! Comparing keys by a few of their bytes, held as one integer.
//!
//! Searches, sorts and merges all work the same way: skip the prefix that the keys in question
//! share, compare the [`head`] of what is left, and look at whole keys only on a tie.

/// The eight bytes of `key` after its first `skip`, as an integer, padded with zeros.
///
/// Among keys that share their first `skip` bytes, a smaller head means a smaller key. Equal heads
/// say nothing.
#[inline]
pub fn head(key: &[u8], skip: usize) -> u64 {
    let rest = key.get(skip..).unwrap_or_default();
    if let Some(first) = rest.first_chunk() {
        return u64::from_be_bytes(*first);
    }
    match key.last_chunk() {
        Some(last) => u64::from_be_bytes(*last).unbounded_shl(64 - 8 * rest.len() as u32),
        None => rest.iter().zip((0..8).rev()).map(|(&b, at)| u64::from(b) << (8 * at)).sum(),
    }
}

/// Whether `a < b`. Where their first eight bytes differ, it needs no call to `memcmp`.
#[inline(always)]
pub fn is_less(a: &[u8], b: &[u8]) -> bool {
    match (a.first_chunk(), b.first_chunk()) {
        (Some(&x), Some(&y)) if x != y => u64::from_be_bytes(x) < u64::from_be_bytes(y),
        _ => a < b,
    }
}

/// How many leading bytes `a` and `b` have in common. Every key between them shares those too.
#[inline]
pub fn shared_len(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_is_the_next_eight_bytes_padded_with_zeros() {
        let bytes: Vec<u8> = (0xe0..0xf4).collect();
        for len in 0..bytes.len() {
            for skip in 0..len + 2 {
                let mut padded = bytes[skip.min(len)..len].to_vec();
                padded.resize(8, 0);
                assert_eq!(head(&bytes[..len], skip).to_be_bytes()[..], padded);
            }
        }
    }

    #[test]
    fn shared_len_stops_at_the_first_difference_or_the_shorter_key() {
        let key = [7; 20];
        for at in 0..20 {
            let mut other = key;
            other[at] = 8;
            assert_eq!(shared_len(&key, &other), at);
            assert_eq!(shared_len(&key, &key[..at]), at);
        }
    }
}
