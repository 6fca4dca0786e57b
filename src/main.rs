//! The `tokenmill` command.

fn main() -> std::process::ExitCode {
    tokenmill::__command()
}
