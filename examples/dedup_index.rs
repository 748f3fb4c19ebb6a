//! A backup tool's index of the chunks that it has already stored.
//!
//! `cargo run --release --example dedup_index -- FILE...` says how much of each file is new. With
//! no files, it backs up its own program twice.

use std::error::Error;
use std::path::PathBuf;

use sha1::{Digest, Sha1};
use skipstone::{Db, KeyspaceOptions};

const CHUNK_BYTES: usize = 4096;

fn main() -> Result<(), Box<dyn Error>> {
    let mut files: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    if files.is_empty() {
        files = vec![std::env::current_exe()?; 2];
    }
    let dir = tempfile::tempdir()?;
    let db = Db::open(&dir)?;
    let index = db.keyspace_with("chunks", KeyspaceOptions::default().key_length(20))?;

    for (number, file) in files.iter().enumerate() {
        let contents = std::fs::read(file)?;
        // Each chunk's digest, and where the chunk will be found if this copy is the one kept.
        let chunks = contents.chunks(CHUNK_BYTES).enumerate();
        let offered = chunks.map(|(at, chunk)| (Sha1::digest(chunk), format!("{number}/{at}")));

        // One atomic, synced commit. Two backups that run at once never both store a chunk.
        let known = index.multi_insert_if_absent(offered)?;
        let new = known.iter().filter(|place| place.is_none()).count();
        println!("{file:?}: {new} of {} chunks are new", known.len());
    }
    Ok(db.close()?)
}
