//! Reads `BLAS2CUDA_OPTIONS`.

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
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("oracle:")) {
            ("random", _) => Ok(Self::Random),
            ("true", _) => Ok(Self::Always),
            ("false", _) => Ok(Self::Never),
            (_, Some(file)) if !file.is_empty() => Ok(Self::Oracle(file.into())),
            _ => Err(format!(
                "unknown heuristic {text:?}; use random, true, false or oracle:FILE"
            )),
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
    /// Gives the options, and a complaint about each that was left out.
    pub fn parse(text: &str) -> (Self, Vec<String>) {
        let (mut options, mut complaints) = (Self::default(), Vec::new());
        for option in text.split(';').map(str::trim) {
            match option {
                "" => {}
                "help" => options.help = true,
                "debug_execfail" => options.debug_execfail = true,
                "debug_exec" => options.debug_exec = true,
                "trace_copy" => options.trace_copy = true,
                _ => match option.strip_prefix("heuristic=").map(str::parse) {
                    Some(Ok(heuristic)) => options.heuristic = Some(heuristic),
                    Some(Err(why)) => complaints.push(format!("{VARIABLE}: {why}")),
                    None => complaints.push(format!(
                        "{VARIABLE}: unknown option {option:?}; {VARIABLE}=help lists them"
                    )),
                },
            }
        }
        (options, complaints)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn good_options_survive_bad_neighbours() {
        let (options, complaints) =
            Options::parse(";trace_copy; debug ;heuristic=truer;heuristic=oracle:a:b;");
        let expected = Options {
            trace_copy: true,
            heuristic: Some(Heuristic::Oracle("a:b".into())),
            ..Options::default()
        };
        assert_eq!(options, expected);
        assert_eq!(complaints.len(), 2);
        assert!(complaints[0].contains("\"debug\"") && complaints[1].contains("\"truer\""));
    }
}
