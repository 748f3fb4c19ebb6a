//! The programs remember each keyspace's key type as they did in `tests/format-v2/programs/`.

use std::path::Path;

use skipstone::Db;

use crate::support::Sandbox;

/// A keyspace: its name, the flags and the lines that it was loaded with, and its metadata. Then a key
/// that only its type finds, and what `scan` prints.
type Case<'a> = (&'a str, &'a str, &'a str, &'a [u8], &'a str, &'a str);

const KEYSPACES: [Case; 6] = [
    ("text", "--value-column 2", "Key,value", b"skf1tt\0\0", "Key", "Key\tvalue"),
    ("hex", "--keys hex", UPPER_MD5, b"skf1h-\x10\0", MD5, MD5),
    ("digests", "--keys text", UPPER_MD5, b"skf1d-\0\0", UPPER_MD5, UPPER_MD5),
    (
        "domain",
        "--keys domain",
        "Bücher.Example",
        b"skf1n-\0\0\x02",
        "BÜCHER.example.",
        "xn--bcher-kva.example",
    ),
    (
        "ip",
        "--keys ip --value-column 2 --values hex",
        "10.0.0.0/8,0A\n2001:DB8::/32,0B",
        b"skf1ih\0\0\x08\x40",
        "2001:db8::7",
        "10.0.0.0/8\t0a\n2001:db8::/32\t0b",
    ),
    (
        "email",
        "--keys email",
        "Zoë@Mail.Example",
        b"skf1e-\0\0",
        "ZOE\u{308}@mail.example",
        "zoë@mail.example",
    ),
];
const MD5: &str = "d41d8cd98f00b204e9800998ecf8427e";
const UPPER_MD5: &str = "D41D8CD98F00B204E9800998ECF8427E";

#[test]
fn key_types_are_stored_and_read_as_in_the_committed_store() {
    let sandbox = Sandbox::new();
    let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/format-v2/programs");
    for (name, flags, lines, metadata, asked, scanned) in KEYSPACES {
        sandbox.stdout(&format!("echo '{lines}' | skipstone load new --keyspace {name} {flags}"));
        for store in [&committed, &sandbox.path("new")] {
            let keyspace = Db::builder(store).open_read_only().unwrap().keyspace(name).unwrap();
            assert_eq!(keyspace.config().metadata, metadata, "{name}");
            let place = format!("'{}' --keyspace {name}", store.display());
            assert_eq!(sandbox.stdout(&format!("skipstone scan {place}")).trim_end(), scanned);
            sandbox.stdout(&format!("skipstone get {place} {asked}"));
        }
    }
}
