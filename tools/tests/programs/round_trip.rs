//! What `scan` prints loads back without loss, or `scan` says to use hex.

use skipstone::Db;

use crate::support::Sandbox;

fn contents(sandbox: &Sandbox, store: &str, keyspace: &str) -> Vec<(Vec<u8>, Vec<u8>)> {
    let keyspace =
        Db::builder(sandbox.path(store)).open_read_only().unwrap().keyspace(keyspace).unwrap();
    keyspace
        .iter()
        .map(|entry| entry.map(|(key, value)| (key.into(), value.into())).unwrap())
        .collect()
}

#[test]
fn awkward_keys_and_values_load_back() {
    const PIECES: [&[u8]; 16] = [
        b"a",
        b"b",
        b"7",
        b"0x",
        b",",
        b":",
        b";",
        b"|",
        b"#",
        b"\"",
        b" ",
        b"\t",
        b"\r",
        b"\xff",
        b"\0",
        "\u{feff}".as_bytes(),
    ];
    let mut random = fastrand::Rng::with_seed(8);
    let sandbox = Sandbox::new();
    let db = Db::open(sandbox.path("old")).unwrap();
    let mut as_text = 0;
    for case in 0..40 {
        // Early cases draw on few pieces, so that plenty of them can go as text.
        let mut text = || {
            (0..random.usize(usize::from(case < 30)..4))
                .flat_map(|_| PIECES[random.usize(..5 + case * 11 / 39)].to_vec())
                .collect::<Vec<_>>()
        };
        let name = format!("case{case}");
        db.keyspace(&name).unwrap().ingest((0..3).map(|_| (text(), text()))).unwrap();

        let mut flags = format!("--keyspace {name}");
        let scan = sandbox.shell(&format!("skipstone scan old {flags} > dump"));
        if scan.status.success() {
            as_text += 1;
            flags += " --keys text";
        } else {
            assert!(String::from_utf8_lossy(&scan.stderr).ends_with(" hex\n"), "{scan:?}");
            flags += " --keys hex --values hex";
            sandbox.stdout(&format!("skipstone scan old {flags} > dump"));
        }
        sandbox.stdout(&format!("skipstone load new dump {flags} --key-column 1 --value-column 2"));
        assert_eq!(contents(&sandbox, "new", &name), contents(&sandbox, "old", &name));
    }
    assert!((10..30).contains(&as_text), "both paths are tried: {as_text}");
}
