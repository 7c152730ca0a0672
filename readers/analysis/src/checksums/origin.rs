//! Where some NaNs began and what became of them, as data and in words.

use super::site::Site;
use crate::caveats::Shortfall;
use cuda_api::text::counted;
use serde::Serialize;
use trace_format::checksums::Float;

/// How NaNs came to be where they were first seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Making {
    /// A launch made them out of inputs that had none.
    Made,
    /// A copy brought them from the host.
    FromHost,
    /// They were already in an input, which work that was not scanned may have written.
    Earlier,
}

/// The first place of some NaNs. Its strings are not escaped.
#[derive(Clone, Debug, Serialize)]
pub struct Origin {
    /// The launch or copy, and its tensor.
    #[serde(flatten)]
    pub site: Site,
    /// How they came to be there.
    #[serde(rename = "kind")]
    pub making: Making,
    /// Their type.
    #[serde(rename = "type")]
    pub float: Float,
    /// Whether the kernel leaves that open.
    pub guessed: bool,
    /// How many there are, unless they were there before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// The offset of the first in its tensor, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// Whether they reached the host, or were passed on and were still in use at the end.
    pub spreads: bool,
    /// How many later launches and copies passed them on.
    pub passed_on: u64,
    /// The first copy that took them to the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_host: Option<Site>,
    /// Whether a loss scaler found them.
    pub caught: bool,
    /// Where an infinity among the inputs began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infinity: Option<Site>,
    /// An input that held NaNs although no scanned work had written any there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unwritten_argument: Option<usize>,
    /// When its result was recorded, in nanoseconds since 1970.
    #[serde(skip)]
    pub at_ns: u64,
}

/// What the scans of one process say about NaNs.
#[derive(Debug, Default)]
pub struct Nans {
    /// In the order of the calls.
    pub origins: Vec<Origin>,
    /// How many launches were scanned.
    pub launches: u64,
    /// Further origins, for which there was no room.
    pub dropped: u64,
    /// Where the first infinity that reached the host began.
    pub infinity_on_host: Option<Site>,
    /// What was not scanned, although it should have been.
    pub shortfalls: Vec<Shortfall>,
}

impl Origin {
    /// Such as `launch 7 of log made 3 NaNs`.
    pub fn headline(&self) -> String {
        let (work, nans) = (
            self.site.work(),
            self.count.map(|count| counted(count.into(), "NaN")),
        );
        match (self.making, nans) {
            (Making::Made, Some(nans)) => format!("{work} made {nans}"),
            (Making::FromHost, Some(nans)) => format!("{work} brought {nans}"),
            _ => format!("{work} was given NaNs that no scanned launch made"),
        }
    }

    /// Where they lie, and their type.
    pub fn position(&self) -> String {
        let guess = if self.guessed { " (a guess)" } else { "" };
        let first = self.offset.map(|offset| {
            format!(
                ", the first at byte {offset} (element {})",
                offset / self.float.bytes()
            )
        });
        format!(
            "In {}, as {}{guess}{}.",
            self.site.tensor(),
            self.float.name(),
            first.unwrap_or_default()
        )
    }

    /// What became of them.
    pub fn fate(&self) -> String {
        let way = match self.passed_on {
            0 => String::new(),
            count => format!(", by way of {}", counted(count, "later call")),
        };
        match &self.to_host {
            Some(copy) => format!("It spreads: it reached the host{way}, in {copy}."),
            None if self.spreads => format!("It spreads: it was still in use at the end{way}."),
            None if self.caught => "It does not spread: a loss scaler caught it.".to_owned(),
            None if self.passed_on == 0 => {
                "It does not spread: no scanned launch passed it on.".to_owned()
            }
            None => format!(
                "It does not spread: it died out after {}.",
                counted(self.passed_on, "later call")
            ),
        }
    }

    /// What its inputs say about the cause, one sentence a line.
    pub fn causes(&self) -> impl Iterator<Item = String> {
        let infinity = (self.infinity.as_ref())
            .map(|site| format!("An input held an infinity, which began in {site}."));
        let unwritten = self.unwritten_argument.map(|number| {
            format!("Argument {number} held NaNs that no scanned call wrote, so the kernel may have read uninitialised memory.")
        });
        infinity.into_iter().chain(unwritten)
    }

    /// The value of `--capture` that selects its launch.
    pub fn capture(&self) -> Option<String> {
        let (name, number) = (self.site.demangled.as_ref()?, self.site.launch?);
        Some(format!("^{}$@{number}", regex::escape(name)))
    }
}
