//! What the calls promise, on whatever system runs this.

use std::fs::{self, File};
use std::io::ErrorKind;

use skipstone_os::{read_exact_at, remove_file, sync_dir, write_all_at};

#[test]
fn threads_that_share_a_file_each_reach_their_own_offset() {
    let file = &tempfile::tempfile().unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4u64 {
            scope.spawn(move || {
                for offset in (0..500).map(|round| 8 * (4 * round + thread)) {
                    let mut found = [0; 8];
                    write_all_at(file, &offset.to_le_bytes(), offset).unwrap();
                    read_exact_at(file, &mut found, offset).unwrap();
                    assert_eq!(u64::from_le_bytes(found), offset);
                }
            });
        }
    });
    let mut whole = [0; 16_000];
    read_exact_at(file, &mut whole, 0).unwrap();
    assert!(whole.into_iter().eq((0..16_000).step_by(8).flat_map(u64::to_le_bytes)));
    for offset in [1, 16_000, 20_000] {
        let error = read_exact_at(file, &mut whole, offset).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
    }
}

#[test]
fn a_removed_file_gives_up_its_name_at_once_and_stays_readable() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, "old").unwrap();
    let (reader, mut found) = (File::open(&path).unwrap(), [0; 3]);
    remove_file(&path).unwrap();
    assert_eq!(File::open(&path).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(remove_file(&path).unwrap_err().kind(), ErrorKind::NotFound);

    write_all_at(&File::create_new(&path).unwrap(), b"new", 0).unwrap();
    read_exact_at(&reader, &mut found, 0).unwrap();
    drop(reader);
    assert_eq!((&found, fs::read(&path).unwrap()), (b"old", b"new".to_vec()));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_directory_is_synced_only_if_it_is_there() {
    let folder = tempfile::tempdir().unwrap();
    sync_dir(folder.path()).unwrap();
    assert_eq!(sync_dir(&folder.path().join("missing")).unwrap_err().kind(), ErrorKind::NotFound);
}
