//! `cutape extract`, and through it the behaviour that all commands share.

#[path = "../../cuda/image/tests/images/build.rs"]
mod build;

use build::*;
use std::fs;
use std::process::{Command, Output};
use tempfile::TempDir;

/// A folder with a file called `input`, in which commands run.
struct Scene(TempDir);

impl Scene {
    fn new(input: &[u8]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("input"), input).unwrap();
        Self(folder)
    }

    fn cutape(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cutape"));
        command.args(arguments).current_dir(self.0.path());
        command
    }

    fn extract(&self) -> Command {
        self.cutape(&["extract", "input", "--out", "a/b"])
    }

    fn member(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join("a/b").join(name)).unwrap()
    }
}

/// Runs a command, checks its exit code and returns its stdout and stderr.
fn expect(code: i32, command: &mut Command) -> (String, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(status.code(), Some(code), "{stdout}{stderr}");
    (stdout, stderr)
}

#[test]
fn members_are_numbered_by_fatbin() {
    let second = fatbin(&[entry(PTX, 75, Packing::Zstd, TEXT)]);
    let scene = Scene::new(&archive(&[
        ("a.o", &host_binary(&[(".nv_fatbin", &mixed_fatbin())])),
        ("b.o", &host_binary(&[("__nv_relfatbin", &second)])),
    ]));
    let (stdout, stderr) = expect(0, &mut scene.extract());
    let expected = "\
module_0001_01.elf    cubin      sm_80         737 B
module_0001_02.ptx    PTX        sm_80          81 B
module_0001_03.elf    cubin      sm_86         737 B
module_0001_04.ptx    PTX        sm_90          81 B
module_0001_05.elf    cubin      sm_90         737 B
module_0001_06.ltoir  LTO IR     sm_80           8 B
module_0001_07.bin    kind 0x40  -               8 B
module_0002_01.ptx    PTX        sm_75          81 B
8 files, 2.41 KiB, in a/b
";
    assert_eq!((&*stdout, &*stderr), (expected, ""));
    assert_eq!(scene.member("module_0001_05.elf"), cubin());
    assert_eq!(scene.member("module_0002_01.ptx"), TEXT);
}

#[test]
fn a_second_run_overwrites_nothing() {
    let scene = Scene::new(&mixed_fatbin());
    let first = expect(0, &mut scene.extract());
    assert_eq!(expect(0, &mut scene.extract()), first);

    fs::write(scene.0.path().join("a/b/module_0001_02.ptx"), "edited").unwrap();
    let (_, stderr) = expect(2, &mut scene.extract());
    assert!(
        stderr.contains("a/b/module_0001_02.ptx exists with different contents"),
        "{stderr}"
    );
    assert_eq!(scene.member("module_0001_02.ptx"), b"edited");
}

#[test]
fn a_broken_member_is_kept_raw() {
    let mut broken = entry(PTX, 80, Packing::Zstd, TEXT);
    broken[64] ^= 1;
    let scene = Scene::new(&fatbin(&[
        broken.clone(),
        entry(PTX, 90, Packing::Lz4, TEXT),
    ]));
    let (_, stderr) = expect(1, &mut scene.extract());
    assert!(stderr.starts_with("cutape: warning: input: member 1 (PTX, sm_80): the zstd payload"));
    assert!(
        stderr.ends_with("; kept raw as module_0001_01.bin\n"),
        "{stderr}"
    );
    assert_eq!(scene.member("module_0001_01.bin"), broken[64..]);
    assert_eq!(scene.member("module_0001_02.ptx"), TEXT);
}

