//! Everything that reaches the user's screen: results, messages, colour and progress.

use anstyle::{AnsiColor, Style};
use cuda_api::text::escape;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Stdout, Write};
use trace_format::read::Process;

const BUFFER_BYTES: usize = 64 << 10;

/// The value of `--color`.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum ColourChoice {
    Auto,
    Always,
    Never,
}

impl ColourChoice {
    fn applies_to(self, stream: &impl IsTerminal) -> bool {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        match self {
            Self::Always => true,
            Self::Never => false,
            Self::Auto => {
                stream.is_terminal()
                    && variable("NO_COLOR").is_empty()
                    && variable("TERM") != "dumb"
            }
        }
    }
}

/// The styles for one stream, all plain when colour is off. Use as `{bad}text{bad:#}`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Styles {
    /// Headings and totals.
    pub strong: Style,
    /// Functions, kernels and files.
    pub name: Style,
    /// Detail that the eye may skip.
    pub faint: Style,
    /// Success.
    pub good: Style,
    /// Doubt.
    pub warning: Style,
    /// Failure.
    pub bad: Style,
}

impl Styles {
    fn new(colour: bool) -> Self {
        if !colour {
            return Self::default();
        }
        Self {
            strong: Style::new().bold(),
            name: AnsiColor::Cyan.on_default(),
            faint: Style::new().dimmed(),
            good: AnsiColor::Green.on_default(),
            warning: AnsiColor::Yellow.on_default().bold(),
            bad: AnsiColor::Red.on_default().bold(),
        }
    }

    /// Whether colour is on.
    pub fn colour(&self) -> bool {
        !self.bad.is_plain()
    }
}

/// Writing to it is writing to a buffered stdout, which `main` flushes. Pass write errors up with
/// `?`: if the cause is a closed pipe, `main` ends quietly.
pub struct Terminal {
    /// For results, on stdout.
    pub styles: Styles,
    /// For messages, on stderr.
    pub message_styles: Styles,
    /// Whether kernels keep their full names.
    pub full_names: bool,
    stdout: BufWriter<Stdout>,
    reader_left: bool,
}

impl Terminal {
    pub fn new(choice: ColourChoice, full_names: bool) -> Self {
        Self {
            full_names,
            styles: Styles::new(choice.applies_to(&io::stdout())),
            message_styles: Styles::new(choice.applies_to(&io::stderr())),
            stdout: BufWriter::with_capacity(BUFFER_BYTES, io::stdout()),
            reader_left: false,
        }
    }

    /// Gives the kernels of these processes short, distinct names, unless full ones are wanted.
    pub fn name_kernels<'a>(&self, processes: impl IntoIterator<Item = &'a mut Process>) {
        if !self.full_names {
            cuda_api::names::shorten(processes);
        }
    }

    /// What to call each of these different symbols.
    pub fn names_of<'a>(&self, symbols: impl Iterator<Item = &'a str>) -> Vec<String> {
        match self.full_names {
            true => symbols.map(cuda_api::demangle).collect(),
            false => cuda_api::names::distinct(symbols),
        }
    }

    /// Whether a write has found stdout to be a closed pipe.
    pub fn reader_left(&self) -> bool {
        self.reader_left
    }

    /// Prints `cutape: error: message` on stderr, as one escaped line.
    pub fn error(&mut self, message: impl Display) {
        self.message(self.message_styles.bad, "error: ", message);
    }

    /// Prints `cutape: warning: message` on stderr, as one escaped line.
    pub fn warning(&mut self, message: impl Display) {
        self.message(self.message_styles.warning, "warning: ", message);
    }

    /// Prints `cutape: message` on stderr, as one escaped line.
    pub fn note(&mut self, message: impl Display) {
        self.message(Style::new(), "", message);
    }

    fn message(&mut self, style: Style, label: &str, message: impl Display) {
        // Keeps the two streams in order. A failure comes back at the next write or flush.
        let _ = self.flush();
        let line = format!(
            "cutape: {style}{label}{style:#}{}\n",
            escape(&message.to_string())
        );
        let _ = io::stderr().write_all(line.as_bytes());
    }

    /// A bar of `total` steps on stderr, drawn only on a terminal and erased when dropped.
    /// Print between its steps only inside [`ProgressBar::suspend`].
    pub fn progress(&self, label: &'static str, total: u64) -> ProgressBar {
        let template = match self.message_styles.colour() {
            true => "{prefix} {bar:30.cyan/blue} {percent:>3}% {eta}",
            false => "{prefix} {bar:30} {percent:>3}% {eta}",
        };
        ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::stderr())
            .with_style(ProgressStyle::with_template(template).expect("a valid template"))
            .with_prefix(label)
            .with_finish(ProgressFinish::AndClear)
    }

    #[cold]
    fn failed(&mut self, error: io::Error) -> io::Error {
        self.reader_left |= error.kind() == ErrorKind::BrokenPipe;
        io::Error::new(error.kind(), format!("cannot write to stdout: {error}"))
    }
}

impl Write for Terminal {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stdout.write(bytes).map_err(|error| self.failed(error))
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stdout
            .write_all(bytes)
            .map_err(|error| self.failed(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush().map_err(|error| self.failed(error))
    }
}
