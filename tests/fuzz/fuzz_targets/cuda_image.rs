//! Feeds any bytes to every reader in `cuda_image`.

#![no_main]

use cuda_image::{ImageKind, Memory, classify, kernels, locate, members, split};

/// Low, so that the fuzzer can find pointers that lead from a wrapper back into the input.
const ADDRESS: u64 = 8;

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn get(&self, address: u64, size: u64) -> Option<&[u8]> {
        let start = address.checked_sub(ADDRESS)?;
        self.0.get(start as usize..)?.get(..size as usize)
    }
}

impl Memory for Input<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.get(address, into.len() as u64)
            .map(|bytes| into.copy_from_slice(bytes))
            .is_some()
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = Input(bytes);
    let located = locate(&input, ADDRESS);
    assert!(bytes.is_empty() || !located.ranges.is_empty() || located.problem.is_some());
    for range in &located.ranges {
        let image = input.get(range.start, range.end - range.start);
        let image = image.expect("a located range is readable");
        if located.problem.is_none() && classify(image) == ImageKind::Fatbin {
            assert_eq!(split(image).images, [image], "both readers see one fatbin");
        }
    }

    let found = members(bytes);
    let in_pieces = split(bytes).images.into_iter().map(members);
    let count: usize = in_pieces.map(|piece| piece.members.len()).sum();
    assert_eq!(count, found.members.len(), "splitting loses no member");
    for member in &found.members {
        if let Ok(contents) = member.contents() {
            let _ = kernels(&contents);
        }
    }
    let _ = kernels(bytes);
});
