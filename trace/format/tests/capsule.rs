//! Capsules come back as they were written, and damage of any kind is refused.

use fastrand::Rng;
use std::path::{Path, PathBuf};
use std::{fs, io};
use trace_format::capsule::*;
use trace_format::catalog::Param;

const CODE: &[u8] =
    b".version 8.0\n.target sm_80\n.address_size 64\n.entry twice(.param .u64 p) { ret; }\n";

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self, bytes: &[u8]) -> Result<Capsule, Error> {
        fs::write(self.path("given"), bytes).unwrap();
        Capsule::open(&self.path("given"))
    }
}

fn memory(address: u64, bytes: usize) -> Buffer {
    let kind = MemoryKind::Device;
    Buffer {
        place: Place::Memory { address, kind },
        bytes: bytes as u64,
        part: None,
        allocation: Some(1),
    }
}

fn fill(from: &[u8], offset: u64, block: &mut [u8]) -> io::Result<()> {
    block.copy_from_slice(&from[offset as usize..][..block.len()]);
    Ok(())
}

fn whole(capsule: &Capsule, buffer: usize, when: When) -> Vec<u8> {
    capsule
        .contents(buffer, when)
        .flat_map(Result::unwrap)
        .collect()
}

fn launch() -> Launch {
    Launch {
        kernel: "twice".into(),
        number: 3,
        program: "sample".into(),
        device: Device {
            name: "A GPU".into(),
            capability: [8, 0],
            driver_version: 13000,
        },
        grid: [2, 1, 1],
        block: [32, 1, 1],
        shared_bytes: 128,
        arguments: 0x7f00_0000_0000_u64.to_le_bytes().into(),
        parameters: vec![Param { offset: 0, size: 8 }],
        attributes: vec![Attribute::COOPERATIVE],
        function_attributes: vec![(8, 65536)],
        context_limits: vec![(0, 1024)],
        jit_options: vec![(0, 32)],
        objects: vec![Object {
            handle: 1,
            resource: Resource::Array(2),
            sampling: None,
        }],
        remarks: vec!["a remark".into()],
    }
}

fn sample_buffers() -> [Buffer; 3] {
    let global = Place::Global {
        name: "table".into(),
        address: 0x7f00_1000_0000,
    };
    let array = Place::Array(ArrayShape {
        extent: [2, 2, 0],
        format: 1,
        channels: 1,
        flags: 2,
        row_bytes: 2,
    });
    let plain = memory(0x7f00_0000_0000, 4);
    [plain.place.clone(), global, array].map(|place| Buffer { place, ..plain })
}

fn armed_sample(path: &Path) -> Armed {
    let mut writer = Writer::create(path, CODE).unwrap();
    for buffer in sample_buffers() {
        writer
            .add(buffer, |at, block| fill(&[1, 2, 3, 4], at, block))
            .unwrap();
    }
    writer.arm(&launch()).unwrap()
}

fn sample() -> Vec<u8> {
    let folder = Folder::new();
    let after = |buffer| {
        if buffer == 0 {
            [2, 4, 6, 8]
        } else {
            [1, 2, 3, 4]
        }
    };
    armed_sample(&folder.path("a"))
        .completed(|buffer, at, block| fill(&after(buffer), at, block))
        .unwrap();
    fs::read(folder.path("a")).unwrap()
}

#[test]
fn version_1_stays_readable() {
    for bytes in [include_bytes!("version_1.capsule").to_vec(), sample()] {
        let capsule = Folder::new().open(&bytes).unwrap();
        assert_eq!(*capsule.launch(), launch());
        assert_eq!(capsule.buffers(), sample_buffers());
        assert_eq!(capsule.code().unwrap(), CODE);
        assert_eq!(capsule.ending(), Some(Ending::Completed));
        assert_eq!(whole(&capsule, 0, When::Before), [1, 2, 3, 4]);
        assert_eq!(whole(&capsule, 0, When::After), [2, 4, 6, 8]);
        assert_eq!(whole(&capsule, 2, When::After), [1, 2, 3, 4]);
    }
}

