//! Filter files through the public interface: answers, growth, damage and rival writers.

use std::ops::Range;
use std::path::{Path, PathBuf};

use skipstone_filter::Kind;
use skipstone_sharded::{Error, FileAdder, FileBuilder, FilterFile, Report, Spec};
use tempfile::TempDir;

fn items(numbers: Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("user:{number}")).collect()
}

fn place() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("filter");
    (folder, path)
}

fn build(path: &Path, spec: Spec, numbers: Range<u32>) -> Report {
    let mut builder = FileBuilder::new(path, spec).unwrap();
    // Every item comes twice, and repeats must take no room.
    items(numbers).iter().for_each(|item| (0..2).for_each(|_| builder.push(item).unwrap()));
    builder.commit(|_, _| ()).unwrap()
}

fn add(path: &Path, numbers: Range<u32>) -> Report {
    let mut adder = FileAdder::new(path, None).unwrap();
    items(numbers).iter().for_each(|item| adder.push(item).unwrap());
    adder.commit(|_, _| ()).unwrap()
}

fn share_found(filter: &FilterFile, numbers: Range<u32>) -> f64 {
    let answers = filter.contains_many(&items(numbers)).unwrap();
    answers.iter().filter(|&&found| found).count() as f64 / answers.len() as f64
}

const ABSENT: Range<u32> = 1_000_000..1_200_000;

#[test]
fn any_number_of_shards_holds_every_item_at_the_rate() {
    let (_folder, path) = place();
    for (kind, most_bits) in [(Kind::Bloom, 10.3), (Kind::Ribbon, 7.1)] {
        for shards in [None, Some(7)] {
            let report = build(&path, Spec { kind, shards, ..Spec::default() }, 0..50_000);
            assert_eq!(report.total(|shard| shard.items), 50_000);
            assert_eq!((report.shards.len(), report.warnings()), (shards.unwrap_or(1), vec![]));
            assert!(8.0 * path.metadata().unwrap().len() as f64 / 50_000.0 < most_bits);

            let filter = FilterFile::open(&path).unwrap();
            assert_eq!(share_found(&filter, 0..50_000), 1.0);
            assert!((0.008..0.011).contains(&share_found(&filter, ABSENT)));
        }
        build(&path, Spec { kind, shards: Some(300), ..Spec::default() }, 0..1);
        let sparse = FilterFile::open(&path).unwrap();
        assert!(sparse.contains("user:0").unwrap() && share_found(&sparse, ABSENT) < 0.001);
    }
}

#[test]
fn a_filter_fills_its_capacity_and_then_grows_at_the_rate() {
    let (_folder, path) = place();
    build(&path, Spec { capacity: Some(8000), shards: Some(4), ..Spec::default() }, 0..0);
    let full = add(&path, 0..8000);
    assert_eq!((full.total(|shard| shard.sub_filters), full.warnings()), (4, vec![]));

    add(&path, 8000..10_000);
    let grown = add(&path, 0..200_000);
    assert!(matches!(&grown.warnings()[..], [warning] if warning.starts_with("overfill: 4 of 4")));
    let filter = FilterFile::open(&path).unwrap();
    assert_eq!(share_found(&filter, 0..200_000), 1.0);
    let rate = share_found(&filter, ABSENT);
    assert!(rate < 0.0125 && (rate - grown.estimated_rate()).abs() < 0.001, "{rate}");
}

#[test]
fn every_changed_byte_and_every_cut_is_refused() {
    let (_folder, path) = place();
    build(&path, Spec { shards: Some(2), metadata: b"mine".to_vec(), ..Spec::default() }, 0..20);
    add(&path, 20..21);
    assert_eq!(FilterFile::open(&path).unwrap().metadata(), b"mine");
    let whole = std::fs::read(&path).unwrap();
    let open = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        assert!(FilterFile::inspect(&path).is_err());
        FilterFile::open(&path)
    };
    for offset in 0..whole.len() {
        let mut changed = whole.clone();
        changed[offset] ^= 1 << (offset % 8);
        assert!(open(&changed).is_err() && open(&whole[..offset]).is_err(), "at {offset}");
    }
    assert!(matches!(open(&[&whole[..], &[0]].concat()), Err(Error::Damaged { .. })));
    let added = FileAdder::new(&path, None).unwrap().commit(|_, _| ());
    assert!(matches!(added, Err(Error::Damaged { .. })), "an add must not hide damage");
}

