//! `cutape offload`: runs a program with its BLAS calls on the GPU, where that is faster.

mod options;
pub mod oracle;

use crate::terminal::Terminal;
use crate::{Outcome, embedded, output_file, run};
use anyhow::{Context, Result, ensure};
use blas_shared::options::{STATISTICS, VARIABLE};
use blas_shared::tally_memory;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

/// Run a program with its BLAS calls on the GPU, where that is faster
///
/// Ends with a table of the calls on stderr, and exits as the program did. Without a GPU or cuBLAS,
/// the program's own BLAS does everything. Only for x86-64. A flag --x-y can also be set as the variable
/// CUTAPE_OFFLOAD_X_Y, and BLAS2CUDA_OPTIONS is honoured. Without this command:
/// LD_PRELOAD=$(cutape lib-dir)/libblas_offload.so ./program
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: options::Options,

    /// Also write the closing table to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", help_heading = None, value_hint = clap::ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    ensure!(
        embedded::HAS_OFFLOAD,
        "offload works only on x86-64, and this is {}. Run the program without it, on its own BLAS",
        std::env::consts::ARCH
    );
    let mut program = Command::new(&args.program[0]);
    program.args(&args.program[1..]);
    args.options.apply(&mut program)?;
    if let Some(path) = &args.table {
        // Better to fail now than after a long run.
        output_file::write(path, |_| Ok(()))?;
    }
    run::prepend(&mut program, "LD_PRELOAD", &embedded::offload_library()?);
    let (tally, path) =
        tally_memory::create().context("cannot make the memory to count calls in")?;
    program.env(tally_memory::VARIABLE, path);
    let status = match run::child::run(&mut program) {
        Ok(status) => status,
        Err(error) => return Ok(run::failed_to_start(&args.program[0], &error, terminal)),
    };
    if !args.options.is_quiet() {
        match tally.table().as_str() {
            "" => terminal.note("saw no call to a shared BLAS library"),
            table => _ = io::stderr().write_all(table.as_bytes()),
        }
    }
    // The program's exit status matters more than these files.
    let table = args.table.map(|path| {
        let lines = tally.rows().into_iter().map(|row| serde_json::json!(row));
        output_file::write(&path, |out| {
            { lines }.try_for_each(|line| writeln!(out, "{line}"))
        })
    });
    let statistics = std::env::var_os(VARIABLE).map(|_| {
        output_file::write(STATISTICS.as_ref(), |out| {
            out.write_all(tally.statistics().as_bytes())
        })
    });
    for error in [table, statistics].into_iter().filter_map(|it| it?.err()) {
        terminal.warning(format_args!("{error:#}"));
    }
    Ok(Outcome::Code(run::exit_code(status)))
}
