//! Compares with what `cuobjdump` gives for the nvcc-built samples in `../shared/images`.

use crate::strict_memory::StrictMemory;
use cuda_image::{kernels, members};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

fn folder(test: &str) -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/images");
    if !folder.join("INDEX.tsv").exists() {
        let _ = writeln!(std::io::stderr(), "skipped {test}: no ../shared/images");
        return None;
    }
    Some(folder)
}

#[test]
fn members_equal_cuobjdumps() {
    let Some(folder) = folder("members_equal_cuobjdumps") else {
        return;
    };
    let index = std::fs::read_to_string(folder.join("INDEX.tsv")).unwrap();
    let mut files: BTreeMap<&str, Vec<Vec<&str>>> = BTreeMap::new();
    for line in index.lines().skip(1) {
        let row: Vec<_> = line.split('\t').collect();
        files.entry(row[0]).or_default().push(row);
    }
    assert!(!files.is_empty());
    for (file, rows) in files {
        let bytes = std::fs::read(folder.join(file)).unwrap();
        let memory = StrictMemory::default().with(0x1000, &bytes);
        assert_eq!(memory.whole_image(0x1000), bytes, "{file}");

        let found = members(&bytes);
        assert_eq!(found.problems, [], "{file}");
        assert_eq!(found.members.len(), rows.len(), "{file}");
        for (member, row) in found.members.iter().zip(rows) {
            assert_eq!(member.kind.extension(), row[3], "{row:?}");
            assert_eq!(member.architecture.as_deref(), Some(row[4]), "{row:?}");
            let contents = member.contents().unwrap();
            if row[3] == "ltoir" {
                assert_eq!(contents, member.raw());
                continue;
            }
            let hash: String = Sha256::digest(&contents)
                .iter()
                .map(|b| format!("{b:02x}"))
                .collect();
            assert_eq!(hash, row[9], "{row:?}");
        }
    }
}

/// Layouts follow from the C declarations, register counts from `cuobjdump -res-usage`.
#[test]
fn kernels_match_their_sources() {
    let Some(folder) = folder("kernels_match_their_sources") else {
        return;
    };
    let kernel = |file: &str, name: &str| {
        let all = kernels(&std::fs::read(folder.join(file)).unwrap()).unwrap();
        assert_eq!(all.len(), 2, "{file}");
        let kernel = all.into_iter().find(|kernel| kernel.name == name).unwrap();
        let layout: Vec<_> = kernel.params.iter().map(|p| (p.offset, p.size)).collect();
        (layout, kernel.registers)
    };
    for (file, registers) in [("sm_80_nvcc129.cubin", 10), ("sm_100_nvcc135.cubin", 14)] {
        assert_eq!(
            kernel(file, "axpy"),
            (vec![(0, 4), (4, 4), (8, 8), (16, 8)], Some(10))
        );
        let fill = vec![(0, 1), (8, 16), (24, 2), (32, 8)];
        assert_eq!(kernel(file, "_Z4fillc4PairsPd"), (fill, Some(registers)));
    }
    let file = "bigparam_sm_80_nvcc130.cubin";
    assert_eq!(kernel(file, "big").0, [(0, 4), (4, 20000), (20008, 8)]);
    assert_eq!(kernel(file, "mid").0, [(0, 4), (4, 4000), (4008, 8)]);
}
