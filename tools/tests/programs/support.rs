//! An empty folder in which to run the two programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell that runs `script`, with the programs on its path. They come from the folder
    /// `SKIPSTONE_PROGRAMS` if that is set, as it is for those that need an emulator.
    pub fn command(&self, script: &str) -> Command {
        let built = Path::new(env!("CARGO_BIN_EXE_skipstone")).parent().unwrap();
        let programs = std::env::var_os("SKIPSTONE_PROGRAMS").map_or(built.into(), PathBuf::from);
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        command.env("TMPDIR", self.0.path());
        command
    }

    pub fn shell(&self, script: &str) -> Output {
        let mut ran = self.command(script).output().unwrap();
        if std::env::var_os("SKIPSTONE_UNDER_WINE").is_some() {
            (ran.stdout, ran.stderr) = (in_unix_terms(ran.stdout), in_unix_terms(ran.stderr));
        }
        ran
    }

    /// The standard output of a script that must succeed.
    #[track_caller]
    pub fn stdout(&self, script: &str) -> String {
        let ran = self.shell(script);
        assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8(ran.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> serde_json::Value {
        serde_json::from_str(&self.stdout(script)).unwrap()
    }

    /// The tables of a store, oldest first.
    pub fn tables(&self, store: &str) -> Vec<PathBuf> {
        let files = std::fs::read_dir(self.path(store)).unwrap().map(|entry| entry.unwrap().path());
        let mut tables: Vec<_> =
            files.filter(|path| path.extension().is_some_and(|end| end == "sst")).collect();
        tables.sort();
        tables
    }
}

/// What the programs for Windows printed, with its paths and system errors as Unix words them.
fn in_unix_terms(printed: Vec<u8>) -> Vec<u8> {
    let Ok(text) = str::from_utf8(&printed) else { return printed };
    let text = text.replace("File not found. (os", "No such file or directory (os");
    // Other backslashes start escapes.
    let is_path =
        |word: &str| ["Z:\\", "sst", ".wal", "set-aside"].iter().any(|it| word.contains(it));
    let in_unix = |word: &str| match is_path(word) {
        true => word.replace("Z:\\", "/").replace('\\', "/"),
        false => word.into(),
    };
    text.split_inclusive(char::is_whitespace).map(in_unix).collect::<String>().into()
}
