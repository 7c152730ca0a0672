//! `locate` on self-built images.

use crate::build::*;
use crate::strict_memory::StrictMemory;
use cuda_image::{locate, members};

const PAGE: usize = 4096;
const AT: u64 = 0x10_0000;

fn memory(bytes: &[u8]) -> StrictMemory {
    StrictMemory::default().with(AT, bytes)
}

fn broken(memory: &StrictMemory, address: u64, reason: &str) -> Vec<u8> {
    let located = locate(memory, address);
    let problem = located.problem.as_ref().expect("a problem").to_string();
    assert!(problem.contains(reason), "{problem}");
    memory.stored(&located)
}

#[test]
fn text_may_end_right_before_an_unreadable_page() {
    for size in [1, 2, 3, 4, 255, 256, PAGE - 1, PAGE, 3 * PAGE + 5] {
        let text = vec![b'x'; size];
        let address = AT - size as u64 - 1;
        let memory = StrictMemory::default().with(address, &[&text[..], &[0]].concat());
        assert_eq!(memory.whole_image(address), text);
    }
}

#[test]
fn text_without_a_nul_is_kept() {
    assert_eq!(broken(&memory(TEXT), AT, "no NUL"), TEXT);
}

#[test]
fn payloads_are_not_read() {
    let big = vec![7; 1 << 20];
    let fatbin = fatbin(&[entry(ELF, 80, Packing::Plain, &big)]);
    for image in [fatbin, elf(190, &[(".text", 1, &big)])] {
        let memory = memory(&image);
        assert!(memory.whole_image(AT) == image);
        assert!(memory.bytes_read.get() < 256);
    }
}

#[test]
fn a_cubin_ends_with_its_last_bytes_in_the_file() {
    let last = cubin().len() - 64;
    let with_last_section = |kind: u32, flags: u8, offset: usize, size: u64| {
        let mut cubin = cubin();
        put(&mut cubin, last + 4, kind.to_le_bytes());
        cubin[last + 8] = flags;
        put(
            &mut cubin,
            last + 24,
            [offset as u64, size].map(u64::to_le_bytes).concat(),
        );
        cubin
    };
    // NOBITS, then the types that `nvcc -rdc=true` gives global and shared variables.
    for kind in [8, 0x7000_0007, 0x7000_000a] {
        let cubin = with_last_section(kind, 3, 64, 1 << 33);
        assert_eq!(memory(&cubin).whole_image(AT), cubin);
    }
    let data_last = [with_last_section(0x7000_0008, 3, last + 64, 5), vec![9; 5]].concat();
    assert_eq!(memory(&data_last).whole_image(AT), data_last);

    let mut count_in_section = cubin();
    count_in_section[60] = 0;
    count_in_section[last - 6 * 64 + 32] = 7;
    assert_eq!(memory(&count_in_section).whole_image(AT), count_in_section);

    let liar = with_last_section(1, 0, 64, 1 << 30);
    let followed = [&liar[..], &[5; PAGE]].concat();
    assert_eq!(broken(&memory(&followed), AT, "unreadable"), liar);
}

#[test]
fn wrappers_are_followed() {
    let (linked, part) = (
        mixed_fatbin(),
        fatbin(&[entry(PTX, 80, Packing::Zstd, TEXT)]),
    );
    let program = |version, second: u64| {
        memory(&wrapper(version, 0x1000, 0x8000))
            .with(0x1000, &linked)
            .with(0x8000, &[0x9000, second, 0].map(u64::to_le_bytes).concat())
            .with(0x9000, &part)
    };
    assert_eq!(program(1, 0).whole_image(AT), linked);
    let stored = program(2, 0x9000).whole_image(AT);
    assert_eq!(stored, [&linked[..], &part, &part].concat());
    assert_eq!(members(&stored).members.len(), 9);

    assert_eq!(
        broken(&program(2, 0x20), AT, "pre-link fatbin 2"),
        [&linked[..], &part].concat()
    );
    assert_eq!(
        broken(&program(3, 0), AT, "version 3"),
        wrapper(3, 0x1000, 0x8000)
    );
    for (target, reason) in [(0, "null"), (0x20, "unreadable"), (AT, "not PTX")] {
        assert!(!broken(&memory(&wrapper(1, target, 0)), AT, reason).is_empty());
    }
}

#[test]
fn a_false_size_keeps_little_of_what_follows() {
    for (size, reason) in [(1_u64 << 30, "unreadable"), (u64::MAX, "limit")] {
        let mut liar = mixed_fatbin();
        put(&mut liar, 8, size.to_le_bytes());
        let kept = broken(
            &memory(&[&liar[..], &vec![0xee; 1 << 20]].concat()),
            AT,
            reason,
        );
        assert!(kept.starts_with(&liar) && kept.len() <= liar.len() + PAGE);
    }
}

#[test]
fn a_broken_entry_keeps_the_whole_fatbin() {
    let mut image = mixed_fatbin();
    put(&mut image, 16 + 8, u64::MAX.to_le_bytes());
    let memory = memory(&image);
    assert_eq!(
        broken(&memory, AT, "offset 16: the entry is cut off"),
        image
    );
    assert_eq!(memory.refused.get(), 0);
}

#[test]
fn unknown_bytes_are_kept_up_to_a_nul() {
    assert_eq!(
        broken(&memory(b"\x01\x02\0\x03"), AT, "not PTX"),
        b"\x01\x02\0"
    );
    assert_eq!(
        broken(&memory(&[0xff; 3 * PAGE]), AT, "not PTX").len(),
        PAGE
    );
    assert_eq!(broken(&memory(b""), 0, "null"), b"");
    assert_eq!(broken(&memory(b""), u64::MAX, "unreadable"), b"");
}
