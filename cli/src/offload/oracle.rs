//! `cutape oracle`: turns a tracking run's object list into the file that places objects.

use crate::terminal::Terminal;
use crate::{Outcome, output_file};
use anyhow::{Context, Result, ensure};
use cuda_api::text::counted;
use std::io::{self, Write};
use std::path::PathBuf;

/// Make an oracle for `cutape offload --managed oracle:FILE` from an object list
///
/// An allocation that a BLAS call used is marked D, for the device, and any other H, for the host.
#[derive(clap::Args)]
pub struct Args {
    /// The list that `cutape offload --track FILE` wrote
    #[arg(value_name = "LIST")]
    list: PathBuf,

    /// Where to write the oracle [default: stdout]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let list = args.list.display();
    let (oracle, bad_lines) = blas_shared::objects::make_oracle(&args.list)
        .with_context(|| format!("cannot read {list}"))?;
    bad_lines.iter().for_each(|line| terminal.warning(line));
    ensure!(
        !oracle.is_empty() || bad_lines.is_empty(),
        "{list} is not an object list; `cutape offload --track FILE` writes one"
    );
    let write = |out: &mut dyn Write| -> io::Result<()> {
        oracle.iter().try_for_each(|line| writeln!(out, "{line}"))
    };
    match &args.out {
        None => write(terminal)?,
        Some(path) => {
            output_file::spare(path, [args.list.clone()])?;
            output_file::write(path, |out| write(out))?;
            let on_device = oracle.iter().filter(|line| line.on_device).count();
            let all = counted(oracle.len() as u64, "object");
            terminal.note(format_args!(
                "{} puts {on_device} of {all} on the device",
                path.display()
            ));
        }
    }
    Ok(if bad_lines.is_empty() {
        Outcome::Clean
    } else {
        Outcome::Findings
    })
}
