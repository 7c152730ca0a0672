//! Builds small images, for tests that must run without NVIDIA's tools.
//!
//! The tests of other crates include this file too, and each uses only a part.
#![allow(dead_code)]

pub const PTX: u16 = 1;
pub const ELF: u16 = 2;
pub const LTO_IR: u16 = 8;

pub const TEXT: &[u8] =
    b".version 8.0\n.target sm_90a\n.address_size 64\n.visible .entry nothing()\n{\n\tret;\n}\n";

#[derive(Clone, Copy, Debug)]
pub enum Packing {
    Plain,
    Lz4,
    Zstd,
}

/// Overwrites the bytes at `at`.
pub fn put(bytes: &mut [u8], at: usize, value: impl AsRef<[u8]>) {
    bytes[at..at + value.as_ref().len()].copy_from_slice(value.as_ref());
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}

fn entry_header(kind: u16, sm: u32, payload_at: usize, padded_size: usize) -> Vec<u8> {
    let mut header = vec![0; 64];
    put(&mut header, 0, kind.to_le_bytes());
    put(&mut header, 2, [1, 1]);
    put(&mut header, 4, (payload_at as u32).to_le_bytes());
    put(&mut header, 8, (padded_size as u64).to_le_bytes());
    put(&mut header, 28, sm.to_le_bytes());
    header[40] = 0x11;
    header
}

fn entry_with_table(kind: u16, sm: u32, packing: Packing, table: &[u8], data: &[u8]) -> Vec<u8> {
    let (flag, packed) = match packing {
        Packing::Plain => (0, data.to_vec()),
        Packing::Lz4 => (0x20, lz4_flex::block::compress(data)),
        Packing::Zstd => (0x80, zstd::bulk::compress(data, 1).unwrap()),
    };
    let payload = padded(&packed);
    let mut header = entry_header(kind, sm, 64 + table.len(), payload.len());
    if flag != 0 {
        header[41] = flag;
        put(&mut header, 16, (packed.len() as u32).to_le_bytes());
        put(&mut header, 56, (data.len() as u64).to_le_bytes());
    }
    [&header, table, &payload].concat()
}

/// A fatbin entry. PTX gets its final NUL.
pub fn entry(kind: u16, sm: u32, packing: Packing, data: &[u8]) -> Vec<u8> {
    let nul: &[u8] = if kind == PTX { &[0] } else { &[] };
    entry_with_table(kind, sm, packing, &[], &[data, nul].concat())
}

/// A `--concat` entry of members, each given as kind, SM number and data.
pub fn group(packing: Packing, members: &[(u16, u32, &[u8])]) -> Vec<u8> {
    let mut table = vec![0; 8];
    let mut payload = Vec::new();
    for &(kind, sm, data) in members {
        let data = padded(data);
        let mut header = entry_header(kind, sm, payload.len(), data.len());
        if kind == PTX {
            // Empty tool options, as nvcc writes them.
            header[20] = 64;
            header.push(72);
            header.resize(80, 0);
        }
        table.extend(header);
        payload.extend(data);
    }
    let size = table.len() as u32;
    put(&mut table, 0, (members.len() as u32).to_le_bytes());
    put(&mut table, 4, size.to_le_bytes());
    entry_with_table(0x100, 0, packing, &table, &payload)
}

pub fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let entries = entries.concat();
    let size = (entries.len() as u64).to_le_bytes();
    [&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0], &size, &entries[..]].concat()
}

pub fn wrapper(version: u32, fatbin: u64, list: u64) -> Vec<u8> {
    let head = 0x4662_43b1 | u64::from(version) << 32;
    [head, fatbin, list].map(u64::to_le_bytes).concat()
}

