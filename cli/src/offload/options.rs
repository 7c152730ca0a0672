//! The flags of `cutape offload`, and the variables that carry them to the library.

use crate::output_file;
use anyhow::{Context, Result, ensure};
use blas_shared::options::Heuristic;
use std::ffi::OsString;
use std::path::{PathBuf, absolute};
use std::process::Command;
use trace_format::size;

const OBJECTS: &str = "Objects in managed memory";

#[derive(clap::Args)]
pub struct Options {
    /// Run every call there, whatever it costs
    #[arg(long, value_name = "WHERE", value_parser = ["cpu", "gpu"])]
    force: Option<String>,

    /// Wait for the GPU to start at the first call that would gain from it
    #[arg(long)]
    eager: bool,

    /// The most GPU memory for copies; larger calls are tiled [default: half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory: Option<u64>,

    /// Let single precision use TF32, which keeps 10 bits of each input's 23
    #[arg(long)]
    tf32: bool,

    /// The cuBLAS library [default: the system's, or that in NVIDIA's wheel]
    #[arg(long, value_name = "FILE")]
    cublas: Option<PathBuf>,

    /// Threads that share a copy [default: one a core, up to 16]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=256))]
    copy_threads: Option<u16>,

    /// Print no closing table
    #[arg(long)]
    quiet: bool,

    /// Which large allocations go into managed memory: true, false, random or oracle:FILE
    #[arg(long, value_name = "HEURISTIC", help_heading = OBJECTS)]
    managed: Option<Heuristic>,

    /// The most managed memory, which is never more than the card has free
    #[arg(long, value_name = "SIZE", value_parser = size::parse, help_heading = OBJECTS)]
    managed_limit: Option<u64>,

    /// The smallest allocation that is tracked and numbered [default: 64K]
    #[arg(long, value_name = "SIZE", value_parser = size::parse, help_heading = OBJECTS)]
    large: Option<u64>,

    /// Write the list of large allocations and their uses, for `cutape oracle`
    #[arg(long, value_name = "FILE", help_heading = OBJECTS)]
    track: Option<PathBuf>,
}

impl Options {
    pub fn is_quiet(&self) -> bool {
        self.quiet || std::env::var_os("CUTAPE_OFFLOAD_QUIET").is_some_and(|value| value == "1")
    }

    /// Checks the files, and sets the variables. Paths are absolute, as the program may change folder.
    pub fn apply(&self, program: &mut Command) -> Result<()> {
        let mut set = |name: &str, value: Option<OsString>| {
            program.envs(value.map(|value| (format!("CUTAPE_OFFLOAD_{name}"), value)));
        };
        for (name, is_on) in [
            ("EAGER", self.eager),
            ("TF32", self.tf32),
            ("QUIET", self.quiet),
        ] {
            set(name, is_on.then(|| "1".into()));
        }
        for (name, number) in [
            ("MEMORY", self.memory),
            ("COPY_THREADS", self.copy_threads.map(u64::from)),
            ("MANAGED_LIMIT", self.managed_limit),
            ("LARGE", self.large),
        ] {
            set(name, number.map(|number| number.to_string().into()));
        }
        set("FORCE", self.force.clone().map(OsString::from));
        set("MANAGED", self.managed.as_ref().map(heuristic).transpose()?);
        if let Some(file) = &self.cublas {
            ensure!(
                !file.is_dir(),
                "{} is a folder; name the library in it",
                file.display()
            );
            set("CUBLAS", Some(absolute(file)?.into()));
        }
        if let Some(file) = &self.track {
            // The program's processes add to it.
            output_file::write(file, |_| Ok(()))?;
            set("TRACK", Some(absolute(file)?.into()));
        }
        Ok(())
    }
}

fn heuristic(heuristic: &Heuristic) -> Result<OsString> {
    Ok(match heuristic {
        Heuristic::Random => "random".into(),
        Heuristic::Always => "true".into(),
        Heuristic::Never => "false".into(),
        Heuristic::Oracle(file) => {
            blas_shared::objects::read_oracle(file)
                .with_context(|| format!("cannot read the oracle {}", file.display()))?;
            format!("oracle:{}", absolute(file)?.display()).into()
        }
    })
}