#[test]
fn a_false_size_is_refused_before_it_is_allocated() {
    let size = (3_u32 << 30).to_le_bytes();
    let frame = [b"\x28\xb5\x2f\xfd\xa0", &size[..], b"\x09\0\0x"].concat();
    let mut zstd = entry(ELF, 80, Packing::Plain, &frame);
    (zstd[16], zstd[41]) = (frame.len() as u8, 0x80);
    let mut liars = [zstd, entry(PTX, 80, Packing::Lz4, TEXT)];
    liars.iter_mut().for_each(|entry| put(entry, 56, size));
    let scene = Scene::new(&fatbin(&liars));

    let mut limited = Command::new("sh");
    limited
        .args([
            "-c",
            "ulimit -v 1000000 && exec \"$0\" extract input --out a",
        ])
        .arg(env!("CARGO_BIN_EXE_cutape"))
        .current_dir(scene.0.path());
    let (_, stderr) = expect(1, &mut limited);
    assert!(
        stderr.contains("the zstd payload: ") && stderr.contains("the LZ4 payload: "),
        "{stderr}"
    );
}

#[test]
fn ptx_errors_are_shown_and_logged() {
    let scene = Scene::new(
        String::from_utf8_lossy(TEXT)
            .replace("ret", "frobnicate")
            .as_bytes(),
    );
    let (stdout, _) = expect(0, &mut scene.extract());
    assert!(
        stdout.contains("1 error, see module_0001_01.log\n    line 6: "),
        "{stdout}"
    );
    assert!(
        scene
            .member("module_0001_01.log")
            .starts_with(b"module_0001_01.ptx:6:2: error")
    );
}

#[test]
fn input_without_cuda_code_says_so_and_writes_nothing() {
    let program = host_binary(&[(".text", b"code")]);
    for (input, code, message) in [
        (&program[..], 0, "cutape: input holds no CUDA code"),
        (
            &program[..80],
            2,
            "cutape: error: cannot read input: the host binary",
        ),
        (b"#!/bin/sh\n", 2, "cutape: error: input holds no CUDA code"),
        (b"", 2, "cutape: error: input holds no CUDA code"),
    ] {
        let scene = Scene::new(input);
        let (stdout, stderr) = expect(code, &mut scene.extract());
        assert!(stdout.is_empty() && stderr.starts_with(message), "{stderr}");
        assert!(!scene.0.path().join("a").exists());
    }
}

#[test]
fn an_error_is_one_escaped_line() {
    let scene = Scene::new(TEXT);
    let (_, stderr) = expect(
        2,
        &mut scene.cutape(&["extract", "no\n\x1b[2J", "--out", "x"]),
    );
    let expected =
        r"cutape: error: cannot read no\n\u001b[2J: No such file or directory (os error 2)";
    assert_eq!(stderr, format!("{expected}\n"));
    let (_, stderr) = expect(
        2,
        &mut scene.cutape(&["extract", "input", "--out", "input"]),
    );
    assert!(stderr.contains("cannot make the folder input"), "{stderr}");
}

#[test]
fn a_closed_pipe_ends_quietly_with_the_work_done() {
    let scene = Scene::new(&mixed_fatbin().repeat(300));
    for mut command in [scene.extract(), scene.cutape(&["completions", "bash"])] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(expect(0, command.stdout(writer)).1, "");
    }
    assert_eq!(scene.member("module_0300_07.bin"), b"whatever");
}

#[test]
fn a_full_stdout_is_an_error() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let (_, stderr) = expect(2, Scene::new(TEXT).extract().stdout(full));
    assert!(
        stderr.contains("cannot write to stdout: No space left"),
        "{stderr}"
    );
}

#[test]
fn the_colour_flag_beats_no_color() {
    let scene = Scene::new(TEXT);
    let (stdout, _) = expect(
        0,
        scene
            .extract()
            .args(["--color", "always"])
            .env("NO_COLOR", "1"),
    );
    assert!(
        stdout.starts_with("\x1b[36mmodule_0001_01.ptx"),
        "{stdout:?}"
    );
}

#[test]
fn completions_know_the_commands() {
    let scene = Scene::new(b"");
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            expect(0, &mut scene.cutape(&["completions", shell]))
                .0
                .contains("extract")
        );
    }
}
