//! The queries that every filter offers, written once.

/// Keys are hashed this many at a time: enough to keep memory busy, and few enough to stay cached.
pub(crate) const HASHED_AT_ONCE: usize = 1024;

/// Adds the queries by key and by batch to a type that has `contains_hash` and `answer_batch`. They
/// are inherent methods, so that users have no trait to import.
macro_rules! queries {
    () => {
        /// Whether `key` may be in the set. `false` is certain.
        #[inline]
        pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
            self.contains_hash($crate::hash(key.as_ref()))
        }

        /// [`contains`](Self::contains) for each key, in order. On a large filter it is several
        /// times faster than a loop, because the keys' cache misses overlap.
        pub fn contains_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool> {
            let mut hashes = $crate::hash::hash_each(keys);
            let mut answers = Vec::with_capacity(hashes.size_hint().0);
            let mut batch = Vec::new();
            loop {
                batch.clear();
                batch.extend(hashes.by_ref().take($crate::query::HASHED_AT_ONCE));
                let done = answers.len();
                answers.resize(done + batch.len(), false);
                self.answer_batch(&batch, &mut answers[done..]);
                if batch.len() < $crate::query::HASHED_AT_ONCE {
                    return answers;
                }
            }
        }

        /// [`contains_many`](Self::contains_many) for ready hashes.
        pub fn contains_hashes(&self, hashes: &[u64]) -> Vec<bool> {
            let mut answers = vec![false; hashes.len()];
            self.answer_batch(hashes, &mut answers);
            answers
        }
    };
}
pub(crate) use queries;
