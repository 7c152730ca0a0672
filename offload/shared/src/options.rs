//! Reads `BLAS2CUDA_OPTIONS`, and the heuristic that `--managed` takes too.

use std::path::PathBuf;
use std::str::FromStr;

/// The variable's name.
pub const VARIABLE: &str = "BLAS2CUDA_OPTIONS";

/// The file that is written at exit, in the current folder, when the variable is set.
pub const STATISTICS: &str = "statistics.csv";

/// What `help` prints.
pub const HELP: &str = "\
BLAS2CUDA_OPTIONS takes these, separated by semicolons:
  help                   list the options
  debug_execfail         wait for each cuBLAS call, and describe one that fails
  debug_exec             describe each call that runs on the GPU
  trace_copy             describe each copy to or from the GPU
  heuristic=true         place every large allocation in managed memory
  heuristic=false        place none there
  heuristic=random       place each there with a chance of one half
  heuristic=oracle:FILE  place those that FILE marks with D (see `cutape oracle`)
";

/// Text that was not understood.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe them")]
pub enum Error {
    #[error("unknown heuristic {0:?}; use random, true, false or oracle:FILE")]
    UnknownHeuristic(String),
    #[error("unknown option {0:?}; {VARIABLE}=help lists them")]
    UnknownOption(String),
}

/// Decides which large allocations go into managed memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "HELP describes them")]
pub enum Heuristic {
    Random,
    Always,
    Never,
    Oracle(PathBuf),
}

impl FromStr for Heuristic {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match (text, text.strip_prefix("oracle:")) {
            ("random", _) => Ok(Self::Random),
            ("true", _) => Ok(Self::Always),
            ("false", _) => Ok(Self::Never),
            (_, Some(file)) if !file.is_empty() => Ok(Self::Oracle(file.into())),
            _ => Err(Error::UnknownHeuristic(text.into())),
        }
    }
}

/// The options that were understood.
#[derive(Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "HELP describes them")]
pub struct Options {
    pub help: bool,
    pub debug_execfail: bool,
    pub debug_exec: bool,
    pub trace_copy: bool,
    pub heuristic: Option<Heuristic>,
}

impl Options {
    /// Gives the options, and an error for each that was left out.
    pub fn parse(text: &str) -> (Self, Vec<Error>) {
        let (mut options, mut errors) = (Self::default(), Vec::new());
        for option in text.split(';').map(str::trim) {
            match option {
                "" => {}
                "help" => options.help = true,
                "debug_execfail" => options.debug_execfail = true,
                "debug_exec" => options.debug_exec = true,
                "trace_copy" => options.trace_copy = true,
                _ => match option.strip_prefix("heuristic=").map(str::parse) {
                    Some(Ok(heuristic)) => options.heuristic = Some(heuristic),
                    Some(Err(why)) => errors.push(why),
                    None => errors.push(Error::UnknownOption(option.into())),
                },
            }
        }
        (options, errors)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn good_options_survive_bad_neighbours() {
        let (options, errors) =
            Options::parse(";trace_copy; debug ;heuristic=truer;heuristic=oracle:a:b;");
        let expected = Options {
            trace_copy: true,
            heuristic: Some(Heuristic::Oracle("a:b".into())),
            ..Options::default()
        };
        assert_eq!(options, expected);
        let unknown = [
            Error::UnknownOption("debug".into()),
            Error::UnknownHeuristic("truer".into()),
        ];
        assert_eq!(errors, unknown);
    }
}
