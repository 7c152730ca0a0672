//! Packs a binary with its documents, completions and man pages.

use crate::workspace;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

const DOCUMENTS: [&str; 5] = [
    "README.md",
    "CHANGELOG.md",
    "docs",
    "LICENSE-APACHE",
    "LICENSE-MIT",
];

/// Each shell, and the name under which it looks for completions.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "cutape.bash"),
    ("fish", "cutape.fish"),
    ("zsh", "_cutape"),
];

/// Packs the binary with the checkout's documents into the checkout's `dist`. `runnable` is the
/// same program for this machine.
pub fn write(cutape: &Path, runnable: &Path, processor: &str, checkout: &Path) -> Result<PathBuf> {
    let name = format!("cutape-{}-{processor}-linux", env!("CARGO_PKG_VERSION"));
    let dist = checkout.join("dist");
    fs::create_dir_all(&dist)?;
    let staging = tempfile::tempdir_in(&dist)?;
    let contents = staging.path().join(&name);
    fs::create_dir_all(contents.join("completions"))?;

    copy_tree(cutape, &contents.join("cutape"))?;
    for document in DOCUMENTS {
        copy_tree(&checkout.join(document), &contents.join(document))?;
    }
    for (shell, file) in COMPLETIONS {
        let file = File::create(contents.join("completions").join(file))?;
        let mut command = Command::new(runnable);
        workspace::execute(
            command
                .args(["completions", shell])
                .stdout(file.try_clone()?),
        )?;
        ensure!(file.metadata()?.len() > 0, "{command:?} printed nothing");
    }
    let pages = contents.join("man/man1");
    workspace::execute(Command::new(runnable).args(["manual", "--out"]).arg(pages))?;

    // A failure leaves the earlier archive in place, never half of a new one.
    let packed = staging.path().join("archive");
    workspace::execute(
        Command::new("tar")
            .args(["--create", "--gzip", "--sort=name", "--mode=go=rX"])
            .args(["--owner=0", "--group=0", "--numeric-owner", "--file"])
            .arg(&packed)
            .arg("--directory")
            .arg(staging.path())
            .arg(&name),
    )?;
    let archive = dist.join(format!("{name}.tar.gz"));
    fs::rename(packed, &archive)?;
    Ok(archive)
}

fn copy_tree(source: &Path, target: &Path) -> Result<()> {
    if !source.is_dir() {
        fs::copy(source, target).with_context(|| format!("cannot copy {}", source.display()))?;
        return Ok(());
    }
    fs::create_dir(target)?;
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        copy_tree(&entry.path(), &target.join(entry.file_name()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `echo` stands in for the binary: its "completions" are its arguments.
    const ECHO: &str = "/bin/echo";

    fn checkout_with(files: &[&str]) -> Result<tempfile::TempDir> {
        let checkout = tempfile::tempdir()?;
        fs::create_dir_all(checkout.path().join("docs/images"))?;
        for file in files {
            fs::write(checkout.path().join(file), file)?;
        }
        Ok(checkout)
    }

    #[test]
    fn the_archive_unpacks_to_one_folder_with_everything() -> Result<()> {
        let files = [
            "README.md",
            "CHANGELOG.md",
            "docs/images/a",
            "LICENSE-APACHE",
            "LICENSE-MIT",
        ];
        let checkout = checkout_with(&files)?;
        let archive = write(ECHO.as_ref(), ECHO.as_ref(), "x86_64", checkout.path())?;

        let home = tempfile::tempdir()?;
        let mut tar = Command::new("tar");
        workspace::execute(tar.arg("-xf").arg(&archive).current_dir(home.path()))?;
        let name = format!("cutape-{}-x86_64-linux", env!("CARGO_PKG_VERSION"));
        assert!(archive.ends_with(format!("dist/{name}.tar.gz")));
        let folder = home.path().join(name);
        for file in files {
            assert_eq!(fs::read_to_string(folder.join(file))?, file);
        }
        let zsh = fs::read_to_string(folder.join("completions/_cutape"))?;
        assert_eq!(zsh, "completions zsh\n");
        assert_eq!(fs::read(folder.join("cutape"))?, fs::read(ECHO)?);
        Ok(())
    }

    #[test]
    fn a_missing_document_is_named_and_leaves_no_archive() -> Result<()> {
        let checkout = checkout_with(&["README.md", "CHANGELOG.md", "LICENSE-APACHE"])?;
        let error = write(ECHO.as_ref(), ECHO.as_ref(), "x86_64", checkout.path()).unwrap_err();
        assert!(error.to_string().contains("LICENSE-MIT"), "{error}");
        assert_eq!(fs::read_dir(checkout.path().join("dist"))?.count(), 0);
        Ok(())
    }
}
