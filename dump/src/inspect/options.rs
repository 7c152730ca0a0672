//! The options that choose launches to look into.

use crate::settings::{self, Reader};
use regex::Regex;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use trace_format::{meta, size};

pub struct Options {
    pub snapshot: Option<Choice>,
    pub snapshot_budget: u64,
    pub copy_data: bool,
    pub capture: Option<Choice>,
    pub capture_budget: u64,
    pub capture_all_memory: bool,
    pub second_driver: Option<SecondDriver>,
}

/// What `--side-by-side` asks for. Paths are absolute, since the program may change directory.
pub struct SecondDriver {
    pub library: PathBuf,
    pub helper: PathBuf,
    launches: Choice,
}

/// Some of the launches of some kernels.
pub struct Choice {
    pub kernels: Regex,
    pub launches: RangeInclusive<u64>,
    /// As the user gave it.
    pub text: String,
}

const EVERY_LAUNCH: RangeInclusive<u64> = 1..=u64::MAX;

fn choice(reader: &mut Reader, name: &str, default: RangeInclusive<u64>) -> Option<Choice> {
    reader.parsed(name, |text| {
        let (kernels, launches) = meta::parse_launch_choice(text)?;
        Ok::<_, String>(Choice {
            kernels: Regex::new(kernels).map_err(|error| error.to_string())?,
            launches: launches.unwrap_or(default.clone()),
            text: text.to_owned(),
        })
    })
}

impl SecondDriver {
    fn read(reader: &mut Reader) -> Option<Self> {
        let absolute = |path: PathBuf| std::path::absolute(&path).unwrap_or(path);
        let library = settings::path(&["CUTAPE_SIDE_BY_SIDE", "ZLUDA_SIDE_BY_SIDE_LIB"])?;
        let (_, recorder) = cuda_driver::library_of(Self::read as *const () as usize)?;
        let all = || {
            Some(Choice {
                kernels: Regex::new("").ok()?,
                launches: EVERY_LAUNCH,
                text: String::new(),
            })
        };
        Some(Self {
            // A bare name that is no file here is the loader's to find.
            library: if library.components().count() > 1 || library.exists() {
                absolute(library)
            } else {
                library
            },
            helper: absolute(recorder).with_file_name(trace_format::capsule::HELPER),
            launches: choice(reader, "CUTAPE_SIDE_BY_SIDE_KERNELS", EVERY_LAUNCH).or_else(all)?,
        })
    }
}

impl Options {
    pub fn read(reader: &mut Reader) -> Self {
        Self {
            snapshot: choice(reader, "CUTAPE_SNAPSHOT", EVERY_LAUNCH),
            snapshot_budget: reader
                .parsed("CUTAPE_SNAPSHOT_BUDGET", size::parse)
                .unwrap_or(1 << 30),
            copy_data: reader.switch("CUTAPE_COPY_DATA").unwrap_or(false),
            capture: choice(reader, "CUTAPE_CAPTURE", 1..=1),
            capture_budget: reader
                .parsed("CUTAPE_CAPTURE_BUDGET", size::parse)
                .unwrap_or(4 << 30),
            capture_all_memory: reader.switch("CUTAPE_CAPTURE_ALL_MEMORY").unwrap_or(false),
            second_driver: SecondDriver::read(reader),
        }
    }

    /// Each option that looks into chosen launches, with the name of what it makes.
    pub fn choices(&self) -> [(Option<&Choice>, &'static str); 3] {
        let compared = self.second_driver.as_ref().map(|second| &second.launches);
        [
            (self.snapshot.as_ref(), "snapshot"),
            (self.capture.as_ref(), "capsule"),
            (compared, "side-by-side comparison"),
        ]
    }
}
