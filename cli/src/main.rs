//! The `cutape` command: parses the command line, runs one command and sets the exit code.

mod buffer;
mod bundle;
mod check;
mod completions;
mod demo;
mod diff;
mod embedded;
mod export;
mod extract;
mod fences;
mod manual;
mod nan;
mod numbers;
mod offload;
mod output_file;
mod ptx;
mod replay;
mod report;
mod run;
mod sharing;
mod show;
mod summary;
mod table;
mod terminal;
mod timeline;
mod top;
mod traces;
mod why;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use exchange::packed;
use std::io::Write;
use std::process::ExitCode;
use terminal::{ColourChoice, Terminal};

/// A flight recorder for CUDA: records every Driver API call, dumps modules and checks PTX.
#[derive(Parser)]
#[command(name = "cutape", bin_name = "cutape", version, max_term_width = 100)]
struct Cli {
    /// When to use colour; `auto` means on a terminal, unless NO_COLOR is set
    #[arg(
        long,
        global = true,
        value_name = "WHEN",
        default_value = "auto",
        display_order = 900
    )]
    color: ColourChoice,

    /// Show kernels by their full C++ names, as --json does
    #[arg(long, global = true, display_order = 900)]
    full_names: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Demo(demo::Args),
    LibDir(embedded::Args),
    Why(why::Args),
    Top(top::Args),
    Show(show::Args),
    Summary(summary::Args),
    Check(check::Args),
    Nan(nan::Args),
    Report(report::Args),
    Timeline(timeline::Args),
    Export(export::Args),
    Diff(diff::Args),
    Bundle(bundle::Args),
    Extract(extract::Args),
    Ptx(ptx::Args),
    Buffer(buffer::Args),
    Replay(Box<replay::Args>),
    Capsule(replay::contents::Args),
    Offload(offload::Args),
    Oracle(offload::oracle::Args),
    Fences(fences::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Manual(manual::Args),
    #[command(hide = true)]
    Prepare(Box<run::prepare::Args>),
    #[command(hide = true)]
    Attempt(replay::attempt::Args),
}

impl Command {
    fn run(self, terminal: &mut Terminal) -> anyhow::Result<Outcome> {
        match self {
            Self::Run(args) => run::run(*args, terminal),
            Self::Demo(args) => demo::run(args, terminal),
            Self::LibDir(args) => embedded::run(args, terminal),
            Self::Why(args) => why::run(args, terminal),
            Self::Top(args) => top::run(args, terminal),
            Self::Show(args) => show::run(args, terminal),
            Self::Summary(args) => summary::run(args, terminal),
            Self::Check(args) => check::run(args, terminal),
            Self::Nan(args) => nan::run(args, terminal),
            Self::Report(args) => report::run(args, terminal),
            Self::Timeline(args) => timeline::run(args, terminal),
            Self::Export(args) => export::run(args, terminal),
            Self::Diff(args) => diff::run(args, terminal),
            Self::Bundle(args) => bundle::run(args, terminal),
            Self::Extract(args) => extract::run(args, terminal),
            Self::Ptx(args) => ptx::run(args, terminal),
            Self::Buffer(args) => buffer::run(args, terminal),
            Self::Replay(args) => replay::run(*args, terminal),
            Self::Capsule(args) => replay::contents::run(args, terminal),
            Self::Offload(args) => offload::run(args, terminal),
            Self::Oracle(args) => offload::oracle::run(args, terminal),
            Self::Fences(args) => fences::run(args, terminal),
            Self::Completions(args) => completions::run(args, terminal),
            Self::Manual(args) => manual::run(args),
            Self::Attempt(args) => replay::attempt::serve(args, terminal),
            Self::Prepare(args) => run::prepare::run(*args, terminal),
        }
    }
}

/// How a command ended, when it has said all that there is to say. The worst comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    /// Nothing was found: exit 0.
    Clean,
    /// Errors or differences were found: exit 1.
    Findings,
    /// Any other exit code, such as a recorded program's.
    Code(u8),
}

impl Outcome {
    /// Wrong use or unreadable input. A command's `Err` ends this way too.
    const FAILED: Self = Self::Code(2);
}

fn prints_json(matches: &ArgMatches) -> bool {
    match matches.subcommand() {
        Some((_, command)) => prints_json(command),
        None => matches!(matches.try_get_one("json"), Ok(Some(true))),
    }
}

fn main() -> ExitCode {
    run::relay::serve_if_asked();
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let mut terminal = Terminal::new(cli.color, cli.full_names || prints_json(&matches));
    let result = cli.command.run(&mut terminal);
    let flushed = terminal.flush();
    let outcome = match result.and_then(|outcome| Ok(flushed.map(|()| outcome)?)) {
        Ok(outcome) => outcome,
        // As in `cutape show | head`: the reader has all that it wants.
        Err(_) if terminal.reader_left() => Outcome::Clean,
        Err(error) => {
            terminal.error(packed::with_sources(format_args!("{error:#}")));
            Outcome::FAILED
        }
    };
    packed::remove_all();
    ExitCode::from(match outcome {
        Outcome::Clean => 0,
        Outcome::Findings => 1,
        Outcome::Code(code) => code,
    })
}
