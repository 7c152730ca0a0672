//! What `write` leaves in a folder.

#[path = "images/build.rs"]
mod build;

use build::*;
use cuda_image::module_dump::{Problem, Written, write};
use std::fs;
use std::path::Path;

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries
        .map(|e| e.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn problems(written: &Written) -> Vec<String> {
    written.problems.iter().map(Problem::to_string).collect()
}

#[test]
fn only_ptx_with_errors_gets_a_log() {
    let folder = tempfile::tempdir().unwrap();
    let wrong = String::from_utf8_lossy(TEXT).replace("ret;", "frobnicate;\n\tretreat;");
    let image = [
        fatbin(&[entry(PTX, 90, Packing::Lz4, TEXT)]),
        fatbin(&[entry(PTX, 90, Packing::Zstd, wrong.as_bytes())]),
    ];
    let written = write(folder.path(), 7, &image.concat());
    assert_eq!(problems(&written), [""; 0]);
    assert_eq!(
        names(folder.path()),
        [
            "module_0007_01.ptx",
            "module_0007_02.log",
            "module_0007_02.ptx"
        ]
    );
    assert!(written.files[0].ptx_errors.is_none());
    let errors = written.files[1].ptx_errors.as_ref().unwrap();
    assert_eq!((errors.count, errors.first.line), (2, 6));
    let log = fs::read_to_string(folder.path().join(errors.log.as_ref().unwrap())).unwrap();
    assert!(
        log.starts_with("module_0007_02.ptx:6:2: error") && log.contains("retreat"),
        "{log}"
    );
}

#[test]
fn a_broken_image_is_kept_whole_after_its_sound_members() {
    let folder = tempfile::tempdir().unwrap();
    let image = fatbin(&[
        entry(PTX, 90, Packing::Plain, TEXT),
        entry(ELF, 80, Packing::Plain, &cubin()),
    ]);
    for (number, image, name) in [
        (1, &b"\x01\x02"[..], "module_0001_01.bin"),
        (2, &image[..20], "module_0002_01.bin"),
        (3, &image[..400], "module_0003_02.bin"),
    ] {
        let problems = problems(&write(folder.path(), number, image));
        assert_eq!(problems.len(), 1);
        assert!(
            problems[0].ends_with(&format!("; kept raw as {name}")),
            "{problems:?}"
        );
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), image);
    }
    assert_eq!(
        fs::read(folder.path().join("module_0003_01.ptx")).unwrap(),
        TEXT
    );
}

#[test]
fn a_broken_group_is_kept_once() {
    let folder = tempfile::tempdir().unwrap();
    let mut group = group(Packing::Zstd, &[(ELF, 80, &cubin()), (ELF, 90, &cubin())]);
    let payload_at = usize::from(group[4]);
    group[payload_at] ^= 1;
    let written = write(folder.path(), 1, &fatbin(&[group.clone()]));
    assert_eq!(names(folder.path()), ["module_0001_01.bin"]);
    assert_eq!(
        fs::read(folder.path().join("module_0001_01.bin")).unwrap(),
        group[payload_at..]
    );
    assert!(problems(&written)[1].starts_with("member 2 (cubin, sm_90): the zstd payload"));
}

#[test]
fn other_contents_are_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let written = write(folder.path(), 1, TEXT);
        assert_eq!((written.files.len(), written.problems.len()), (1, 0));
    }
    let written = write(folder.path(), 1, &TEXT.to_ascii_uppercase());
    assert!(written.files.is_empty());
    assert!(matches!(written.problems[..], [Problem::Occupied { .. }]));
    assert_eq!(
        fs::read(folder.path().join("module_0001_01.ptx")).unwrap(),
        TEXT
    );

    let written = write(&folder.path().join("missing"), 1, TEXT);
    assert!(matches!(written.problems[..], [Problem::Unwritable { .. }]));
}
