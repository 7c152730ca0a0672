//! `classify`, `members` and `kernels` on self-built images.

use crate::build::*;
use cuda_image::{ImageKind, Kernel, Member, MemberKind, Param, classify, kernels, members};

/// Where the first entry of a fatbin keeps its uncompressed size.
const STATED_SIZE_AT: usize = 16 + 56;

fn only_problem(bytes: &[u8]) -> String {
    let problems = members(bytes).problems;
    assert_eq!(problems.len(), 1, "{problems:?}");
    problems[0].to_string()
}

fn contents_error(bytes: &[u8]) -> String {
    members(bytes).members[0]
        .contents()
        .unwrap_err()
        .to_string()
}

#[test]
fn kinds_are_told_apart() {
    for (bytes, kind) in [
        (TEXT, ImageKind::Ptx),
        (b"\n// caf\xe9\n", ImageKind::Ptx),
        (b"not really PTX\0", ImageKind::Ptx),
        (&cubin(), ImageKind::Cubin),
        (&mixed_fatbin(), ImageKind::Fatbin),
        (&host_binary(&[]), ImageKind::HostBinary),
        (&archive(&[]), ImageKind::Archive),
        (b"", ImageKind::Unknown),
        (b"\xde\xad\xbe\xef", ImageKind::Unknown),
        (b"BM\0\x03", ImageKind::Unknown),
        (b"MZ\0\x03", ImageKind::HostBinary),
    ] {
        assert_eq!(classify(bytes), kind, "{bytes:?}");
    }
}

#[test]
fn every_sort_of_entry_is_read() {
    fn shareable<T: Send + Sync>() {}
    shareable::<Member>();
    let (image, cubin) = (mixed_fatbin(), cubin());
    let found = members(&image);
    assert_eq!(found.problems, []);
    let expected = [
        (MemberKind::Elf, Some("sm_80"), &cubin[..]),
        (MemberKind::Ptx, Some("sm_80"), TEXT),
        (MemberKind::Elf, Some("sm_86"), &cubin),
        (MemberKind::Ptx, Some("sm_90"), TEXT),
        (MemberKind::Elf, Some("sm_90"), &cubin),
        (MemberKind::LtoIr, Some("sm_80"), b"some IR!"),
        (MemberKind::Unknown(0x40), None, b"whatever"),
    ];
    assert_eq!(found.members.len(), expected.len());
    for (member, (kind, architecture, contents)) in found.members.iter().zip(expected) {
        assert_eq!(
            (member.kind, member.architecture.as_deref()),
            (kind, architecture)
        );
        assert_eq!(member.contents().unwrap(), contents);
    }
    // The members of a group are neighbours in one buffer.
    let [first, second] = [3, 4].map(|index| found.members[index].contents().unwrap());
    assert_eq!(
        second.as_ptr().addr() - first.as_ptr().addr(),
        TEXT.len().next_multiple_of(8)
    );
}

#[test]
fn bare_images_are_one_member() {
    for (bytes, architecture) in [(TEXT, "sm_90a"), (&cubin(), "sm_80")] {
        let found = members(bytes).members;
        assert_eq!(found.len(), 1);
        assert_eq!(found[0].architecture.as_deref(), Some(architecture));
        assert_eq!(found[0].contents().unwrap(), bytes);
    }
    assert!(only_problem(&cubin()[..200]).contains("cut off at 200 bytes"));
}

#[test]
fn fatbins_are_counted_through_sections_and_archives() {
    let one = fatbin(&[entry(PTX, 80, Packing::Plain, TEXT)]);
    let two = [&one[..], &[0; 24], &one].concat();
    let sections = [
        (".nv_fatbin", &two[..]),
        (".data", &one),
        ("__nv_relfatbin", &one),
    ];
    let object = host_binary(&sections);
    let library = archive(&[("a.o", &object), ("notes", b"odd"), ("b.o", &object)]);
    for (bytes, count) in [
        (&two, 2),
        (&object, 3),
        (&library, 6),
        (&host_binary(&[]), 0),
    ] {
        let found = members(bytes);
        assert_eq!(found.problems, []);
        let numbers: Vec<_> = found.members.iter().map(|member| member.fatbin).collect();
        assert_eq!(numbers, Vec::from_iter(0..count));
    }
    let damaged = archive(&[("a.o", &object[..100]), ("b.o", &object)]);
    assert!(only_problem(&damaged).starts_with("archive member \"a.o\": "));
    assert_eq!(members(&damaged).members.len(), 3);
}

#[test]
fn damage_spares_the_rest() {
    let good = mixed_fatbin();
    let cut = &good[..good.len() - 4];
    assert!(only_problem(cut).starts_with("the fatbin is cut off"));
    assert_eq!(members(cut).members.len(), 6);

    let mut liar = good.clone();
    put(&mut liar, 8, u64::MAX.to_le_bytes());
    for (bytes, count) in [
        ([&liar[..], &good].concat(), 14),
        ([&good[..], b"junk", &good].concat(), 14),
    ] {
        assert!(only_problem(&bytes).starts_with("fatbin "));
        assert_eq!(members(&bytes).members.len(), count);
    }
}

#[test]
fn false_sizes_are_refused() {
    for packing in [Packing::Lz4, Packing::Zstd] {
        for (size, reason) in [
            (5, "states 5"),
            (3 << 30, "states 3221225472"),
            (1_u64 << 40, "limit"),
        ] {
            let mut image = fatbin(&[entry(PTX, 80, packing, TEXT)]);
            put(&mut image, STATED_SIZE_AT, size.to_le_bytes());
            assert!(
                contents_error(&image).contains(reason),
                "{}",
                contents_error(&image)
            );
            assert_eq!(members(&image).members[0].raw(), &image[80..]);
        }
    }
}

#[test]
fn a_zstd_frame_that_repeats_the_lie_is_refused() {
    let size = 3_u32 << 30;
    let frame = [
        b"\x28\xb5\x2f\xfd\xa0",
        &size.to_le_bytes()[..],
        b"\x09\0\0x",
    ]
    .concat();
    let mut image = fatbin(&[entry(ELF, 80, Packing::Plain, &frame)]);
    put(&mut image, 16 + 16, [frame.len() as u8]);
    put(&mut image, 16 + 41, [0x80]);
    put(&mut image, STATED_SIZE_AT, size.to_le_bytes());
    assert!(contents_error(&image).starts_with("the zstd payload"));
}

#[test]
fn members_over_64_mib_are_read() {
    let text = b"\tadd.s32 %r1, %r2, %r3;\n".repeat(3 << 20);
    for packing in [Packing::Lz4, Packing::Zstd] {
        let image = fatbin(&[entry(PTX, 80, packing, &text)]);
        assert!(members(&image).members[0].contents().unwrap() == text);
    }
}

#[test]
fn a_group_cannot_unpack_to_more_than_it_holds() {
    let mut image = fatbin(&[group(
        Packing::Zstd,
        &[(ELF, 80, &[1; 64]), (ELF, 80, &[2; 8])],
    )]);
    put(&mut image, 16 + 64 + 8 + 64 + 4, [0, 0, 0, 0, 72]);
    assert!(only_problem(&image).contains("larger than the group"));
}

#[test]
fn kernels_leave_out_device_functions() {
    let params = vec![Param { offset: 0, size: 4 }, Param { offset: 8, size: 8 }];
    let scale = Kernel {
        name: "scale".into(),
        params,
        registers: Some(24),
    };
    assert_eq!(kernels(&cubin()), Ok(vec![scale]));
    assert!(kernels(&host_binary(&[])).is_err());
}
