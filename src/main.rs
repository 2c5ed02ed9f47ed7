//! The `tracebraid` command.

fn main() -> std::process::ExitCode {
    tracebraid::run_cli(std::env::args_os())
}
