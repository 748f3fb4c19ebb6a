//! Runs the commands of `docs/tools.md` from top to bottom, as a reader would.
//!
//! The page's figures are of one machine's files. So the commands get stand-ins for those files,
//! and each must fail, print or stay quiet just where the page shows that it does.

use std::fmt::Write;
use std::path::Path;

use crate::support::Sandbox;

/// Parts of the commands whose output must be just what the page shows.
const SAME_EVERYWHERE: [&str; 7] = [
    " slot ",
    " size ",
    "--absent --count",
    "get known 0cc",
    " backup ",
    "check blocked",
    "check networks",
];

/// Each command with what the page shows after it.
fn examples(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let blocks = page.split("```console").skip(1).filter_map(|rest| rest.split("\n```").next());
    let examples = blocks.flat_map(|block| block.split("\n$ ").skip(1));
    examples.map(|example| example.split_once('\n').unwrap_or((example, "")))
}

fn write_stand_ins(sandbox: &Sandbox) {
    sandbox.stdout("mkdir -p var/lib/dpkg/info usr/bin usr/share/dict etc");
    sandbox.stdout("for file in usr/bin/env usr/share/dict/words etc/passwd etc/group; do echo $file > $file; done");
    let (mut list, mut random) =
        (sandbox.stdout("md5sum usr/bin/env"), fastrand::Rng::with_seed(1));
    for file in 0..30_000 {
        writeln!(list, "{:032x}  usr/share/{file}", random.u128(..)).unwrap();
    }
    std::fs::write(sandbox.path("var/lib/dpkg/info/all.md5sums"), list).unwrap();
}

#[test]
fn the_examples_run_in_order() {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/tools.md");
    let page = std::fs::read_to_string(page).unwrap();
    assert_eq!(examples(&page).count(), page.matches("\n$ ").count());
    let sandbox = Sandbox::new();
    write_stand_ins(&sandbox);
    let env_digest = sandbox.stdout("md5sum usr/bin/env");
    let page = page.replace("1b55b9073f3d6afd23952113797e3d8d", &env_digest[..32]);
    for (command, shown) in examples(&page) {
        let ran = sandbox.shell(&format!("exec 2>&1; {}", command.replace(" /", " ")));
        let printed = String::from_utf8_lossy(&ran.stdout);
        let context = format!("$ {command}\n{printed}");
        let fails = shown.starts_with("error:");
        assert_eq!(ran.status.code(), Some(if fails { 2 } else { 0 }), "{context}");
        if fails || SAME_EVERYWHERE.iter().any(|part| command.contains(part)) {
            assert_eq!(printed.trim_end(), shown, "{context}");
        } else {
            assert_eq!(printed.is_empty(), shown.is_empty(), "{context}");
        }
    }
}
