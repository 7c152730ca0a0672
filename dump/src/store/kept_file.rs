//! A file that stays open, because after `setuid` or `chroot` its path no longer leads to it.

use crate::os;
use crate::os::descriptors::{KeptDescriptor, Mark, to_high_number};
use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub struct KeptFile {
    pub descriptor: KeptDescriptor,
    path: PathBuf,
    options: OpenOptions,
    identity: (u64, u64),
}

impl KeptFile {
    /// Opens a file that exists. It is opened the same way again if the program closes it.
    pub fn open(path: PathBuf, options: &OpenOptions, mark: Mark) -> io::Result<Self> {
        let file = to_high_number(options.open(&path)?);
        let (about, descriptor) = (file.metadata()?, KeptDescriptor::closed(mark));
        descriptor.keep_copy(&file);
        Ok(Self {
            descriptor,
            path,
            options: options.clone(),
            identity: (about.dev(), about.ino()),
        })
    }

    fn is_same(&self, about: &Metadata) -> bool {
        (about.dev(), about.ino()) == self.identity
    }

    /// Fails unless the path still leads to the file.
    pub fn check_path(&self) -> io::Result<()> {
        self.check(self.path.metadata()?)
    }

    fn check(&self, about: Metadata) -> io::Result<()> {
        match self.is_same(&about) && about.nlink() > 0 {
            true => Ok(()),
            false => Err(io::Error::other("the folder was deleted or replaced")),
        }
    }

    /// Runs operations on the file.
    pub fn with<R>(&self, work: impl FnOnce(&File) -> io::Result<R>) -> io::Result<R> {
        os::uninterrupted(|| {
            let (kept, mut opened) = (self.descriptor.file(), None);
            let file = match &kept {
                Some(file) => &**file,
                None => opened.insert(to_high_number(self.options.open(&self.path)?)),
            };
            self.check(file.metadata()?)?;
            if kept.is_none() {
                self.descriptor.keep_copy(file);
            }
            let result = work(file)?;
            // Had the program taken our number meanwhile, we might have mapped its file.
            if !file.metadata().is_ok_and(|about| self.is_same(&about)) {
                std::mem::forget(opened);
                return Err(io::Error::other("the program reused our descriptor"));
            }
            Ok(result)
        })
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        self.descriptor.close();
    }
}
