//! The `sheetbend` command.

mod impi;

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|command| command == "impi") {
        return impi::run(arguments.collect());
    }
    eprintln!("usage: sheetbend impi ARGUMENTS");
    ExitCode::from(2)
}
