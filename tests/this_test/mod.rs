//! Starting a test again as a child process. Both suites include this file.

use std::ffi::OsString;
use std::process::Command;

/// A command that runs just the current test, as the last arguments of `launcher`.
///
/// A test that was built for another CPU needs `SKIPSTONE_EMULATOR`, the program that runs it.
pub fn this_test(launcher: &[&str]) -> Command {
    let mut words: Vec<OsString> = launcher.iter().map(OsString::from).collect();
    words.extend(std::env::var_os("SKIPSTONE_EMULATOR"));
    words.push(std::env::current_exe().unwrap().into());
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(["--exact", std::thread::current().name().unwrap()]);
    command
}
