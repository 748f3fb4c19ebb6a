//! The `skipstone` program.

fn main() -> std::process::ExitCode {
    skipstone_tools::cli::main(std::env::args_os().collect())
}
