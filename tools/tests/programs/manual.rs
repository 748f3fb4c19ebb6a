//! Runs the commands of `docs/tools.md` and `docs/operations.md` from top to bottom, as a reader would.
//!
//! A page's figures are of one machine's files. So the commands get stand-ins for those files,
//! and each must fail, print or stay quiet just where the page shows that it does.

use std::fmt::Write;
use std::path::Path;

use skipstone::{Db, Keyspace};

use crate::support::Sandbox;
use crate::watching::wait_until_posted;

/// Parts of the commands whose output must be just what the page shows.
const SAME_EVERYWHERE: [&str; 6] =
    [" slot ", " size ", "--absent --count", "get known 0cc", "check blocked", "check networks"];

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

fn read_page(name: &str) -> String {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name);
    let page = std::fs::read_to_string(page).unwrap();
    assert_eq!(examples(&page).count(), page.matches("\n$ ").count());
    page
}

/// Runs a command, with the sandbox for the root directory, and returns its status and all that it prints.
fn run(sandbox: &Sandbox, command: &str) -> (Option<i32>, String) {
    let ran = sandbox.shell(&format!("exec 2>&1; {}", command.replace(" /", " ")));
    (ran.status.code(), String::from_utf8_lossy(&ran.stdout).into())
}

#[test]
fn the_examples_run_in_order() {
    let (page, sandbox) = (read_page("tools.md"), Sandbox::new());
    write_stand_ins(&sandbox);
    let env_digest = sandbox.stdout("md5sum usr/bin/env");
    let page = page.replace("1b55b9073f3d6afd23952113797e3d8d", &env_digest[..32]);
    for (command, shown) in examples(&page) {
        let (status, printed) = run(&sandbox, command);
        let context = format!("$ {command}\n{printed}");
        let fails = shown.starts_with("error:");
        assert_eq!(status, Some(if fails { 2 } else { 0 }), "{context}");
        if fails || SAME_EVERYWHERE.iter().any(|part| command.contains(part)) {
            assert_eq!(printed.trim_end(), shown, "{context}");
        } else {
            assert_eq!(printed.is_empty(), shown.is_empty(), "{context}");
        }
    }
}

/// The words of a text, without its numbers, their units, and the slashes that start paths.
fn words(text: &str) -> Vec<&str> {
    let is_unit = |word: &str| ["B", "KiB", "MiB"].contains(&word.trim_end_matches([',', ';']));
    let words = text.split_whitespace().map(|word| word.trim_start_matches('/'));
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit()) && !is_unit(word)).collect()
}

/// The service that the page speaks of.
fn start_service(sandbox: &Sandbox) -> (Db, Keyspace) {
    let db = Db::open(sandbox.path("shop")).unwrap();
    let [users, sessions] = ["users", "sessions"].map(|name| db.keyspace(name).unwrap());
    users.ingest((0..50_000).map(|at| (format!("user{at}"), format!("name {at}")))).unwrap();
    for at in 0..100 {
        sessions.insert(format!("session{at}"), "").unwrap();
    }
    for at in 0..20_000 {
        users.get(format!("user{}", 7 * at)).unwrap();
    }
    wait_until_posted(&db);
    (db, sessions)
}

#[test]
fn an_operator_can_follow_the_page_on_operations() {
    let (page, sandbox) = (read_page("operations.md"), Sandbox::new());
    let folder = format!("{}/", sandbox.path("").canonicalize().unwrap().display());
    let mut service = Some(start_service(&sandbox));
    for section in page.split("\n## ") {
        service.take_if(|_| section.starts_with("Repairing"));
        for (command, shown) in examples(section) {
            if let Some((_, sessions)) = service.as_ref().filter(|_| command.contains(" backup ")) {
                sessions.insert("the latest", command).unwrap();
            }
            let (status, printed) = run(&sandbox, command);
            let printed = printed.replace(&folder, "");
            println!("$ {command}\n{printed}");
            let fails = shown.lines().any(|line| line.starts_with("error:"));
            assert_eq!((words(&printed), status), (words(shown), Some(if fails { 2 } else { 0 })));
        }
    }
}