#[test]
fn any_buffers_come_back_and_only_changed_blocks_are_stored_twice() {
    let sizes = [1, 9, BLOCK_BYTES - 1, BLOCK_BYTES, 2 * BLOCK_BYTES + 5];
    for seed in 0..12 {
        let (mut rng, folder) = (Rng::with_seed(seed), Folder::new());
        let noise = |rng: &mut Rng| {
            let mut bytes = vec![0; rng.choice(sizes).unwrap()];
            rng.fill(&mut bytes);
            bytes
        };
        let code = noise(&mut rng);
        let before: Vec<_> = (0..rng.usize(..4)).map(|_| noise(&mut rng)).collect();
        let mut after = before.clone();
        let mut writer = Writer::create(&folder.path("a"), &code).unwrap();
        let mut changed = Vec::new();
        for (old, new) in before.iter().zip(&mut after) {
            let buffer = memory(rng.u64(1..1 << 47), old.len());
            let at = rng.bool().then(|| rng.usize(..old.len()));
            changed.push(at.map_or(0, |at| {
                new[at] ^= 1;
                buffer.block(at / BLOCK_BYTES).1
            }));
            writer
                .add(buffer, |at, block| fill(old, at, block))
                .unwrap();
        }
        let armed = writer.arm(&Launch::default()).unwrap();
        let size = armed.completed(|n, at, block| fill(&after[n], at, block));

        let capsule = Capsule::open(&folder.path("a")).unwrap();
        assert!(capsule.code().unwrap() == code, "seed {seed}");
        for n in 0..before.len() {
            assert!(whole(&capsule, n, When::Before) == before[n], "seed {seed}");
            assert!(whole(&capsule, n, When::After) == after[n], "seed {seed}");
            assert_eq!(capsule.changed_bytes(n), changed[n] as u64);
        }
        let data = code.len() + before.concat().len() + changed.iter().sum::<usize>();
        assert!(size.unwrap() < data as u64 + 2500, "seed {seed}");
    }
}

#[test]
fn the_before_half_stands_whatever_becomes_of_the_rest() {
    let folder = Folder::new();
    let path = folder.path("a");
    let armed = armed_sample(&path);
    assert_eq!(Capsule::open(&path).unwrap().ending(), None);
    let interrupted = armed.completed(|buffer, at, block| match buffer {
        0 => fill(&[9; 4], at, block),
        _ => Err(io::Error::other("the device is lost")),
    });
    assert!(interrupted.is_err());
    let capsule = Capsule::open(&path).unwrap();
    assert_eq!((capsule.ending(), capsule.changed_bytes(0)), (None, 0));

    armed_sample(&folder.path("b")).failed(700).unwrap();
    let ending = Capsule::open(&folder.path("b")).unwrap().ending();
    assert_eq!(ending, Some(Ending::Failed(700)));
}

#[test]
fn a_writer_leaves_out_what_it_cannot_read_and_leaves_no_draft() {
    let folder = Folder::new();
    let path = folder.path("a");
    let mut writer = Writer::create(&path, CODE).unwrap();
    assert!(matches!(
        Capsule::open(&path).unwrap_err().cause,
        Cause::Unfinished
    ));
    assert!(Writer::create(&path, CODE).is_err());
    let fails_late = |at, _: &mut [u8]| match at {
        0 => Ok(()),
        _ => Err(io::Error::other("unreadable")),
    };
    assert!(writer.add(memory(8, BLOCK_BYTES + 1), fails_late).is_err());
    for wrong in [
        memory(8, 0),
        memory(0, 1),
        memory(u64::MAX, 1),
        memory(8, 1 << 41),
    ] {
        assert!(writer.add(wrong, |_, _| Ok(())).is_err());
    }
    assert_eq!(writer.add(memory(8, 1), fails_late).unwrap(), 0);
    writer.arm(&Launch::default()).unwrap().failed(1).unwrap();
    assert_eq!(Capsule::open(&path).unwrap().buffers(), [memory(8, 1)]);

    let lacks_its_array = Writer::create(&folder.path("b"), CODE).unwrap();
    assert!(lacks_its_array.arm(&launch()).is_err());
    assert!(!folder.path("b").exists());
}

