//! Fatbins in Windows binaries, which are put together here from the PE format's layout.

use crate::build::mixed_fatbin;
use cuda_image::{members, split};

/// A binary with one section, which is padded in the file as the linker pads it.
fn binary(is_64_bit: bool, section: &[u8; 8], data: &[u8]) -> Vec<u8> {
    let (magic, optional_bytes) = if is_64_bit { (0x20b, 112) } else { (0x10b, 96) };
    let padded = data.len().next_multiple_of(512);
    let mut file = vec![0; 512 + padded];
    let mut put = |at: usize, bytes: &[u8]| file[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, b"MZ");
    put(0x3c, &[64]);
    put(64, b"PE\0\0\x64\x86\x01\0");
    put(84, &[optional_bytes]);
    put(88, &u16::to_le_bytes(magic));
    let header = 88 + usize::from(optional_bytes);
    put(header, section);
    let numbers = [data.len(), 0x1000, padded, 512].map(|number| (number as u32).to_le_bytes());
    put(header + 8, numbers.as_flattened());
    put(512, data);
    file
}

#[test]
fn the_fatbins_of_a_dll_are_found_by_their_section() {
    let fatbin = mixed_fatbin();
    for is_64_bit in [true, false] {
        let file = binary(is_64_bit, b".nv_fatb", &fatbin.repeat(2));
        let found = split(&file);
        assert_eq!(found.problems, []);
        assert_eq!(found.images, [&fatbin, &fatbin]);
    }
    let other = binary(true, b".rdata\0\0", &fatbin);
    assert!(split(&other).images.is_empty() && split(&other).problems.is_empty());
}

#[test]
fn a_dll_that_is_cut_off_is_a_problem() {
    let fatbin = mixed_fatbin();
    let file = binary(true, b".nv_fatb", &fatbin);
    for length in 70..512 + fatbin.len() {
        assert!(!members(&file[..length]).problems.is_empty(), "{length}");
    }
}
