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

    /// A shell that runs `script`, with the programs on its path.
    pub fn command(&self, script: &str) -> Command {
        let programs = Path::new(env!("CARGO_BIN_EXE_skipstone")).parent().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        command.env("TMPDIR", self.0.path());
        command
    }

    pub fn shell(&self, script: &str) -> Output {
        self.command(script).output().unwrap()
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
