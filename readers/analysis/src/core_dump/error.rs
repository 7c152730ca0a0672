//! Why a core dump cannot be read.

/// Reads on from the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused.
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    /// It is another kind of file.
    #[error("is not a core dump of a GPU")]
    Foreign,
    /// It ends before something that it speaks of.
    #[error(
        "is cut off at {0} bytes: the driver failed or was stopped while it wrote the dump, or the disk was full"
    )]
    CutOff(u64),
    /// Its parts contradict each other.
    #[error("is damaged: {0}")]
    Damaged(&'static str),
    /// It passes one of the reader's limits.
    #[error("has {0}, which is more than cutape reads")]
    TooLarge(String),
}
