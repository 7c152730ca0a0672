//! Which files become inputs, and which PTX they give.

#[path = "../../../../cuda/image/tests/images/build.rs"]
mod build;

use super::*;
use crate::input::MAP_FROM_BYTES;
use std::fs;
use std::os::unix::fs::symlink;

/// Each text's name below `root`, and its bytes, loaded on other threads.
fn texts(found: &Inputs, root: &Path) -> Vec<(String, Vec<u8>)> {
    let root = format!("{}/", root.display());
    let mut all = Vec::new();
    for input in &found.inputs {
        std::thread::scope(|scope| {
            let image = scope.spawn(|| input.load().unwrap()).join().unwrap();
            for ptx in &image.ptx().texts {
                let text = std::thread::scope(|s| s.spawn(|| ptx.text().unwrap()).join().unwrap());
                all.push((ptx.name.replace(&root, ""), text.into_owned()));
            }
        });
    }
    all
}

#[test]
fn folders_give_their_ptx_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let mut library = build::host_binary(&[(".nv_fatbin", &build::mixed_fatbin().repeat(2))]);
    library.resize(MAP_FROM_BYTES as usize, 0);
    fs::create_dir(path("b")).unwrap();
    fs::write(path("c.ptx"), b"\xff\0odd").unwrap();
    fs::write(path("b/lib.so"), library).unwrap();
    fs::write(path("a.ptx"), b"").unwrap();
    fs::write(path("notes.cu"), b"// not PTX").unwrap();
    symlink("..", path("b/loop")).unwrap();
    symlink("nowhere", path("dangling")).unwrap();
    symlink("c.ptx", path("d.ptx")).unwrap();
    let made = std::process::Command::new("mkfifo")
        .arg(path("fifo.ptx"))
        .status();
    assert!(made.unwrap().success());

    let found = Inputs::find(&[folder.path().into(), path("notes.cu")]);
    assert!(found.problems.is_empty());
    let expected: [(&str, &[u8]); 8] = [
        ("a.ptx", b""),
        ("b/lib.so(module_0001_02.ptx)", build::TEXT),
        ("b/lib.so(module_0001_04.ptx)", build::TEXT),
        ("b/lib.so(module_0002_02.ptx)", build::TEXT),
        ("b/lib.so(module_0002_04.ptx)", build::TEXT),
        ("c.ptx", b"\xff\0odd"),
        ("d.ptx", b"\xff\0odd"),
        ("notes.cu", b"// not PTX"),
    ];
    assert_eq!(
        texts(&found, folder.path()),
        expected.map(|(n, t)| (n.into(), t.into()))
    );
}

#[test]
fn each_problem_names_its_path() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    symlink("nowhere", path("dangling.ptx")).unwrap();
    fs::write(path("cut.fatbin"), &build::mixed_fatbin()[..100]).unwrap();

    let found = Inputs::find(&[path("missing"), "/dev/zero".into(), folder.path().into()]);
    let mut problems = found.problems;
    problems.extend(found.inputs[0].load().unwrap().ptx().problems);
    let expected = [
        "missing: No such",
        "zero: it is not a file",
        "dangling.ptx: No such",
        "cut.fatbin: the fatbin is cut off",
    ];
    assert_eq!(problems.len(), expected.len());
    for (problem, expected) in problems.iter().zip(expected) {
        assert!(format!("{problem:#}").contains(expected), "{problem:#}");
    }
}
