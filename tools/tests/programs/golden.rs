//! Runs the transcripts in `golden/`, each in an empty folder, and compares what they print.
//!
//! A line that starts with `$ ` is a shell command. What it prints follows: standard output, then
//! standard error with `! ` before each line, then any exit status but 0. Lines that start with
//! `//` are remarks. After a change that is meant, `UPDATE_GOLDEN=1 cargo test` rewrites the files.

use std::fmt::Write;
use std::path::Path;

use crate::support::Sandbox;

/// Sizes and times change with the table format and the machine, so transcripts pipe such reports
/// through `shape`, and other tests check their numbers.
const PRELUDE: &str =
    r"shape() { sed -E 's/[0-9][0-9,.]*( [KMG]?i?B)?/N/g; s/(█)+//g; s/ +/ /g; s/ $//'; }";

fn replay(transcript: &str) -> String {
    let sandbox = Sandbox::new();
    let mut replayed = String::new();
    for line in transcript.lines() {
        if line.starts_with("//") {
            writeln!(replayed, "{line}").unwrap();
        }
        let Some(command) = line.strip_prefix("$ ") else { continue };
        let ran = sandbox.shell(&format!("{PRELUDE}\n{command}"));
        write!(replayed, "{line}\n{}", String::from_utf8_lossy(&ran.stdout)).unwrap();
        for message in String::from_utf8_lossy(&ran.stderr).lines() {
            let timeless = message.rsplit_once(" in ").filter(|_| message.ends_with(" s"));
            writeln!(replayed, "! {}", timeless.map_or(message, |(start, _)| start)).unwrap();
        }
        if !ran.status.success() {
            writeln!(replayed, "[exit {}]", ran.status.code().unwrap()).unwrap();
        }
    }
    let folder = sandbox.path("").canonicalize().unwrap();
    replayed.replace(&format!("{}/", folder.display()), "")
}

fn check(name: &str) {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/programs/golden/{name}.txt"));
    let expected = std::fs::read_to_string(&path).unwrap();
    let actual = replay(&expected);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        return std::fs::write(path, actual).unwrap();
    }
    for (index, (actual, expected)) in actual.lines().zip(expected.lines()).enumerate() {
        assert_eq!(actual, expected, "{}:{}", path.display(), index + 1);
    }
    assert_eq!(actual, expected);
}

macro_rules! transcripts {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name));
        }
    )*};
}

transcripts!(hash_list, text_keys, typed_keys, upkeep, sharding, sstdump, filter);
