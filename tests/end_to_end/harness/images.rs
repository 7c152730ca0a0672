//! Small images, put together byte by byte with none of the product's code.

use std::path::Path;
use std::process::Command;

pub const KERNELS: &str = include_str!("../../programs/kernels.ptx");
pub const PTX: u16 = 1;
const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// PTX with one kernel that takes no parameters.
pub fn ptx(kernel: &str) -> String {
    format!("{HEADER}.visible .entry {kernel}()\n{{\n    ret;\n}}\n")
}

/// PTX whose one mistake is at line 6, column 5.
pub fn bad_ptx() -> String {
    ptx("bad").replace("ret;", "mull.f32 %f, %f, %f;")
}

/// Text as a program holds it in memory.
pub fn terminated(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

pub fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let entries = entries.concat();
    [
        &[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0],
        &entries.len().to_le_bytes(),
        &entries[..],
    ]
    .concat()
}

/// An entry with `flags`, whose payload unpacks to `unpacked` bytes (0 if it is plain).
pub fn entry(kind: u16, flags: u64, payload: &[u8], unpacked: u64) -> Vec<u8> {
    let padded = payload.len().next_multiple_of(8);
    let mut entry = vec![0; 64 + padded];
    let mut put = |at: usize, bytes: &[u8]| entry[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, &kind.to_le_bytes());
    put(2, &[1, 1, 64]);
    put(8, &padded.to_le_bytes());
    put(
        16,
        &(if unpacked == 0 {
            0
        } else {
            payload.len() as u32
        })
        .to_le_bytes(),
    );
    put(24, &[0, 0, 8, 0, 80]);
    put(40, &(0x11 | flags).to_le_bytes());
    put(56, &unpacked.to_le_bytes());
    put(64, payload);
    entry
}

pub fn plain(text: &str) -> Vec<u8> {
    entry(PTX, 0, &terminated(text), 0)
}

/// One LZ4 sequence of at least 15 literals.
pub fn lz4(text: &str) -> Vec<u8> {
    let bytes = terminated(text);
    let more = bytes.len() - 15;
    let block = [
        &[0xf0][..],
        &vec![255; more / 255],
        &[(more % 255) as u8],
        &bytes,
    ]
    .concat();
    entry(PTX, 0x2000, &block, bytes.len() as u64)
}

/// A zstd frame (RFC 8878): `blank_blocks` runs of 128 KiB of spaces, then the text as it is.
pub fn zstd(text: &str, blank_blocks: usize) -> Vec<u8> {
    const BLOCK: usize = 128 << 10;
    let bytes = terminated(text);
    let size = (blank_blocks * BLOCK + bytes.len()) as u64;
    let header =
        |size: usize, kind_and_last: usize| (size << 3 | kind_and_last).to_le_bytes()[..3].to_vec();
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0xc0, 0x50];
    frame.extend(size.to_le_bytes());
    frame.extend([header(BLOCK, 2), vec![b' ']].concat().repeat(blank_blocks));
    frame.extend([header(bytes.len(), 1), bytes].concat());
    entry(PTX, 0x8000, &frame, size)
}

/// The SHA-256 of each PTX and ELF file under `folder` whose name starts with `prefix`.
pub fn member_hashes(folder: &Path, prefix: &str) -> Vec<String> {
    let mut files = super::files_under(folder);
    files.retain(|path| {
        path.extension()
            .is_some_and(|kind| kind == "ptx" || kind == "elf")
    });
    files.retain(|path| {
        path.file_name()
            .unwrap()
            .to_string_lossy()
            .starts_with(prefix)
    });
    let hash = |path| super::build::succeed(Command::new("sha256sum").arg(path))[..64].to_owned();
    files.iter().map(hash).collect()
}