#[test]
fn every_cut_and_every_changed_byte_is_refused() {
    let (folder, good) = (Folder::new(), sample());
    let mut rng = Rng::with_seed(1);
    for at in 0..good.len() {
        let cause = folder.open(&good[..at]).unwrap_err().cause;
        assert!(
            at < 12 || matches!(cause, Cause::Cut { .. }),
            "{at}: {cause}"
        );
        let mut bytes = good.clone();
        bytes[at] ^= 1 << rng.u8(..8);
        assert!(folder.open(&bytes).is_err(), "{at}");
    }
    assert!(folder.open(&[&good[..], b"x"].concat()).is_err());
    let mut newer = good;
    newer[12] = 2;
    let message = folder.open(&newer).unwrap_err().to_string();
    assert!(
        message.contains("given: it has format version 2"),
        "{message}"
    );
}

type Record = (Vec<u8>, Vec<u8>);

/// Written from the description of the format, with none of the crate's code.
fn assemble(records: &[Record]) -> Vec<u8> {
    let hash = |bytes: &[u8]| blake3::hash(bytes).as_bytes()[..16].to_vec();
    let mut body = Vec::new();
    for (kind, payload) in records {
        let head = [kind, &(payload.len() as u32).to_le_bytes()[..]].concat();
        let position = (40 + body.len() as u64).to_le_bytes();
        let check = hash(&[&hash(payload), &position[..], &head].concat());
        body.extend([&head[..], &check, payload].concat());
    }
    let end = (40 + body.len() as u64).to_le_bytes();
    let header = [&b"\x89CAPSULE\r\n\x1a\n\x01\0\0\0"[..], &end].concat();
    [&header[..], &hash(&header), &body].concat()
}

fn records(file: &[u8]) -> Vec<Record> {
    let (mut rest, mut records) = (&file[40..], Vec::new());
    while !rest.is_empty() {
        let end = 24 + u32::from_le_bytes(rest[4..8].try_into().unwrap()) as usize;
        records.push((rest[..4].to_vec(), rest[24..end].to_vec()));
        rest = &rest[end..];
    }
    records
}

#[test]
fn nonsense_with_right_checksums_is_refused_or_read_in_full() {
    let (folder, good) = (Folder::new(), sample());
    assert_eq!(assemble(&records(&good)), good);
    let (mut read, mut refused) = (0, 0);
    for seed in 0..1000 {
        let (mut rng, mut records) = (Rng::with_seed(seed), records(&good));
        let (a, b) = (rng.usize(..records.len()), rng.usize(..records.len()));
        let at = rng.usize(..records[a].1.len());
        match rng.u8(..6) {
            0 => records.swap(a, b),
            1 => drop(records.remove(a)),
            2 => records.insert(b, records[a].clone()),
            3 => records[a].1.truncate(at),
            4 => records[a].1[at] = rng.u8(..),
            _ => drop(records[a].1.splice(at..at, vec![b'9'; rng.usize(1..12)])),
        }
        let Ok(capsule) = folder.open(&assemble(&records)) else {
            refused += 1;
            continue;
        };
        read += 1;
        _ = capsule.code();
        for (n, buffer) in capsule.buffers().iter().enumerate() {
            for when in [When::Before, When::After] {
                if let Ok(blocks) = capsule.contents(n, when).collect::<Result<Vec<_>, _>>() {
                    assert_eq!(blocks.concat().len() as u64, buffer.bytes, "seed {seed}");
                }
            }
        }
        let launch = capsule.launch();
        let fits = |parameter: &Param| launch.arguments.get(parameter.range()).is_some();
        assert!(launch.parameters.iter().all(fits), "seed {seed}");
    }
    assert!(
        read > 100 && refused > 100,
        "{read} read, {refused} refused"
    );
}

#[test]
fn records_of_unknown_kinds_are_skipped() {
    let mut records = records(&sample());
    records.insert(0, (b"NEWS".to_vec(), vec![1, 2, 3]));
    let capsule = Folder::new().open(&assemble(&records)).unwrap();
    assert_eq!(*capsule.launch(), launch());
}
