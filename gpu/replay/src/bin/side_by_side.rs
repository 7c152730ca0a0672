//! The helper that the recorder starts for `--side-by-side`.

use std::process::ExitCode;

fn main() -> ExitCode {
    let Some(library) = std::env::args_os().nth(1) else {
        eprintln!("cutape: this is started by `cutape run --side-by-side LIB`");
        return ExitCode::from(2);
    };
    // The recorder reports a helper that is lost, and a program that died needs no word from here.
    match replay::side_by_side::serve(library.as_ref()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}
