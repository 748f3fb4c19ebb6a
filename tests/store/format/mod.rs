//! The files of each format version open, whole, in this release, and it writes what they hold.
//!
//! `tests/format-v1/` and `tests/format-v2/` are never written again. For a new version, this makes
//! the same set in another folder:
//!
//! ```sh
//! SKIPSTONE_WRITE_FORMAT=tests/format-v3 cargo test --test store format::writing
//! ```

mod opening;
mod page_reader;
mod sample;
mod upgrade;
mod writing;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

const VERSIONS: [u32; 2] = [1, 2];

/// The bytes of a folder's files, by their paths within it.
type Files = BTreeMap<PathBuf, Vec<u8>>;

/// A file or folder of a version's set.
fn committed(version: u32, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/format-v{version}")).join(name)
}

fn copy_of(version: u32, name: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    write_files(dir.path(), &read_files(&committed(version, name)));
    dir
}

fn read_files(folder: &Path) -> Files {
    let mut files = Files::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let (name, path) = (PathBuf::from(entry.file_name()), entry.path());
        if path.is_dir() {
            files.extend(
                read_files(&path).into_iter().map(|(path, bytes)| (name.join(path), bytes)),
            );
        } else {
            files.insert(name, std::fs::read(path).unwrap());
        }
    }
    files
}

fn write_files(folder: &Path, files: &Files) {
    for (name, bytes) in files {
        let path = folder.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
}
