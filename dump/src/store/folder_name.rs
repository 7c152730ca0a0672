//! Names a process's folder after its program, with a number if that name is taken.

use cuda_api::text::escape;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use trace_format::IMAGES_FOLDER;

pub fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    let name = path
        .file_name()
        .map_or("program".into(), |name| name.to_string_lossy());
    let name = name.trim_end_matches(" (deleted)").chars().take(50);
    let harmless = |one: char| match escape(&one.to_string()).starts_with(one) {
        true => one,
        false => '_',
    };
    match name.map(harmless).collect::<String>() {
        // Ranks keep their images under that name.
        name if name == IMAGES_FOLDER => name + "_0",
        name => name,
    }
}

/// Makes a private folder with the next free number. `mkdir` settles which of several processes gets it.
pub fn make_numbered(out: &Path, name: &str) -> io::Result<PathBuf> {
    let path = |number| match number {
        0 => out.join(name),
        _ => out.join(format!("{name}_{number}")),
    };
    let mut number = 0;
    loop {
        match DirBuilder::new().mode(0o700).create(path(number)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                number = free_after(number, |number| path(number).symlink_metadata().is_ok());
            }
            result => return result.map(|()| path(number)),
        }
    }
}

/// A free number that follows a taken one, in a logarithmic number of looks.
fn free_after(mut taken: u64, is_taken: impl Fn(u64) -> bool) -> u64 {
    let mut step = 1;
    while is_taken(taken + step) {
        taken += step;
        step *= 2;
    }
    while step > 1 {
        step /= 2;
        if is_taken(taken + step) {
            taken += step;
        }
    }
    taken + 1
}
