//! What the scenarios share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{Builder, Db, Durability, Keyspace};

use crate::this_test::this_test;

pub const PATH: &str = "/data/db";

/// How much to do in `cargo test`, and in the long form.
pub fn effort<T>(quick: T, long: T) -> T {
    if std::env::var_os("SKIPSTONE_LONG").is_some() { long } else { quick }
}

/// A store so small that a few writes make it flush and compact.
pub fn builder(disk: &MemoryFs) -> Builder {
    Db::builder(PATH).file_system(disk.clone()).memory_budget(16 << 10)
}

/// A store that keeps a test's few writes in its log, even when it is closed.
pub fn open_roomy(disk: &MemoryFs) -> (Db, Keyspace) {
    let db = builder(disk).memory_budget(8 << 20).open().unwrap();
    let keyspace = db.keyspace("k").unwrap();
    (db, keyspace)
}

/// Writes `value` under each of `keys`, in one batch.
pub fn commit(db: &Db, durability: Durability, keys: &[&str], value: impl AsRef<[u8]>) {
    let (mut batch, keyspace) = (db.batch(), db.keyspace("k").unwrap());
    keys.iter().for_each(|key| batch.insert(&keyspace, key, &value));
    batch.set_durability(durability);
    batch.commit().unwrap();
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub fn keys_of(keyspace: &Keyspace) -> Vec<String> {
    keyspace.iter().map(|entry| text(&entry.unwrap().0)).collect()
}

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn files_in(disk: &MemoryFs, directory: impl AsRef<Path>) -> Files {
    let names = disk.list(directory.as_ref()).unwrap_or_default();
    let paths = names.into_iter().map(|name| directory.as_ref().join(name));
    // A background thread may remove a file meanwhile.
    paths.filter_map(|path| Some((path.clone(), disk.map(&path).ok()?.mapped()?.into()))).collect()
}

/// The committed files of a store of format 1, as they would lie at [`PATH`].
pub fn files_of_format_1(name: &str) -> Files {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v1").join(name);
    let read = |file: std::fs::DirEntry| {
        (Path::new(PATH).join(file.file_name()), std::fs::read(file.path()).unwrap())
    };
    folder.read_dir().unwrap().map(|file| read(file.unwrap())).collect()
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension() == Some(extension.as_ref())
}

/// The store's newest log.
pub fn newest_log(disk: &MemoryFs) -> (PathBuf, Vec<u8>) {
    files_in(disk, PATH).into_iter().rfind(|file| has_extension(&file.0, "wal")).unwrap()
}

/// Where a log's last record ends, if its last byte is not zero.
pub fn end_of_records(log: &[u8]) -> usize {
    log.iter().rposition(|&byte| byte != 0).unwrap() + 1
}

/// Durably replaces a file's bytes.
pub fn overwrite(disk: &MemoryFs, path: &Path, bytes: &[u8]) {
    let file = disk.reopen(path).unwrap();
    file.set_len(0).and_then(|()| file.write_at(bytes, 0)).and_then(|()| file.sync()).unwrap();
}

/// Runs the current test again in a process of its own. There, [`task_from_parent`] is `task`.
pub fn run_in_child(task: &Path) {
    run_to_success(this_test(&[]), task);
}

/// As [`run_in_child`], after the shell command `first`.
#[cfg(unix)]
pub fn run_in_child_after(first: &str, task: &Path) {
    run_to_success(this_test(&["sh", "-c", &format!("{first} && exec \"$@\""), "sh"]), task);
}

fn run_to_success(mut test: Command, task: &Path) {
    let output = test.env("SKIPSTONE_CHILD_TASK", task).output().unwrap();
    let report = text(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}{}", text(&output.stderr));
}

pub fn task_from_parent() -> Option<PathBuf> {
    std::env::var_os("SKIPSTONE_CHILD_TASK").map(PathBuf::from)
}
