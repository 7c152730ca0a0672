//! What can go wrong with an input.

use std::io;
use std::path::{Path, PathBuf};

/// Each names its input, which is not escaped.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    #[error("cannot make the folder {}: {}", .0.display(), .1)]
    MakeFolder(PathBuf, io::Error),
    #[error("{0}: {1}")]
    Broken(String, cuda_image::Error),
    #[error("cannot read {0}: {1}")]
    AllBroken(String, cuda_image::Error),
    #[error("{0} holds no CUDA code: it is {unknown}", unknown = cuda_image::Error::UnknownFormat)]
    NotCode(String),
    #[error("{0} {1}, so it holds no code")]
    NoModules(String, &'static str),
    #[error("{0}:{1}: expected one form, such as `ld.global.f32` or `add.*`, found `{2}`")]
    NotAForm(String, usize, String),
    #[error(transparent)]
    Packed(#[from] exchange::packed::Error),
    #[error(transparent)]
    Trace(#[from] trace_format::read::Error),
}

pub(crate) fn cannot_read(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Read(path.into(), cause)
}
