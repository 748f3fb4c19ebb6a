//! The `sstdump` program: its commands, and which function runs each.
//!
//! Every command goes through its tables one by one. It reports a damaged one, carries on with the
//! rest, and exits with status 2.

mod describe;
mod filters;
mod log;
mod probe;
mod scan;
mod tables;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::tables::TableArgs;
use crate::bounds::BoundsArgs;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  sstdump filter mystore            how good is each table's filter?
  sstdump probe apple mystore       why did this lookup touch the disk?
  sstdump scan mystore/000012.sst --prefix app --limit 10

Exit status: 0 done or found, 1 nothing found, 2 error or damage.";

/// Looks inside Skipstone's tables and logs. It changes nothing, and works beside a running writer.
#[derive(Parser)]
#[command(name = "sstdump", version, after_help = EXAMPLES, max_term_width = 100)]
enum Command {
    /// Each table's counts, key range and sequence numbers
    #[command(after_help = "Example:\n  sstdump properties mystore/000012.sst")]
    Properties(TableArgs),
    /// Each section's offset, size and share of the file
    #[command(after_help = "Example:\n  sstdump layout mystore/000012.sst")]
    Layout(TableArgs),
    /// Every version of every key, with tombstones, sequence numbers and expiry
    #[command(after_help = "Example:\n  sstdump scan mystore --from a --to c --limit 10")]
    Scan {
        #[command(flatten)]
        tables: TableArgs,
        #[command(flatten)]
        bounds: BoundsArgs,
    },
    /// Check every byte, the order of the keys, and that every key passes its filters
    #[command(after_help = "Example:\n  sstdump verify mystore")]
    Verify(TableArgs),
    /// Each filter's size, its expected and measured rate, and its distance from the bound
    #[command(after_help = "Example:\n  sstdump filter mystore --keyspace seen")]
    Filter(TableArgs),
    /// Each table's verdict on a key, and whether a "maybe" was true
    #[command(after_help = "Example:\n  sstdump probe apple mystore")]
    Probe {
        /// The key
        key: OsString,
        #[command(flatten)]
        tables: TableArgs,
    },
    /// The batches in write-ahead logs, past any damage. PATH is a log or a store
    #[command(after_help = "Example:\n  sstdump log mystore")]
    Log(TableArgs),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(sstdump completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs `sstdump` with these arguments, of which the first is the program's name.
pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let command = Command::parse_from(arguments);
    output::run(|out| match command {
        Command::Properties(tables) => describe::properties(&tables, out),
        Command::Layout(tables) => describe::layout(&tables, out),
        Command::Scan { tables, bounds } => scan::run(&tables, &bounds, out),
        Command::Verify(tables) => describe::verify(&tables, out),
        Command::Filter(tables) => filters::run(&tables, out),
        Command::Probe { key, tables } => probe::run(&key, &tables, out),
        Command::Log(logs) => log::run(&logs, out),
        Command::Completions { shell } => out.completions(shell, Command::command()),
    })
}
