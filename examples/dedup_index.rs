//! A backup tool's index: each chunk is stored once, with a count of the files that use it.
//!
//! `cargo run --release --example dedup_index -- FILE...` says how much of each file is new. With
//! no files, it backs up its own program twice. It then forgets the files again, while another
//! thread collects the chunks that nothing uses.

use std::error::Error;
use std::path::PathBuf;
use std::sync::mpsc;

use sha1::{Digest, Sha1};
use skipstone::{Db, Keyspace, KeyspaceOptions, Transaction};

const CHUNK_BYTES: usize = 4096;
const DIGEST_BYTES: usize = 20;

struct Index {
    db: Db,
    /// Each file's recipe: the digests of its chunks, end to end.
    recipes: Keyspace,
    /// How often each chunk occurs in recipes.
    references: Keyspace,
    /// The chunks whose count is zero. Their data may be deleted.
    unused: Keyspace,
}

impl Index {
    /// Stores a recipe in place of any of that name, together with the changes to its chunks'
    /// counts. An empty one forgets the file. Returns how many chunks were new.
    fn set_recipe(&self, name: &str, recipe: &[u8]) -> skipstone::Result<usize> {
        self.db.transact(|tx| {
            let mut new = 0;
            for digest in recipe.chunks(DIGEST_BYTES) {
                new += usize::from(self.count(tx, digest, 1)?);
            }
            for digest in
                tx.get(&self.recipes, name)?.iter().flat_map(|old| old.chunks(DIGEST_BYTES))
            {
                self.count(tx, digest, -1)?;
            }
            match recipe {
                [] => tx.remove(&self.recipes, name),
                _ => tx.insert(&self.recipes, name, recipe),
            }
            Ok(new)
        })
    }

    /// Adds `change` to a chunk's count, and returns whether the chunk was new.
    fn count(&self, tx: &mut Transaction, digest: &[u8], change: i64) -> skipstone::Result<bool> {
        let decode =
            |count: &[u8]| i64::from_le_bytes(count.try_into().expect("a count has 8 bytes"));
        let old = tx.get_with(&self.references, digest, decode)?;
        let count = old.unwrap_or(0) + change;
        tx.insert(&self.references, digest, count.to_le_bytes());
        if count == 0 {
            tx.insert(&self.unused, digest, "");
        } else if old == Some(0) {
            tx.remove(&self.unused, digest);
        }
        Ok(old.is_none())
    }

    /// Removes up to a thousand unused chunks. If a backup starts to use one meanwhile, one of the
    /// two transactions runs again, so a chunk that is in use is never lost.
    fn collect_garbage(&self) -> skipstone::Result<usize> {
        self.db.transact(|tx| {
            let mut collected = 0;
            for entry in tx.iter(&self.unused).take(1000) {
                let (digest, _) = entry?;
                tx.remove(&self.unused, &digest);
                tx.remove(&self.references, &digest);
                collected += 1;
            }
            Ok(collected)
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut files: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    if files.is_empty() {
        files = vec![std::env::current_exe()?; 2];
    }
    let dir = tempfile::tempdir()?;
    let (db, by_digest) = (Db::open(&dir)?, KeyspaceOptions::default().key_length(DIGEST_BYTES));
    let index = &Index {
        recipes: db.keyspace("recipes")?,
        references: db.keyspace_with("references", by_digest.clone())?,
        unused: db.keyspace_with("unused", by_digest)?,
        db,
    };

    let (stored, collected) = std::thread::scope(|scope| -> Result<_, Box<dyn Error>> {
        let (wake_collector, wakings) = mpsc::channel();
        let collector = scope.spawn(move || {
            let mut collected = 0;
            for () in wakings {
                while let count @ 1.. = index.collect_garbage()? {
                    collected += count;
                }
            }
            skipstone::Result::Ok(collected)
        });
        let mut stored = 0;
        for (number, file) in files.iter().enumerate() {
            let recipe: Vec<u8> =
                std::fs::read(file)?.chunks(CHUNK_BYTES).flat_map(Sha1::digest).collect();
            let new = index.set_recipe(&number.to_string(), &recipe)?;
            println!("{file:?}: {new} of {} chunks are new", recipe.len() / DIGEST_BYTES);
            stored += new;
            // Only the latest backup is kept.
            if let Some(previous) = number.checked_sub(1) {
                index.set_recipe(&previous.to_string(), &[])?;
                wake_collector.send(())?;
            }
        }
        index.set_recipe(&(files.len() - 1).to_string(), &[])?;
        wake_collector.send(())?;
        drop(wake_collector);
        Ok((stored, collector.join().expect("the collector does not panic")?))
    })?;
    println!("with every file forgotten, {collected} of {stored} chunks have been collected");
    assert_eq!((collected, index.references.len()?), (stored, 0));
    Ok(())
}
