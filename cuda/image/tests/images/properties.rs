//! Seeded properties: built images read back, and damaged ones never panic.

use crate::build::*;
use crate::strict_memory::StrictMemory;
use cuda_image::{kernels, locate, members};
use fastrand::Rng;

#[test]
fn random_fatbins_read_back() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut texts = Vec::new();
        let mut entries = Vec::new();
        for _ in 0..rng.usize(0..5) {
            let packing = rng
                .choice([Packing::Plain, Packing::Lz4, Packing::Zstd])
                .unwrap();
            let highest = rng.u8(1..);
            let text: Vec<u8> = (0..rng.usize(0..900))
                .map(|_| rng.u8(1..=highest))
                .collect();
            if rng.bool() {
                entries.push(group(packing, &[(PTX, 80, &text), (PTX, 90, &text)]));
                texts.push(text.clone());
            } else {
                entries.push(entry(PTX, 80, packing, &text));
            }
            texts.push(text);
        }
        let image = fatbin(&entries);
        let address = rng.u64(1..1 << 47);
        assert_eq!(
            StrictMemory::default()
                .with(address, &image)
                .whole_image(address),
            image
        );
        let found = members(&image);
        assert_eq!(found.problems, [], "seed {seed}");
        let read: Vec<_> = found
            .members
            .iter()
            .map(|m| m.contents().unwrap())
            .collect();
        assert_eq!(read, texts, "seed {seed}");
    }
}

#[test]
fn every_cut_is_noticed_and_kept() {
    for image in [mixed_fatbin(), cubin()] {
        for size in 4..image.len() {
            let cut = &image[..size];
            assert_ne!(members(cut).problems, [], "{size} bytes");
            let memory = StrictMemory::default().with(0x1000, cut);
            let located = locate(&memory, 0x1000);
            assert!(located.problem.is_some(), "{size} bytes");
            assert_eq!(memory.stored(&located), cut, "{size} bytes");
        }
    }
}

#[test]
fn damaged_images_give_readable_ranges_and_no_panic() {
    let object = host_binary(&[(".nv_fatbin", &mixed_fatbin())]);
    let library = archive(&[("a.o", &object)]);
    let originals = [
        mixed_fatbin(),
        cubin(),
        wrapper(2, 0x1000, 0x1008),
        object,
        library,
    ];
    for seed in 0..10_000 {
        let mut rng = Rng::with_seed(seed);
        let mut image = rng.choice(&originals).unwrap().clone();
        for _ in 0..rng.usize(1..6) {
            let any = rng.u64(..) >> rng.u32(0..64);
            let value = rng.choice([0, u64::MAX, any, any]).unwrap().to_le_bytes();
            let at = rng.usize(0..image.len() - 8);
            put(&mut image, at, &value[..1 << rng.usize(0..4)]);
        }
        let memory = StrictMemory::default().with(0x1000, &image);
        let stored = memory.stored(&locate(&memory, 0x1000));
        assert!(!stored.is_empty(), "seed {seed}");
        for member in members(&image).members {
            if let Ok(contents) = member.contents() {
                let _ = kernels(&contents);
            }
        }
    }
}