/// An ELF file of sections, each given as name, type and data, with the section table last.
/// Section 1 holds the names, so the given ones are numbered from 2.
pub fn elf(machine: u16, sections: &[(&str, u32, &[u8])]) -> Vec<u8> {
    let mut names = b"\0.shstrtab\0".to_vec();
    let mut rows = Vec::new();
    for &(name, kind, data) in sections {
        rows.push((names.len() as u32, kind, data));
        names.extend(name.bytes().chain([0]));
    }
    rows.insert(0, (1, 3, &names));
    let mut file = vec![0; 64];
    let mut table = vec![0; 64];
    for (name, kind, data) in rows {
        let mut header = [0; 64];
        put(&mut header, 0, name.to_le_bytes());
        put(&mut header, 4, kind.to_le_bytes());
        put(&mut header, 24, (file.len() as u64).to_le_bytes());
        put(&mut header, 32, (data.len() as u64).to_le_bytes());
        header[40] = 2;
        table.extend(header);
        file.extend(data);
    }
    let table_at = file.len() as u64;
    put(&mut file, 0, b"\x7fELF\x02\x01\x01\x41\x08");
    put(&mut file, 16, [2, 0]);
    put(&mut file, 18, machine.to_le_bytes());
    file[20] = 1;
    put(&mut file, 40, table_at.to_le_bytes());
    file[49] = 80;
    file[52] = 64;
    file[58] = 64;
    put(&mut file, 60, (sections.len() as u16 + 2).to_le_bytes());
    file[62] = 1;
    [file, table].concat()
}

/// A cubin for sm_80 with the device function `helper` and the kernel `scale`, which has 24
/// registers and parameters of 4 and 8 bytes. Its size is not a multiple of 8.
pub fn cubin() -> Vec<u8> {
    let mut symbols = [0; 72];
    put(&mut symbols, 24, [1, 0, 0, 0, 0x12, 0, 6, 0]);
    put(&mut symbols, 48, [8, 0, 0, 0, 0x12, 0x10, 6, 0]);
    let params = [
        [4, 0x17, 12, 0, 0, 0, 0, 0, 1, 0, 8, 0, 0, 0xf0, 0x21, 0],
        [4, 0x17, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xf0, 0x11, 0],
    ];
    let sections: [(&str, u32, &[u8]); 5] = [
        (".strtab", 3, b"\0helper\0scale\0"),
        (".symtab", 2, &symbols),
        (
            ".nv.info",
            0x7000_0000,
            &[4, 0x2f, 8, 0, 2, 0, 0, 0, 24, 0, 0, 0],
        ),
        (".nv.info.scale", 0x7000_0000, &params.concat()),
        (".text.scale", 1, &[0xaa; 32]),
    ];
    let cubin = elf(190, &sections);
    assert_ne!(cubin.len() % 8, 0);
    cubin
}

/// An x86-64 ELF file with these sections.
pub fn host_binary(sections: &[(&str, &[u8])]) -> Vec<u8> {
    let sections: Vec<_> = sections
        .iter()
        .map(|&(name, data)| (name, 1, data))
        .collect();
    elf(62, &sections)
}

pub fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = b"!<arch>\n".to_vec();
    for (name, data) in files {
        let (name, size) = (format!("{name}/"), data.len());
        archive.extend(format!("{name:16}{0:<12}{0:<6}{0:<6}{1:<8}{size:<10}`\n", 0, 644).bytes());
        archive.extend(*data);
        archive.resize(archive.len().next_multiple_of(2), b'\n');
    }
    archive
}

/// A fatbin with one entry of each sort, and seven members.
pub fn mixed_fatbin() -> Vec<u8> {
    fatbin(&[
        entry(ELF, 80, Packing::Plain, &cubin()),
        entry(PTX, 80, Packing::Lz4, TEXT),
        entry(ELF, 86, Packing::Zstd, &cubin()),
        group(Packing::Zstd, &[(PTX, 90, TEXT), (ELF, 90, &cubin())]),
        entry(LTO_IR, 80, Packing::Plain, b"some IR!"),
        entry(0x40, 0, Packing::Plain, b"whatever"),
    ])
}
