//! `cutape manual`: writes the man pages that the release archive holds.

use crate::{Cli, Outcome};
use anyhow::{Context, Result};
use clap::CommandFactory;
use std::path::PathBuf;

/// Write a man page for each command
#[derive(clap::Args)]
pub struct Args {
    /// The folder to write to; made if missing
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    out: PathBuf,
}

pub fn run(args: Args) -> Result<Outcome> {
    std::fs::create_dir_all(&args.out)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &args.out))
        .with_context(|| format!("cannot write in {}", args.out.display()))?;
    Ok(Outcome::Clean)
}
