//! Reads the environment, once.

use blas_shared::options::{self, Heuristic, Options};
use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::sync::LazyLock;
use trace_format::size;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Force {
    Cpu,
    Gpu,
}

pub struct Settings {
    pub force: Option<Force>,
    /// Whether the cost of starting the GPU is left out of the choice.
    pub eager: bool,
    pub memory: Option<usize>,
    pub tf32: bool,
    pub cublas: Option<PathBuf>,
    pub copy_threads: Option<usize>,
    pub quiet: bool,
    pub heuristic: Heuristic,
    pub managed_limit: Option<usize>,
    /// The smallest allocation that is tracked.
    pub large: usize,
    pub track: Option<PathBuf>,
    /// Whether `BLAS2CUDA_OPTIONS` is set.
    pub is_blas2cuda: bool,
    pub options: Options,
    pub ignored: Vec<Ignored>,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(read);

#[derive(Debug, thiserror::Error)]
pub enum Ignored {
    #[error("{variable}: {0}", variable = options::VARIABLE)]
    Option(options::Error),
    #[error("{0} is ignored: {1}")]
    Variable(String, Box<dyn Error + Send + Sync>),
}

/// A value, and the values that it should have been.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is {1}")]
struct Unexpected(String, &'static str);

struct Reader(Vec<Ignored>);

impl Reader {
    fn get<T, E>(&mut self, name: &str, parse: fn(&str) -> Result<T, E>) -> Option<T>
    where
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let name = format!("CUTAPE_OFFLOAD_{name}");
        let text = env::var_os(&name).filter(|text| !text.is_empty())?;
        parse(&text.to_string_lossy())
            .map_err(|why| self.0.push(Ignored::Variable(name, why.into())))
            .ok()
    }

    fn switch(&mut self, name: &str) -> bool {
        self.get(name, |text| match text {
            "0" | "1" => Ok(text == "1"),
            _ => Err(Unexpected(text.into(), "neither 0 nor 1")),
        }) == Some(true)
    }

    fn size(&mut self, name: &str) -> Option<usize> {
        self.get(name, size::parse).map(|bytes| bytes as usize)
    }
}

/// The variable's value as a path that a change of folder does not move.
fn path(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

fn read() -> Settings {
    let text = env::var_os(options::VARIABLE);
    let (options, errors) = Options::parse(&text.clone().unwrap_or_default().to_string_lossy());
    let mut reader = Reader(errors.into_iter().map(Ignored::Option).collect());
    let heuristic = (reader.get("MANAGED", str::parse))
        .or(options.heuristic.clone())
        .unwrap_or(Heuristic::Never);
    Settings {
        force: reader.get("FORCE", |text| match text {
            "cpu" => Ok(Force::Cpu),
            "gpu" => Ok(Force::Gpu),
            _ => Err(Unexpected(text.into(), "neither cpu nor gpu")),
        }),
        // Those two have paid for much of the start already.
        eager: reader.switch("EAGER") || text.is_some() || heuristic != Heuristic::Never,
        memory: reader.size("MEMORY"),
        tf32: reader.switch("TF32"),
        cublas: path("CUTAPE_OFFLOAD_CUBLAS"),
        copy_threads: reader.get("COPY_THREADS", |text| {
            (text.parse().ok().filter(|count| (1..=256).contains(count)))
                .ok_or(Unexpected(text.into(), "not a number from 1 to 256"))
        }),
        quiet: reader.switch("QUIET"),
        heuristic,
        managed_limit: reader.size("MANAGED_LIMIT"),
        large: reader.size("LARGE").unwrap_or(64 << 10).max(1),
        track: path("CUTAPE_OFFLOAD_TRACK"),
        is_blas2cuda: text.is_some(),
        options,
        ignored: reader.0,
    }
}
