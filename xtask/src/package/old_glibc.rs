//! Has cargo compile and link against the oldest glibc that a release runs on.
//!
//! The machine's own gcc does the work, with that glibc as its system root. Zig's linker refuses
//! flags that the recorder needs, and conda's gcc adds a run path of its own.

use crate::workspace;
use anyhow::{Context, Result};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

const GLIBC: &str = "2.28";

/// A processor that cutape is released for.
#[derive(Clone, Copy, PartialEq)]
pub struct Processor {
    pub name: &'static str,
    /// What conda-forge calls it.
    platform: &'static str,
}

const PROCESSORS: [Processor; 2] = [
    Processor {
        name: "x86_64",
        platform: "linux-64",
    },
    Processor {
        name: "aarch64",
        platform: "linux-aarch64",
    },
];

impl Processor {
    pub const HOST: Self = PROCESSORS[cfg!(target_arch = "aarch64") as usize];

    pub fn of(triple: &str) -> Result<Self> {
        let found = PROCESSORS.into_iter().find(|one| one.triple() == triple);
        let all = PROCESSORS.map(Self::triple).join(" and ");
        found.with_context(|| format!("cutape is built for {all}, not for {triple}"))
    }

    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.name)
    }

    pub fn wheel_tag(self) -> String {
        format!("manylinux_{}_{}", GLIBC.replace('.', "_"), self.name)
    }

    /// Sets variables, which the builds inside `cli/build.rs` inherit. The system root is kept in
    /// `target`, and fetched if it is not there.
    pub fn use_old_glibc(self, cargo: &mut Command, target: &Path) -> Result<()> {
        let folder = target.join(format!("glibc-{GLIBC}-{}", self.name));
        let root = format!("{}-conda-linux-gnu/sysroot", self.name);
        if !folder.join(&root).join("lib64/libc.so.6").exists() {
            let mut fetch = Command::new("micromamba");
            fetch.args(["create", "--yes", "--quiet", "--override-channels"]);
            fetch
                .args(["--channel", "conda-forge", "--prefix"])
                .arg(&folder);
            workspace::execute(fetch.arg(format!("sysroot_{}={GLIBC}", self.platform)))
                .context("micromamba is needed to fetch the old glibc from conda-forge")?;
        }
        let gcc = match self == Self::HOST {
            true => "gcc".to_owned(),
            false => format!("{}-linux-gnu-gcc", self.name),
        };
        // The folders come before those that gcc finds relative to itself. Its own libgcc_s may
        // want a newer glibc, but only that of the user's machine is ever loaded. `-z defs` stops
        // a library from using a function that the old glibc lacks.
        let script = format!(
            "#!/bin/sh\nroot=$(dirname \"$0\")/{root}\n\
             exec {gcc} --sysroot=\"$root\" -isystem \"$root/usr/include\" -B\"$root/usr/lib64\" \
             -L\"$root/usr/lib64\" -Wl,--allow-shlib-undefined,-z,defs \"$@\"\n"
        );
        let compiler = folder.join("gcc");
        if !fs::read_to_string(&compiler).is_ok_and(|old| old == script) {
            fs::write(&compiler, script)?;
            fs::set_permissions(&compiler, Permissions::from_mode(0o755))?;
        }
        let key = self.triple().replace('-', "_");
        cargo.env(format!("CC_{key}"), &compiler);
        cargo.env(
            format!("CARGO_TARGET_{}_LINKER", key.to_uppercase()),
            compiler,
        );
        Ok(())
    }
}
