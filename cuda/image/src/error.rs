//! What can be wrong with an image.

/// Why an image, or a part of one, could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are in no format that this crate knows.
    #[error("not PTX, a cubin, a fatbin, an ELF or Windows binary, or an archive")]
    UnknownFormat,
    /// A structure runs past the bytes that hold it.
    #[error("{what} is cut off: it needs {needs} bytes and has {has}")]
    CutOff {
        /// The structure.
        what: &'static str,
        /// Its stated size.
        needs: u64,
        /// The bytes that are there.
        has: u64,
    },
    /// A size or a count is over one of the [limits](crate::limits).
    #[error("{what} is {stated}, over the limit of {limit}")]
    OverLimit {
        /// The size or count.
        what: &'static str,
        /// Its value in the image.
        stated: u64,
        /// The most that is accepted.
        limit: u64,
    },
    /// A structure holds a value that cannot be right, or that this crate cannot read.
    #[error("{what}: {reason}")]
    Invalid {
        /// The structure.
        what: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// A structure lies in memory that cannot be read.
    #[error("{what} is in unreadable memory at {address:#x}")]
    Unreadable {
        /// The structure.
        what: &'static str,
        /// Where the read failed.
        address: u64,
    },
    /// There was no memory for a decompressed member.
    #[error("out of memory for {0} decompressed bytes")]
    OutOfMemory(u64),
    /// Another error, with the place in the input where it arose.
    #[error("{place}: {error}")]
    At {
        /// Such as `fatbin 3` or `archive member "a.o"`.
        place: String,
        /// What is wrong there.
        error: Box<Error>,
    },
}

impl Error {
    pub(crate) fn invalid(what: &'static str, reason: impl ToString) -> Self {
        let reason = reason.to_string();
        Self::Invalid { what, reason }
    }

    pub(crate) fn at(self, place: String) -> Self {
        let error = Box::new(self);
        Self::At { place, error }
    }

    pub(crate) fn check_limit(what: &'static str, stated: u64, limit: u64) -> Result<(), Self> {
        if stated > limit {
            return Err(Self::OverLimit {
                what,
                stated,
                limit,
            });
        }
        Ok(())
    }
}

/// Adds `problem` unless the list is full, so that garbage cannot flood a report.
pub(crate) fn note(problems: &mut Vec<Error>, problem: Error) {
    if problems.len() < crate::limits::PROBLEMS {
        problems.push(problem);
    }
}
