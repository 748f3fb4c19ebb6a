//! The `skipstone` program: its commands, and which function runs each.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::store::{delete, keys, load, maintain, partitions, repair, scan, stats};
use crate::{filter, output, routing, seeks};

const EXAMPLES: &str = "\
Examples:
  skipstone seeks                              see how many seeks the filters save
  skipstone load seen digests.txt --keys hex   make a store from a hash list
  skipstone check seen suspects.txt            print the lines that are on the list

Exit status: 0 done or found, 1 nothing found, 2 error or damage.";

/// Loads, queries and looks after Skipstone stores.
#[derive(Parser)]
#[command(name = "skipstone", version, after_help = EXAMPLES, max_term_width = 100)]
enum Command {
    /// Count the seeks that lookups make with no filter, with Bloom and with Ribbon
    Seeks(seeks::SeeksArgs),
    /// Load key files into a store, all at once or not at all
    Load(load::LoadArgs),
    /// Print the input lines whose key is stored
    Check(keys::StoreCheckArgs),
    /// Print a key's value
    Get(keys::GetArgs),
    /// Store one key and value
    Put(keys::PutArgs),
    /// Delete one key, or the keys of a file
    Delete(delete::DeleteArgs),
    /// Print keys and values in order
    Scan(scan::ScanArgs),
    /// Show what a store holds, and how the process that has it open is doing
    Stats(stats::StatsArgs),
    /// Check every byte of a store
    Verify(maintain::VerifyArgs),
    /// Make a damaged store whole, keeping all that can be read, and say what was lost
    Repair(repair::RepairArgs),
    /// Merge each partition's tables into one run, dropping what is deleted or expired
    #[command(after_help = "Example:\n  skipstone compact seen")]
    Compact(crate::store::KeyspaceArgs),
    /// Make a verified copy of a whole store, or refresh one with what is new
    Backup(maintain::BackupArgs),
    /// Make a store from a backup, verifying all that is copied
    Restore(maintain::RestoreArgs),
    /// Change the number of partitions, or the scheme
    Reshard(partitions::ReshardArgs),
    /// Write a range of slots to a folder of tables
    Export(partitions::ExportArgs),
    /// Bring an export's keys into a store
    Import(partitions::ImportArgs),
    /// Drop the slots that an export holds, unless they were written since
    #[command(after_help = "Example:\n  skipstone drop-slots seen moving")]
    DropSlots(partitions::MoveArgs),
    /// Print each key's hash slot, as Redis Cluster numbers them
    Slot(routing::SlotArgs),
    /// Show the balance and the keys moved under each sharding scheme
    Plan(routing::PlanArgs),
    /// Size, build and ask a filter on its own, in a file or on a Valkey or Redis cluster
    #[command(subcommand, after_help = filter::EXAMPLES)]
    Filter(filter::Command),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(skipstone completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The arguments that are not the user's own keys and values, which may be anything.
fn places(arguments: &[OsString]) -> &[OsString] {
    match arguments.get(1).and_then(|command| command.to_str()) {
        Some("slot") => &[],
        Some("get" | "put" | "delete" | "scan") => arguments.get(2..3).unwrap_or_default(),
        _ => arguments.get(1..).unwrap_or_default(),
    }
}

/// Runs `skipstone` with these arguments, of which the first is the program's name.
pub fn main(arguments: Vec<OsString>) -> ExitCode {
    if let Err(error) = filter::refuse_passwords(places(&arguments)) {
        return output::run(|_| Err(error));
    }
    let command = Command::parse_from(arguments);
    output::run(|out| match command {
        Command::Seeks(args) => seeks::run(args, out),
        Command::Load(args) => load::run(args),
        Command::Check(args) => keys::check(args, out),
        Command::Get(args) => keys::get(args, out),
        Command::Put(args) => keys::put(args),
        Command::Delete(args) => delete::run(args),
        Command::Scan(args) => scan::run(args, out),
        Command::Stats(args) => stats::run(args, out),
        Command::Verify(args) => maintain::verify(args, out),
        Command::Repair(args) => repair::run(args, out),
        Command::Compact(args) => maintain::compact(args),
        Command::Backup(args) => maintain::backup(args, out),
        Command::Restore(args) => maintain::restore(args, out),
        Command::Reshard(args) => partitions::reshard(args, out),
        Command::Export(args) => partitions::export(args, out),
        Command::Import(args) => partitions::import(args, out),
        Command::DropSlots(args) => partitions::drop_slots(args, out),
        Command::Slot(args) => routing::slot(args, out),
        Command::Plan(args) => routing::plan(args, out),
        Command::Filter(command) => filter::run(command, out),
        Command::Completions { shell } => out.completions(shell, Command::command()),
    })
}
