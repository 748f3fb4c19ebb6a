//! The whole program, run as its users run it.

use std::fs;
use std::process::{Command, Output};

fn peers(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_peers")).args(arguments).output().unwrap()
}

/// The progress lines of a run that must succeed.
fn succeed(arguments: &[&str]) -> String {
    let output = peers(arguments);
    let progress = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{progress}");
    progress.into()
}

#[test]
fn every_case_runs_and_its_report_can_be_made_again() {
    let (stores, out) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let [stores_path, out_path] = [&stores, &out].map(|dir| dir.path().to_str().unwrap());
    let progress = succeed(&["--smoke", "--dir", stores_path, "--out", out_path]);
    assert_eq!(fs::read_dir(&stores).unwrap().count(), 0, "the stores are deleted");

    // Running one case again replaces it and keeps the others.
    succeed(&["--smoke", "--case", "urls", "--out", out_path]);
    let files = ["results.md", "chart.svg"].map(|name| out.path().join(name));
    let read = || files.each_ref().map(|path| fs::read_to_string(path).unwrap());
    let first = read();
    let has_loop_device = !progress.contains("read-ahead: skipped: a loop device needs");
    assert_eq!(first[0].matches("### ").count(), 26 + 2 * usize::from(has_loop_device));

    files.iter().for_each(|path| fs::remove_file(path).unwrap());
    succeed(&["--render", out_path]);
    assert_eq!(read(), first);
}

#[test]
fn kept_stores_are_loaded_once_and_no_row_changes_them() {
    let shelf = tempfile::tempdir().unwrap();
    let loads = |more: &[&str]| {
        let keep = ["--smoke", "--case", "cold", "--keep", shelf.path().to_str().unwrap()];
        let choice =
            ["--engines", "skipstone,fjall,lmdb,parity", "--rows", "cold-seek,cold-insert"];
        succeed(&[&keep[..], &choice, more].concat()).matches("  loaded ").count()
    };
    assert_eq!(loads(&["--load-only"]), 4);
    // The second run's inserts would find the first's, and its scans would return them.
    assert_eq!([loads(&[]), loads(&["--reload"])], [0, 1]);
    assert_eq!(fs::read_dir(&shelf).unwrap().count(), 4, "the copies are deleted");
}

#[test]
fn transfers_leave_the_right_balances_in_every_engine() {
    let output = peers(&["--smoke", "--transactions"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8_lossy(&output.stdout).matches("| transfer, ").count(), 3);
}

#[test]
fn an_unknown_name_is_refused_with_the_known_ones() {
    let output = peers(&["--smoke", "--rows", "gets"]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("get-absent, get-present"));
}
