//! The command to try next, written so that it works as typed.

use cuda_api::text::misleads;
use trace_format::read::Process;

/// A command, and what it is good for.
#[derive(Clone, Debug)]
pub struct Next {
    /// Reads on from "To".
    purpose: &'static str,
    command: Command,
}

#[derive(Clone, Debug)]
enum Command {
    /// A command of cutape that reads the trace, and the arguments that follow the trace.
    Read(&'static str, Vec<String>),
    /// Flags with which to record the program again.
    Record(Vec<String>),
    /// Another program.
    Shell(&'static str),
}

/// Who reads a verdict.
#[derive(Clone, Copy, Debug, Default)]
pub struct Audience<'a> {
    /// The words that name the trace in a command.
    pub trace: &'a [String],
    /// The command that starts the program. Empty if that is unknown, or not to be passed on.
    pub program: &'a [String],
    /// Whether to list everything, however long.
    pub all: bool,
}

impl<'a> Audience<'a> {
    /// The command of the process that all others descend from. A rank's own does not start its job.
    pub fn program_of(processes: &'a [Process]) -> &'a [String] {
        let Some((first, others)) = processes.split_first() else {
            return &[];
        };
        let (meta, id) = (&first.meta, first.meta.lineage.first());
        let descends = |other: &Process| id.is_some_and(|id| other.meta.lineage.contains(id));
        match meta.rank.is_none() && id.is_some() && others.iter().all(descends) {
            true => &meta.command_line,
            false => &[],
        }
    }

    /// Such as `cutape why TRACE --all`.
    pub fn reading(&self, command: &str, arguments: &[impl AsRef<str>]) -> String {
        let trace = typed(self.trace).filter(|typed| !typed.is_empty());
        let words = ["cutape", command, trace.as_deref().unwrap_or("TRACE")].join(" ");
        let whole = format!("{words} {}", typed(arguments).unwrap_or_default());
        whole.trim_end().to_owned()
    }
}

/// Words as a shell reads them back. Gives nothing for words that a terminal would not show as they are.
fn typed(words: &[impl AsRef<str>]) -> Option<String> {
    let line = shlex::try_join(words.iter().map(AsRef::as_ref)).ok()?;
    (!line.contains(misleads)).then_some(line)
}

impl Next {
    pub(super) fn read(purpose: &'static str, command: &'static str, arguments: &[&str]) -> Self {
        let arguments = arguments.iter().map(|&word| word.to_owned()).collect();
        Self {
            purpose,
            command: Command::Read(command, arguments),
        }
    }

    pub(super) fn record(purpose: &'static str, flags: &[&str]) -> Self {
        let flags = flags.iter().map(|&word| word.to_owned()).collect();
        Self {
            purpose,
            command: Command::Record(flags),
        }
    }

    pub(super) fn shell(purpose: &'static str, command: &'static str) -> Self {
        Self {
            purpose,
            command: Command::Shell(command),
        }
    }

    /// The command, unless it would need the program's and that is not at hand.
    pub fn command(&self, audience: &Audience) -> Option<String> {
        Some(match &self.command {
            Command::Read(command, arguments) => audience.reading(command, arguments),
            Command::Shell(command) => (*command).to_owned(),
            Command::Record(flags) => {
                let program = typed(audience.program).filter(|typed| !typed.is_empty())?;
                format!("cutape run {} -- {program}", typed(flags)?)
            }
        })
    }

    /// Such as `To find the launch: cutape run --sync -- ./a.out`.
    pub fn sentence(&self, audience: &Audience) -> String {
        match (self.command(audience), &self.command) {
            (None, Command::Record(flags)) => format!(
                "To {}, record the program again with `{}` added to `cutape run`.",
                self.purpose,
                typed(flags).unwrap_or_default()
            ),
            (command, _) => format!("To {}: {}", self.purpose, command.unwrap_or_default()),
        }
    }
}