#[test]
fn other_files_are_never_replaced_or_removed() {
    let (folder, path) = place();
    std::fs::write(&path, "my only list\n").unwrap();
    for path in [&path, folder.path()] {
        assert!(matches!(FileBuilder::new(path, Spec::default()), Err(Error::NotAFilter(_))));
        assert!(matches!(FileAdder::new(path, None), Err(Error::NotAFilter(_))));
        assert!(matches!(FilterFile::remove(path), Err(Error::NotAFilter(_))));
    }
    assert_eq!(std::fs::read(&path).unwrap(), b"my only list\n");
}

#[test]
fn rival_adders_lose_nothing_and_readers_keep_their_filter() {
    let (folder, path) = place();
    build(&path, Spec { rate: 1e-6, ..Spec::default() }, 0..100);
    let before = FilterFile::open(&path).unwrap();
    std::thread::scope(|scope| {
        for start in (100..900).step_by(100) {
            let path = &path;
            scope.spawn(move || add(path, start..start + 100));
        }
    });
    assert_eq!(share_found(&FilterFile::open(&path).unwrap(), 0..900), 1.0);
    assert_eq!((share_found(&before, 0..100), share_found(&before, 100..900)), (1.0, 0.0));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_reader_keeps_its_filter_when_the_file_is_overwritten_in_place() {
    let (folder, path) = place();
    let (spec, other) = (Spec { rate: 1e-6, ..Spec::default() }, folder.path().join("other"));
    build(&path, spec.clone(), 0..20_000);
    build(&other, spec, 20_000..40_000);
    let (reader, mut adder) =
        (FilterFile::open(&path).unwrap(), FileAdder::new(&path, None).unwrap());
    let answers = || (share_found(&reader, 0..20_000), share_found(&reader, 20_000..21_000));
    // As `cp` does it: the same file is emptied, and then filled.
    let mut file = std::fs::File::create(&path).unwrap();
    assert_eq!(answers(), (1.0, 0.0));
    std::io::copy(&mut std::fs::File::open(&other).unwrap(), &mut file).unwrap();
    assert_eq!(answers(), (1.0, 0.0));

    adder.push("late").unwrap();
    assert!(matches!(adder.commit(|_, _| ()), Err(Error::Damaged { .. })));
    assert_eq!(std::fs::read(&path).unwrap(), std::fs::read(&other).unwrap());
}

#[test]
fn readers_come_and_go_while_a_writer_has_its_turn() {
    let (folder, path) = place();
    build(&path, Spec { rate: 1e-6, ..Spec::default() }, 0..100);
    let mut adder = FileAdder::new(&path, None).unwrap();
    adder.push("user:100").unwrap();
    assert_eq!(share_found(&FilterFile::open(&path).unwrap(), 0..100), 1.0);
    // Where an open file cannot be replaced, the commit must wait for this one to be closed.
    let slow_reader = std::fs::File::open(&path).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| adder.commit(|_, _| ()).unwrap());
        std::thread::sleep(std::time::Duration::from_millis(300));
        drop(slow_reader);
    });
    assert_eq!(share_found(&FilterFile::open(&path).unwrap(), 0..101), 1.0);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn the_lock_of_a_killed_writer_is_cleared_away() {
    let (folder, path) = place();
    std::fs::write(folder.path().join(".filter.lock"), "").unwrap();
    build(&path, Spec::default(), 0..10);
    FilterFile::remove(&path).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

/// NFS refuses the lock otherwise. SMB and Windows would keep readers out of a locked filter.
#[test]
#[cfg(target_os = "linux")]
fn a_writer_locks_a_file_that_is_open_for_writing_and_is_not_the_filter() {
    let (folder, path) = place();
    build(&path, Spec::default(), 0..10);
    let _adder = FileAdder::new(&path, None).unwrap();
    let folder = folder.path().canonicalize().unwrap();
    let describe = |descriptor: std::fs::DirEntry| {
        let file = descriptor.path().read_link().ok()?;
        let info = Path::new("/proc/self/fdinfo").join(descriptor.file_name());
        let info = std::fs::read_to_string(info).ok().filter(|info| info.contains("lock:"))?;
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        let is_writable = u32::from_str_radix(flags.trim(), 8).unwrap() & 3 != 0;
        Some((file.strip_prefix(&folder).ok()?.to_owned(), is_writable))
    };
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().map(Result::unwrap);
    assert_eq!(Vec::from_iter(descriptors.filter_map(describe)), [(".filter.lock".into(), true)]);
}
