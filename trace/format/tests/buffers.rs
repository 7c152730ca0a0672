//! Buffers read back as they were saved, and damage is named.

use std::ops::Range;
use std::path::Path;
use trace_format::buffers::limits::CHUNK_BYTES;
use trace_format::buffers::{
    Buffer, CHUNKS_FILE, Contents, INDEX_FILE, ReadError, SaveError, Store,
};

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn save(store: &Store, folder: &Path, bytes: &[u8]) -> Result<Contents, SaveError> {
    let contents = store.save(folder, bytes.len() as u64, |offset, chunk| {
        chunk.copy_from_slice(&bytes[offset as usize..][..chunk.len()]);
        Ok(())
    })?;
    let buffer = Buffer {
        bytes: bytes.len() as u64,
        chunks: contents.frames(),
        ..Buffer::default()
    };
    store.list(folder, &buffer).map(|()| contents)
}

fn load(folder: &Path, buffer: &Buffer, range: Range<u64>) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    trace_format::buffers::Chunks::of(folder)
        .read(buffer, range, |piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        })
        .map(|()| bytes)
}

fn size(folder: &Path, name: &str) -> usize {
    folder.join(name).metadata().unwrap().len() as usize
}

#[test]
fn any_range_of_any_size_reads_back() {
    let (folder, store) = (tempfile::tempdir().unwrap(), Store::new(u64::MAX));
    let sizes = [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 21 * CHUNK_BYTES - 3];
    let saved = sizes.map(|size| noise(size as u64, size));
    for bytes in &saved {
        save(&store, folder.path(), bytes).unwrap();
    }
    let listed: Vec<_> = trace_format::buffers::list(folder.path())
        .map(Result::unwrap)
        .collect();
    assert_eq!(listed.len(), saved.len());
    let mut random = fastrand::Rng::with_seed(1);
    for (buffer, bytes) in listed.iter().zip(&saved) {
        let from = random.usize(..=bytes.len());
        for range in [0..bytes.len(), from..random.usize(from..=bytes.len())] {
            let loaded = load(folder.path(), buffer, range.start as u64..range.end as u64);
            assert!(loaded.unwrap() == bytes[range]);
        }
    }
}

#[test]
fn only_new_chunks_take_room() {
    let (folder, store) = (tempfile::tempdir().unwrap(), Store::new(u64::MAX));
    let mut bytes = noise(1, CHUNK_BYTES).repeat(10);
    let first = save(&store, folder.path(), &bytes).unwrap();
    assert!(!first.differs_from(&save(&store, folder.path(), &bytes).unwrap()));
    bytes[5 * CHUNK_BYTES] ^= 1;
    assert!(first.differs_from(&save(&store, folder.path(), &bytes).unwrap()));
    save(&store, folder.path(), &[7; 100_000]).unwrap();
    assert!(size(folder.path(), CHUNKS_FILE) < 2 * CHUNK_BYTES + 1000);
}

#[test]
fn the_budget_is_never_passed() {
    let budget = 3 * CHUNK_BYTES;
    let (folder, store) = (tempfile::tempdir().unwrap(), Store::new(budget as u64));
    save(&store, folder.path(), &noise(1, 100)).unwrap();
    let large = save(&store, folder.path(), &noise(2, 9 * CHUNK_BYTES));
    assert!(matches!(large, Err(SaveError::Budget)) && store.is_spent());
    assert!(size(folder.path(), CHUNKS_FILE) + size(folder.path(), INDEX_FILE) <= budget);
    assert_eq!(trace_format::buffers::list(folder.path()).count(), 1);
}

#[test]
fn damage_is_an_error_that_names_the_file_and_never_wrong_bytes() {
    let (folder, store) = (tempfile::tempdir().unwrap(), Store::new(u64::MAX));
    let bytes = noise(3, 50).repeat(4);
    save(&store, folder.path(), &bytes).unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    let mut errors = 0;
    for name in [INDEX_FILE, CHUNKS_FILE] {
        let path = folder.path().join(name);
        let whole = std::fs::read(&path).unwrap();
        for _ in 0..300 {
            let (mut damaged, at) = (whole.clone(), random.usize(..whole.len()));
            match random.bool() {
                true => damaged.truncate(at),
                false => damaged[at] = random.u8(..),
            }
            std::fs::write(&path, damaged).unwrap();
            for buffer in trace_format::buffers::list(folder.path()) {
                match buffer.and_then(|buffer| load(folder.path(), &buffer, 0..u64::MAX)) {
                    Ok(loaded) => assert_eq!(loaded, bytes),
                    Err(error) => {
                        assert!(error.to_string().contains("buffers."), "{error}");
                        errors += 1;
                    }
                }
            }
        }
        std::fs::write(&path, whole).unwrap();
    }
    assert!(errors > 400, "{errors}");
}
