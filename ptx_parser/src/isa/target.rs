//! PTX versions, target architectures, and what a feature needs of them.

use std::fmt;

/// A version of PTX: major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16, pub u16);

/// The last minor version of each major one, from 1.
const LAST_MINOR: [u16; 9] = [5, 3, 2, 3, 1, 5, 8, 8, 5];

impl Version {
    /// The newest version that the table describes.
    pub const NEWEST: Version = Version(LAST_MINOR.len() as u16, LAST_MINOR[LAST_MINOR.len() - 1]);

    /// Reads `8.5`.
    pub fn parse(text: &str) -> Option<Version> {
        let (major, minor) = text.split_once('.')?;
        Some(Version(major.parse().ok()?, minor.parse().ok()?))
    }

    /// Every version that the table describes, oldest first.
    pub fn known() -> impl Iterator<Item = Version> {
        (1..)
            .zip(LAST_MINOR)
            .flat_map(|(major, last)| (0..=last).map(move |minor| Version(major, minor)))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// A target architecture, such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The `90`.
    pub number: u16,
    /// `a` for features of this architecture alone, `f` for those of its family.
    pub suffix: Option<char>,
}

/// Each target, and the version that brought it.
const TARGETS: &str = "10:1.0 11:1.0 12:1.2 13:1.2 20:2.0 21:2.0 30:3.0 32:4.0 35:3.1 37:4.1 \
    50:4.0 52:4.1 53:4.2 60:5.0 61:5.0 62:5.0 70:5.1 72:6.1 75:6.3 80:7.0 82:6.2 86:7.1 87:7.4 \
    88:9.0 89:7.8 90:7.8 90a:8.0 100:8.6 100a:8.6 100f:8.8 101:8.6 101a:8.6 101f:8.8 103:8.8 \
    103a:8.8 103f:8.8 107:9.4 107a:9.4 107f:9.4 110:9.0 110a:9.0 110f:9.0 120:8.7 120a:8.7 \
    120f:8.8 121:8.8 121a:8.8 121f:8.8";

impl Target {
    /// Reads `sm_90a` or `compute_90a`, known or not.
    pub fn parse(text: &str) -> Option<Target> {
        Target::parse_bare(
            text.strip_prefix("sm_")
                .or_else(|| text.strip_prefix("compute_"))?,
        )
    }

    fn parse_bare(text: &str) -> Option<Target> {
        let digits = text.strip_suffix(['a', 'f']).unwrap_or(text);
        Some(Target {
            number: digits.parse().ok()?,
            suffix: text[digits.len()..].chars().next(),
        })
    }

    /// Every target that the table describes, with the first version that has it.
    pub fn known() -> impl Iterator<Item = (Target, Version)> {
        TARGETS.split(' ').filter_map(|entry| {
            let (target, version) = entry.split_once(':')?;
            Some((Target::parse_bare(target)?, Version::parse(version)?))
        })
    }

    /// sm_101 was renamed sm_110.
    pub(crate) fn renumbered(number: u16) -> u16 {
        if number == 101 { 110 } else { number }
    }

    fn has_features_of(self, other: Target) -> bool {
        let number = Target::renumbered(self.number);
        match other.suffix {
            Some('a') => self.suffix == Some('a') && number == other.number,
            _ => {
                self.suffix.is_some() && number / 10 == other.number / 10 && number >= other.number
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.number)?;
        self.suffix.map_or(Ok(()), |suffix| write!(f, "{suffix}"))
    }
}

/// The version and target of a file. What the file fails to state limits nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Platform {
    pub version: Option<Version>,
    pub target: Option<Target>,
}

impl Platform {
    pub fn is_newer_than_table(self) -> bool {
        self.version > Some(Version::NEWEST)
    }

    /// What is lacking for `needs`, written as in the table, in words that follow a subject.
    pub fn lacks(self, needs: &str) -> Option<String> {
        let mut lacking = Vec::new();
        let mut specific = Vec::new();
        for need in needs.split([' ', '/']).filter(|need| !need.is_empty()) {
            let (before, need) = need
                .strip_prefix('<')
                .map_or((false, need), |rest| (true, rest));
            if let (Some(limit), Some(own)) = (Version::parse(need), self.version) {
                match (before, own < limit) {
                    (false, true) => {
                        lacking.push(format!("`.version {limit}` or later (the file has {own})"))
                    }
                    (true, false) => {
                        lacking.push(format!("a `.version` before {limit} (the file has {own})"))
                    }
                    _ => {}
                }
            } else if let (Some(limit), Some(own)) = (Target::parse_bare(need), self.target) {
                match (before, own.number < limit.number) {
                    _ if limit.suffix.is_some() => specific.push(limit),
                    (false, true) => {
                        lacking.push(format!("`.target {limit}` or later (the file has {own})"))
                    }
                    (true, false) => {
                        lacking.push(format!("a `.target` before {limit} (the file has {own})"))
                    }
                    _ => {}
                }
            }
        }
        if let Some(own) = self.target
            && !specific.is_empty()
            && !specific.iter().any(|&target| own.has_features_of(target))
        {
            let names: Vec<_> = specific.iter().map(Target::to_string).collect();
            lacking.push(format!(
                "`.target` {} (the file has {own})",
                crate::diagnostic::one_of(&names)
            ));
        }
        (!lacking.is_empty()).then(|| format!("needs {}", lacking.join(" and ")))
    }
}
