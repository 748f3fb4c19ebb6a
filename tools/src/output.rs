//! Standard output for results, standard error for messages, and the exit status.
//!
//! Users' bytes reach a terminal escaped, and a pipe or file exactly as they are.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::escape::{escaped, harmless, harmless_json};
use crate::format::Encoding;

/// How a command ended, short of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Done, or found.
    Done = 0,
    /// Nothing was found.
    NothingFound = 1,
    /// Something is damaged, and the command has said what.
    Damaged = 2,
}

impl Status {
    /// [`Done`](Self::Done) if anything was found.
    pub fn found(anything: bool) -> Self {
        if anything { Self::Done } else { Self::NothingFound }
    }
}

/// `--json`, for any command that prints a report.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct JsonFlag {
    /// Print the report as JSON
    #[arg(long = "json")]
    pub wanted: bool,
}

/// Buffered standard output.
pub struct Output {
    writer: BufWriter<StdoutLock<'static>>,
    is_terminal: bool,
    hex: Vec<u8>,
}

impl Output {
    /// Whether a person is reading, and not a program.
    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// Writes a key or value.
    pub fn bytes(&mut self, bytes: &[u8], encoding: Encoding) -> io::Result<()> {
        match encoding {
            Encoding::Hex => {
                self.hex.resize(2 * bytes.len(), 0);
                const_hex::encode_to_slice(bytes, &mut self.hex)
                    .expect("the buffer was sized to fit");
                self.writer.write_all(&self.hex)
            }
            _ if self.is_terminal => self.writer.write_all(escaped(bytes).as_bytes()),
            _ => self.writer.write_all(bytes),
        }
    }

    /// Writes a line of the user's input, without a line end.
    pub fn input_line(&mut self, line: &[u8]) -> io::Result<()> {
        if self.is_terminal {
            self.write_all(harmless(line).as_bytes())
        } else {
            self.write_all(line)
        }
    }

    /// Writes a report as JSON.
    pub fn json(&mut self, report: &impl serde::Serialize) -> Result<()> {
        self.json_text(&serde_json::to_string_pretty(report)?)
    }

    /// Writes one record of a stream as a line of JSON.
    pub fn json_line(&mut self, record: &impl serde::Serialize) -> Result<()> {
        self.json_text(&serde_json::to_string(record)?)
    }

    /// Writes a shell's completion script for `program`.
    pub(crate) fn completions(
        &mut self,
        shell: clap_complete::Shell,
        mut program: clap::Command,
    ) -> Result<Status> {
        // The generator panics if it can't write, so it must not meet a closed pipe.
        let (name, mut script) = (program.get_name().to_owned(), Vec::new());
        clap_complete::generate(shell, &mut program, name, &mut script);
        self.write_all(&script)?;
        Ok(Status::Done)
    }

    fn json_text(&mut self, json: &str) -> Result<()> {
        Ok(writeln!(self, "{}", harmless_json(json))?)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// Tells the user something, on standard error.
pub fn note(message: impl Display) {
    let message = harmless(message.to_string().as_bytes());
    // With standard error gone, there is nobody left to tell.
    crate::progress::above_bars(|| drop(writeln!(io::stderr(), "{message}")));
}

/// Runs a command, and turns how it ended into the program's exit status.
pub fn run(command: impl FnOnce(&mut Output) -> Result<Status>) -> ExitCode {
    let stdout = io::stdout();
    let writer = BufWriter::with_capacity(64 << 10, stdout.lock());
    let mut out = Output { writer, is_terminal: stdout.is_terminal(), hex: Vec::new() };
    let ended = command(&mut out);
    let flushed = out.flush();
    match (ended, flushed) {
        (Ok(status), Ok(())) => ExitCode::from(status as u8),
        (Ok(status), Err(error)) if is_closed_pipe(&error) => ExitCode::from(status as u8),
        (Err(error), _) if error.downcast_ref().is_some_and(is_closed_pipe) => ExitCode::SUCCESS,
        (Ok(_), Err(error)) => fail(&error.into()),
        (Err(error), _) => fail(&error),
    }
}

fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

fn fail(error: &anyhow::Error) -> ExitCode {
    note(format_args!("error: {}", describe(error)));
    ExitCode::from(2)
}

/// An error and its causes on one line. A cause that its error already spells out is said once.
pub fn describe(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
