//! The `sstdump` program.

fn main() -> std::process::ExitCode {
    skipstone_tools::sstdump::main(std::env::args_os().collect())
}
