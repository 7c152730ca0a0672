//! Checks `.version`, `.target` and `.address_size`, and that they come first.

use super::Checker;
use crate::ast::{StatementKind, Text};
use crate::diagnostic::{Severity, quoted, suggestion};
use crate::isa::{Target, Version};

/// How much of the header has been read.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Start,
    Version,
    Target,
    Body,
    /// The order went wrong once, and is not reported again.
    Lost,
}

const OPTIONS: &[&str] = &[
    "texmode_unified",
    "texmode_independent",
    "debug",
    "map_f64_to_f32",
];

/// What ptxas makes of a name such as `sm_80x`: its number, and its last letter if `a` or `f`.
fn read_loosely(name: &str) -> Option<Target> {
    let digits = name.find('_')? + 1;
    let tail = name[digits..].trim_start_matches(|character: char| character.is_ascii_digit());
    Some(Target {
        suffix: tail.chars().last().filter(|last| matches!(last, 'a' | 'f')),
        ..Target::parse(&name[..name.len() - tail.len()])?
    })
}

impl<'a> Checker<'a> {
    pub(super) fn header(&mut self, kind: &StatementKind<'a>) {
        if !matches!(kind, StatementKind::AddressSize(_)) {
            self.early_target = None;
        }
        let outcome = match (self.stage, kind) {
            (Stage::Lost, _)
            | (Stage::Start | Stage::Version | Stage::Target, StatementKind::Invalid) => {
                Ok(Stage::Lost)
            }
            (Stage::Start, StatementKind::Version(_)) => Ok(Stage::Version),
            (Stage::Start, _) => Err("a PTX file must start with `.version`"),
            (_, StatementKind::Version(_)) => Err("`.version` may stand only once, at the start"),
            (Stage::Version | Stage::Target, StatementKind::Target(_)) => Ok(Stage::Target),
            (Stage::Version, _) => Err("expected `.target` after `.version`"),
            (Stage::Body, StatementKind::Target(_)) => {
                Err("`.target` must come right after `.version`")
            }
            (Stage::Body, StatementKind::AddressSize(_)) => {
                Err("`.address_size` may stand only once, right after `.target`")
            }
            _ => Ok(Stage::Body),
        };
        self.stage = outcome.unwrap_or(Stage::Lost);
        if let Err(message) = outcome {
            self.error_here(message);
        }
        match kind {
            StatementKind::Version(text) => self.version(text),
            StatementKind::AddressSize(size)
                if !matches!(crate::constant::integer(size), Some(32 | 64)) =>
            {
                self.error(
                    size,
                    format!(
                        "expected an address size of 32 or 64, found {}",
                        quoted(size)
                    ),
                );
            }
            StatementKind::AddressSize(size) => {
                self.require(".address_size", "2.3");
                self.wide_addresses = crate::constant::integer(size) == Some(64);
            }
            _ => {}
        }
    }

    pub(super) fn header_is_complete(&mut self) {
        // ptxas compares the target with the version only once something follows the header.
        if let Some(found) = self
            .early_target
            .and_then(|index| self.diagnostics.get_mut(index))
        {
            found.severity = Severity::Warning;
        }
        match self.stage {
            Stage::Start if self.source.contains('\r') && !self.source.contains('\n') => {
                self.error_here(
                    "lines end in CR alone, so the first comment never ends; use LF or CRLF",
                );
            }
            Stage::Start => {
                self.error_here("there is no PTX here; a PTX file starts with `.version`")
            }
            Stage::Version => self.error_here("expected `.target` after `.version`"),
            _ => {}
        }
    }

    fn version(&mut self, text: &str) {
        let Some(version) = Version::parse(text) else {
            return;
        };
        if let Some(fault) = self.machine.version_fault(version) {
            self.error(text, fault);
        }
        let newest = Version::NEWEST;
        if version > newest {
            let message = format!(
                "PTX {version} is newer than {newest}, the newest known here; what is unknown in this file is a warning"
            );
            self.report(Severity::Remark, self.span_of(text), message);
        } else if !Version::known().any(|known| known == version) {
            // ptxas goes by ten times the major number plus the minor one.
            let number = |Version(major, minor)| u32::from(major) * 10 + u32::from(minor);
            let is_taken = Version::known().any(|known| number(known) == number(version));
            let severity = if is_taken {
                Severity::Warning
            } else {
                Severity::Error
            };
            return self.report(
                severity,
                self.span_of(text),
                format!("there is no PTX version {version}"),
            );
        }
        self.platform.version = Some(version);
    }

    pub(super) fn target(&mut self, names: &[Text<'a>]) {
        for (index, name) in names.iter().enumerate() {
            let parsed = Target::parse(name);
            if let Some(fault) = parsed.and_then(|target| self.machine.target_fault(target)) {
                self.error(name, fault);
            }
            if let Some((target, since)) = Target::known().find(|(known, _)| Some(*known) == parsed)
            {
                self.set_target(name, target, since);
            } else if let Some((target, _)) =
                Target::known().find(|(known, _)| Some(*known) == read_loosely(name))
            {
                self.report(
                    Severity::Warning,
                    self.span_of(name),
                    format!("ptxas reads {} as `{target}`", quoted(name)),
                );
            } else if !OPTIONS.contains(&&**name) {
                let targets: Vec<_> = Target::known()
                    .map(|(target, _)| target.to_string())
                    .collect();
                let near = suggestion(
                    name,
                    targets
                        .iter()
                        .map(|name| &**name)
                        .chain(OPTIONS.iter().copied()),
                );
                self.unknown(
                    self.span_of(name),
                    format!("unknown target {}{near}", quoted(name)),
                );
            } else if index == 0 && self.platform.target.is_none() {
                self.error(
                    name,
                    format!(
                        "expected an architecture such as `sm_90` before {}",
                        quoted(name)
                    ),
                );
            } else if &**name == "map_f64_to_f32" {
                self.require(name, "<13");
            } else if &**name == "texmode_independent" {
                self.independent_textures = true;
            }
        }
    }

    fn set_target(&mut self, name: &str, target: Target, since: Version) {
        if self.platform.version.is_some_and(|version| version < since) {
            self.early_target = Some(self.diagnostics.len());
            self.require(name, &since.to_string());
            // Which of the two is wrong cannot be told, so the version limits nothing more.
            self.platform.version = None;
        }
        if self
            .platform
            .target
            .is_none_or(|earlier| earlier.number <= target.number)
        {
            self.platform.target = Some(target);
            self.forms.clear();
        }
    }
}
