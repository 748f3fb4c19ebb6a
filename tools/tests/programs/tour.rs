//! Keeps `docs/tour.md` true: its commands print just what it shows, and its files exist.
//!
//! After a change that is meant, `UPDATE_GOLDEN=1 cargo test` rewrites the page's output.

use std::path::{Path, PathBuf};

use crate::support::Sandbox;

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn the_commands_print_what_the_page_shows() {
    let (path, sandbox) = (in_project("docs/tour.md"), Sandbox::new());
    let page = std::fs::read_to_string(&path).unwrap();
    let (mut replayed, mut is_console) = (String::new(), false);
    for line in page.split_inclusive('\n') {
        let command = line.strip_prefix("$ ").filter(|_| is_console);
        if !is_console || command.is_some() || line.starts_with("```") {
            replayed += line;
        }
        if let Some(command) = command {
            replayed += &sandbox.stdout(&format!("export LC_ALL=C; {command}"));
        } else if line.starts_with("```") {
            is_console = line == "```console\n";
        }
    }
    let folder = sandbox.path("").canonicalize().unwrap();
    let replayed = replayed.replace(&format!("{}/", folder.display()), "");
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        return std::fs::write(path, replayed).unwrap();
    }
    replayed.lines().zip(page.lines()).for_each(|(printed, shown)| assert_eq!(printed, shown));
    assert_eq!(replayed.len(), page.len());
}

#[test]
fn the_files_to_read_exist() {
    let page = std::fs::read_to_string(in_project("docs/tour.md")).unwrap();
    let files: Vec<_> = page.split('`').filter(|quoted| quoted.ends_with(".rs")).collect();
    let missing: Vec<_> = files.iter().filter(|file| !in_project(file).exists()).collect();
    assert!(files.len() > 20 && missing.is_empty(), "{missing:?}");
}
