//! A file of the manifest, opened by a store that is then read and written. The input's first bytes
//! say which it is: a copy of the edits, the marker, or the one file of format 1.
#![no_main]

use skipstone_fuzz::store::{file, use_alone, use_with};

const FORMAT_1_START: &[u8] = b"SKIPMAN\n\x01\0\0\0";

skipstone_fuzz::target!(samples, read);

fn samples() -> Vec<Vec<u8>> {
    // Their last four bytes are the checksum, which must be zero here.
    let format_1 = [
        &include_bytes!("../../tests/format-v1/store/MANIFEST")[..],
        include_bytes!("../../tests/format-v1/export/MANIFEST"),
    ];
    let format_1 = format_1.map(|bytes| [&bytes[..bytes.len() - 4], &[0; 4]].concat());
    // This one lists no file, so it opens and is upgraded: four counters, the time, no logs, no
    // keyspaces and the checksum.
    let empty = [FORMAT_1_START, &[0, 0, 1, 0, 0, 0, 0], &[0; 4]].concat();
    [file("MANIFEST.a"), file("MANIFEST"), empty].into_iter().chain(format_1).collect()
}

fn read(bytes: &[u8]) -> skipstone::Result<()> {
    if bytes.starts_with(FORMAT_1_START) {
        use_alone("MANIFEST", bytes)
    } else if bytes.starts_with(b"SKIPMAN\n") {
        use_with(&["MANIFEST"], bytes)
    } else {
        // With one copy left whole, the store would go by that.
        use_with(&["MANIFEST.a", "MANIFEST.b"], bytes)
    }
}
