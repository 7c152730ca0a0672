//! `cutape top`: shows a live table of a job's ranks.

use crate::Outcome;
use crate::table::{Table, grouped};
use crate::terminal::Terminal;
use crate::traces::{self, TraceArgs};
use analysis::top::{Row, Watcher};
use anyhow::Result;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;
use trace_format::read::{Trace, is_trace};
use trace_format::{duration, size};

const INTERVAL: Duration = Duration::from_secs(1);
/// A shorter wait or silence is the ordinary life of a program.
const NOTABLE_NS: u64 = 1_000_000_000;
/// The blank line, the headings, the line on rows that do not fit, and the cursor's.
const OTHER_LINES: usize = 4;
/// Goes to the top of the screen, clears it, and has long lines cut off at its edge.
const BEGIN_SCREEN: &str = "\x1b[H\x1b[J\x1b[?7l";
const END_SCREEN: &str = "\x1b[?7h";

/// Show a live table of a job's ranks: launches, their rate, memory, and where each is waiting
///
/// On a terminal, the table is redrawn each second until the job ends. Elsewhere it is printed
/// once. It only reads the trace, and does not touch the program.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// Print the table once, also on a terminal
    #[arg(long, conflicts_with = "follow")]
    once: bool,

    /// Print another table each second until the job ends, with no redrawing
    #[arg(long)]
    follow: bool,

    /// Print one JSON object a process
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let is_screen =
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb");
    let redraws = is_screen && !(args.once || args.follow || args.json);
    let mut trace = args.trace.open(terminal)?;
    // A bundle or a log does not grow.
    let repeats = (redraws || args.follow) && is_trace(&args.trace.trace);
    let mut watcher = Watcher::default();
    loop {
        let rows = watcher.rows(&trace);
        match () {
            _ if args.json => rows.iter().try_for_each(|row| print_json(row, terminal))?,
            _ if redraws && repeats => draw(&rows, terminal)?,
            _ => table(&rows).print(usize::MAX, terminal)?,
        }
        terminal.flush()?;
        if !(repeats && rows.iter().any(may_go_on)) {
            traces::report_left_out(&trace, terminal);
            return Ok(Outcome::Clean);
        }
        std::thread::sleep(INTERVAL);
        trace = Trace::open(&args.trace.trace, args.trace.runs())?;
        terminal.name_kernels(&mut trace.processes);
    }
}

fn may_go_on(row: &Row) -> bool {
    row.running || row.end_unknown
}

fn print_json(row: &Row, terminal: &mut Terminal) -> Result<()> {
    Ok(writeln!(terminal, "{}", serde_json::to_string(row)?)?)
}

/// Leaves the terminal's modes as they were, so that Ctrl+C needs no cleaning up.
fn draw(rows: &[Row], terminal: &mut Terminal) -> io::Result<()> {
    let height = terminal_size::terminal_size().map_or(usize::MAX, |(_, height)| height.0.into());
    let shown = height
        .saturating_sub(OTHER_LINES)
        .clamp(1, rows.len().max(1));
    write!(terminal, "{BEGIN_SCREEN}")?;
    table(&rows[..shown.min(rows.len())]).print(usize::MAX, terminal)?;
    if shown < rows.len() {
        writeln!(
            terminal,
            "and {} more (--once lists them)",
            rows.len() - shown
        )?;
    }
    write!(terminal, "{END_SCREEN}")
}

fn on_the_host(row: &Row) -> String {
    let time = duration::format(row.for_ns);
    match (&row.fault, row.ending, &row.function) {
        (Some(error), ..) => error.clone(),
        (_, Some(ending), _) => ending.to_string(),
        _ if !may_go_on(row) => "ended".to_owned(),
        _ if row.paused => "paused".to_owned(),
        _ if row.for_ns < NOTABLE_NS => "active".to_owned(),
        (.., Some(function)) if row.polling => format!("polls {function} for {time}"),
        (.., Some(function)) => format!("in {function} for {time}"),
        (.., None) => format!("no call for {time}"),
    }
}

fn on_the_gpu(row: &Row) -> String {
    let time =
        (row.kernel_ns).filter(|ns| *ns >= NOTABLE_NS && (may_go_on(row) || row.ending.is_some()));
    let time = time.map_or(String::new(), |ns| format!(" for {}", duration::format(ns)));
    match (&row.kernel, &row.possible_kernel) {
        (Some(kernel), _) if may_go_on(row) => format!("in {kernel}{time}"),
        (Some(kernel), _) => format!("was in {kernel}{time}"),
        (None, Some(kernel)) => format!("may be in {kernel}"),
        (None, None) => String::new(),
    }
}

fn table(rows: &[Row]) -> Table<8> {
    let has_hosts = rows.iter().any(|row| row.host != rows[0].host);
    let cells = |row: &Row| {
        [
            row.rank.map(|rank| rank.to_string()).unwrap_or_default(),
            match has_hosts {
                true => format!("{} on {}", row.process, row.host),
                false => row.process.clone(),
            },
            grouped(row.launches),
            grouped(row.launches_per_second.round() as u64),
            row.memory_bytes.map_or("?".to_owned(), size::format),
            grouped(row.waiting),
            on_the_host(row),
            on_the_gpu(row),
        ]
    };
    Table {
        headings: [
            ">rank",
            "process",
            ">launches",
            ">a second",
            ">memory",
            ">queued",
            "host",
            "GPU",
        ],
        rows: rows.iter().map(cells).collect(),
    }
}
