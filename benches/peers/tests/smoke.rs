//! The whole program, run as its users run it.

use std::fs;
use std::process::{Command, Output};

fn peers(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_peers")).args(arguments).output().unwrap()
}

fn succeed(arguments: &[&str]) {
    let output = peers(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn every_case_runs_and_its_report_can_be_made_again() {
    let (stores, out) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let [stores_path, out_path] = [&stores, &out].map(|dir| dir.path().to_str().unwrap());
    succeed(&["--smoke", "--dir", stores_path, "--out", out_path]);
    assert_eq!(fs::read_dir(&stores).unwrap().count(), 0, "the stores are deleted");

    // Running one case again replaces it and keeps the others.
    succeed(&["--smoke", "--case", "urls", "--out", out_path]);
    let files = ["results.md", "chart.svg"].map(|name| out.path().join(name));
    let read = || files.each_ref().map(|path| fs::read_to_string(path).unwrap());
    let first = read();
    assert_eq!(first[0].matches("### ").count(), 14);

    files.iter().for_each(|path| fs::remove_file(path).unwrap());
    succeed(&["--render", out_path]);
    assert_eq!(read(), first);
}

#[test]
fn an_unknown_name_is_refused_with_the_known_ones() {
    let output = peers(&["--smoke", "--rows", "gets"]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("get-absent, get-present"));
}
