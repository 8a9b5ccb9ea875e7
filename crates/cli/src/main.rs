use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    tenon_cli::main(&Vec::from_iter(env::args_os())).into()
}
