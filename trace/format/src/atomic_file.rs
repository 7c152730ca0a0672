//! Writes a file so that readers see all of it or none of it.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The permissions of an ordinary file, before the umask.
pub const ORDINARY: u32 = 0o666;

/// Lets `fill` write a temporary file with the permissions `mode`, and renames that to `path`.
///
/// The recorder calls this while threads end, so it uses no thread-local state with a destructor.
pub fn write<R>(path: &Path, mode: u32, fill: impl FnOnce(File) -> io::Result<R>) -> io::Result<R> {
    write_and_name(path, mode, |file| Ok((path, fill(file)?)))
}

/// Like [`write`], but `fill` also gives the path. The temporary file is named after `path`.
pub fn write_and_name<P: AsRef<Path>, R>(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(File) -> io::Result<(P, R)>,
) -> io::Result<R> {
    // Ranks on other hosts may write the same file at once, and may have the same process id.
    let unique = RandomState::new().hash_one(std::process::id());
    let draft = path.with_extension(format!("{unique:016x}.part"));
    let mut options = File::options();
    options.read(true).write(true).create_new(true).mode(mode);
    fill(options.open(&draft)?)
        .and_then(|(path, result)| fs::rename(&draft, path).map(|()| result))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file.txt");
        write(&path, ORDINARY, |mut file| file.write_all(b"old")).unwrap();
        let failed = write(&path, ORDINARY, |mut file| {
            file.write_all(b"new")?;
            Err::<(), _>(io::Error::other("the disk is full"))
        });
        assert!(failed.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
