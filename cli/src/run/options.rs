//! Makes flags of the table of recording options, and variables of the flags that were given.

use anyhow::{Result, bail};
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::path::PathBuf;
use trace_options::environment::{RUN_ID_VARIABLE, VARIABLES_FILE};
use trace_options::value::{Form, Invalid, LaunchChoice, Value};
use trace_options::{MAJOR_ONLY_VARIABLE, Mistake, Row, variable};

pub type Settings = trace_options::Settings<cuda_api::injection::Rules>;

/// The recording options that were given. The program inherits the variables of all others.
#[derive(Clone, Default)]
pub struct Recording {
    variables: BTreeMap<String, OsString>,
}

impl Recording {
    /// Gives the option with this name, from [`trace_options::name`], a value, as its flag would.
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(variable(name), value.into());
    }

    /// The same, if there is a value.
    pub fn set_some(&mut self, name: &str, value: Option<impl Into<OsString>>) {
        (self.variables).extend(value.map(|value| (variable(name), value.into())));
    }

    /// Removes the value that an option was given.
    pub fn take(&mut self, name: &str) -> Option<OsString> {
        self.variables.remove(&variable(name))
    }

    /// Whether an option has a value, given or inherited.
    pub fn is_set(&self, name: &str) -> bool {
        (self.look_up(&variable(name))).is_some_and(|value| !value.is_empty())
    }

    fn look_up(&self, variable: &str) -> Option<OsString> {
        (self.variables.get(variable).cloned()).or_else(|| std::env::var_os(variable))
    }

    /// What the recorder will read.
    pub fn settings(&self) -> Settings {
        Settings::read(&|variable| self.look_up(variable)).0
    }

    /// The variables for the options that were given.
    pub fn variables(&self) -> impl Iterator<Item = (&String, &OsString)> {
        self.variables.iter()
    }

    /// Refuses an inherited value that the recorder would ignore, as its flag would be refused.
    pub fn check_inherited(&self) -> Result<()> {
        let (_, mistakes) = Settings::read(&|variable| self.look_up(variable));
        let Some(Mistake { variable, why }) = mistakes.first() else {
            return Ok(());
        };
        let (value, cause) = (self.look_up(variable).unwrap_or_default(), why.last_line());
        let (value, cause) = (value.display(), cause.trim_start_matches("error: "));
        bail!("invalid value '{value}' for {variable}: {cause}");
    }

    /// Keeps all that the recorder will read in a file in memory, for processes that lose their variables.
    pub fn publish(&self, run_id: &str) -> io::Result<File> {
        // SAFETY: the name is a C string, and the new descriptor has no other owner.
        let mut file = unsafe {
            match libc::memfd_create(VARIABLES_FILE.as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        write!(file, "{RUN_ID_VARIABLE}={run_id}\0")?;
        let names = Settings::ROWS.iter().flat_map(Row::variables);
        for name in names.chain([MAJOR_ONLY_VARIABLE.to_owned()]) {
            if let Some(value) = self.look_up(&name) {
                file.write_all(&[name.as_bytes(), b"=", value.as_encoded_bytes(), b"\0"].concat())?;
            }
        }
        Ok(file)
    }
}

/// The driver that a command's `--driver` names, or else a variable.
pub fn named_driver(flag: Option<&PathBuf>) -> Option<PathBuf> {
    let inherited = || Some(Recording::default().settings().driver?.0);
    flag.cloned().or_else(inherited)
}

/// Checks a `KERNEL_REGEX[@N[-M]]`, for a flag that passes it on.
pub fn choice(text: &str) -> Result<String, Invalid> {
    LaunchChoice::parse(text.as_ref()).map(|choice| choice.text)
}

fn flag(row: &Row) -> Arg {
    let paragraphs = row.help.split(|line| line.is_empty());
    let mut paragraphs: Vec<_> = paragraphs.map(|lines| lines.join(" ")).collect();
    if let Some(default) = row.default {
        paragraphs[0] += &format!(" [default: {default}]");
    }
    let mut flag = Arg::new(row.name)
        .long(&*row.flag().leak())
        .help_heading(row.heading)
        .help(&paragraphs[0]);
    if paragraphs.len() > 1 {
        flag = flag.long_help(paragraphs.join("\n\n"));
    }
    if let Some(bare) = row.bare {
        flag = (flag.num_args(0..=1).require_equals(true)).default_missing_value(bare);
    }
    let check = row.check;
    let checked = move |text: &str| check(text.as_ref());
    let path = |flag: Arg, hint| flag.value_parser(value_parser!(PathBuf)).value_hint(hint);
    match row.form {
        Form::Switch => flag.action(ArgAction::SetTrue),
        Form::Text(shown) => flag.value_name(shown).value_parser(checked),
        Form::List(shown) => {
            (flag.value_name(shown).value_parser(checked)).action(ArgAction::Append)
        }
        Form::Word(shown, words) => {
            (flag.value_name(shown)).value_parser(PossibleValuesParser::new(words))
        }
        Form::Folder => path(flag.value_name("DIR"), ValueHint::DirPath),
        Form::Library => path(flag.value_name("LIB"), ValueHint::FilePath),
    }
}

/// The value of a flag that was given, as its variable takes it.
fn given(row: &Row, matches: &ArgMatches) -> Option<OsString> {
    if row.form == Form::Switch {
        return matches.get_flag(row.name).then(|| "1".into());
    }
    let values: Vec<&OsStr> = matches.get_raw(row.name)?.collect();
    Some(values.join(OsStr::new(",")))
}

impl clap::Args for Recording {
    fn augment_args(command: Command) -> Command {
        command.args(Settings::ROWS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Recording {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut recording = Self::default();
        recording.update_from_arg_matches(matches)?;
        Ok(recording)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for row in Settings::ROWS {
            self.set_some(row.name, given(row, matches));
        }
        Ok(())
    }
}

/// The recording options that ask a new question of a replayed run.
pub struct Questions(pub Recording);

fn question_rows() -> impl Iterator<Item = &'static Row> {
    use trace_options::name::*;
    let names = [
        out,
        marks,
        sync,
        core,
        snapshot,
        copy_data,
        snapshot_budget,
        checksums,
        capture,
        capture_budget,
        capture_all_memory,
        gpu_time,
        cupti,
        no_cupti,
    ];
    Settings::ROWS
        .iter()
        .filter(move |row| names.contains(&row.name))
}

impl clap::Args for Questions {
    fn augment_args(command: Command) -> Command {
        command.args(
            question_rows().map(|row| flag(row).help_heading("Recording the replay of a run")),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Questions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut questions = Self(Recording::default());
        questions
            .update_from_arg_matches(matches)
            .map(|()| questions)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        question_rows().for_each(|row| self.0.set_some(row.name, given(row, matches)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_may_take_one_of_some_words_or_stand_alone() {
        let row = Row {
            name: "how_much",
            form: Form::Word("AMOUNT", &["all", "some"]),
            bare: Some("some"),
            ..Settings::ROWS[0]
        };
        let parse = |flag_as_typed| {
            let command = Command::new("run").arg(flag(&row));
            let matches = command.try_get_matches_from(["run", flag_as_typed]).ok()?;
            given(&row, &matches)
        };
        assert_eq!(parse("--how-much=all").unwrap(), "all");
        assert_eq!(parse("--how-much").unwrap(), "some");
        assert_eq!(parse("--how-much=none"), None);
    }

    #[test]
    fn the_manual_names_every_flag_and_variable() {
        let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap();
        let manual: String = (pages.map(|page| page.unwrap().path()))
            .filter(|path| path.extension() == Some("md".as_ref()))
            .map(|path| std::fs::read_to_string(path).unwrap())
            .collect();
        let words: Vec<_> = manual
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_')
            .collect();
        // One rule gives each flag's own variable.
        let mut names = vec!["CUTAPE_X_Y".to_owned()];
        names.push(MAJOR_ONLY_VARIABLE.to_owned());
        for row in Settings::ROWS {
            names.push(format!("--{}", row.flag()));
            names.extend(row.aliases.iter().map(|&alias| alias.to_owned()));
        }
        names.retain(|name| !words.contains(&name.as_str()));
        assert!(names.is_empty(), "no page of docs/ has {names:?}");
    }
}
