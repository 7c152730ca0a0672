//! `cutape ptx`: the commands that read PTX.

mod check;
mod fmt;
mod scan;
mod stats;

use crate::Outcome;
use crate::terminal::Terminal;

/// Check, count or format PTX, with no GPU or toolkit
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Check(check::Args),
    Stats(stats::Args),
    Fmt(fmt::Args),
}

pub fn run(args: Args, terminal: &mut Terminal) -> anyhow::Result<Outcome> {
    match args.command {
        Command::Check(args) => check::run(args, terminal),
        Command::Stats(args) => stats::run(args, terminal),
        Command::Fmt(args) => fmt::run(args, terminal),
    }
}
