//! `skipstone repair` and `sstdump log`, on stores with real damage.

use std::path::Path;

use serde_json::json;

use crate::support::Sandbox;

fn change(path: &Path, pattern: &[u8], change: impl FnOnce(&mut [u8])) {
    let mut bytes = std::fs::read(path).unwrap();
    let at = bytes.windows(pattern.len()).position(|window| window == pattern).unwrap();
    change(&mut bytes[at..][..pattern.len()]);
    std::fs::write(path, bytes).unwrap();
}

/// The exit status, standard output and standard error.
fn run(sandbox: &Sandbox, script: &str) -> (i32, String, String) {
    let ran = sandbox.shell(script);
    let [out, errors] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (ran.status.code().unwrap(), out, errors)
}

#[test]
fn repair_tells_the_lost_keys_as_they_were_loaded_and_a_dry_run_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.stdout("printf 'aa01\\nbbbbbb\\ncc03\\n' > keys && skipstone load s keys --keys hex");
    assert_eq!(sandbox.stdout("skipstone repair s"), "ok: there is nothing to repair\n");
    change(&sandbox.tables("s")[0], &[0xbb; 3], |key| key[1] = 0);

    let before = sandbox.stdout("md5sum s/*");
    let (status, out, errors) = run(&sandbox, "skipstone repair s --dry-run");
    let lost = "in 'default', partition 0, 1 key after 'aa01' and before 'cc03'";
    assert_eq!(
        (status, out),
        (2, format!("would lose: {lost}\ncan be repaired; nothing was changed\n"))
    );
    assert!(errors.starts_with("error: ") && errors.contains("000001.sst is damaged"));
    assert_eq!(sandbox.stdout("md5sum s/*"), before);

    let report = sandbox.json("skipstone repair s --json");
    let range = &report["lost_ranges"][0];
    assert_eq!(
        [&range["from"], &range["to"], &range["keys"]],
        [&json!("aa0100"), &json!("cc03"), &json!(1)]
    );
    assert_eq!(sandbox.stdout("skipstone verify s >&2 && skipstone scan s"), "aa01\ncc03\n");
    assert!(sandbox.path("s/set-aside-1/000001.sst").exists());
    assert!(sandbox.stdout("skipstone repair s").contains("set-aside-1/REPORT"));
}

#[test]
fn a_log_is_printed_past_damage_and_without_a_manifest() {
    let sandbox = Sandbox::new();
    {
        let db = skipstone::Db::open(sandbox.path("s")).unwrap();
        let (keyspace, mut batch) = (db.keyspace("k\u{1b}").unwrap(), db.batch());
        batch.insert(&keyspace, "a\n", "\u{1b}[2J");
        batch.remove(&keyspace, "b");
        batch.commit().unwrap();
        keyspace.insert("c", "the middle one").unwrap();
        keyspace.remove_range("x".."y").unwrap();
    }
    let writes =
        |out: &str| Vec::from_iter(out.lines().filter(|it| !it.starts_with('#')).map(String::from));
    let [a, b, c, x] = [
        "a\\n\t#1\tput\t\\x1b[2J",
        "b\t#2\tdelete",
        "c\t#3\tput\tthe middle one",
        "x\t#4\trange delete\tup to y",
    ];
    let whole = sandbox.stdout("sstdump log s");
    assert!(whole.starts_with("# s/000001.wal, batch at offset 40\n"), "{whole}");
    assert_eq!(writes(&whole), [a, b, c, x].map(|write| format!("k\\x1b\t{write}")));
    let first = sandbox.json("sstdump log s/000001.wal --json | head -n 1");
    assert_eq!([&first["writes"][0]["key"], &first["writes"][1]["kind"]], ["a\n", "delete"]);

    change(&sandbox.path("s/000001.wal"), b"middle", |bytes| bytes.fill(0));
    assert_eq!(run(&sandbox, "skipstone scan s").0, 2);
    for (first, keyspace) in [("true", "k\\x1b"), ("rm s/MANIFEST*", "keyspace 0")] {
        let (status, out, errors) = run(&sandbox, &format!("{first}; sstdump log s"));
        assert_eq!(
            (status, writes(&out)),
            (2, [a, b, x].map(|it| format!("{keyspace}\t{it}")).into())
        );
        assert!(errors.contains("writes #3 to #3 cannot be read"), "{errors}");
    }
}
