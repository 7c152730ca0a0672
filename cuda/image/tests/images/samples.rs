//! Compares with what `cuobjdump` gives for images that nvcc built.

use crate::strict_memory::StrictMemory;
use cuda_image::{kernels, members};
use sha2::{Digest, Sha256};
use std::path::Path;
use test_support::{Image, own_data, public_data};

#[test]
fn members_equal_cuobjdumps() {
    for Image {
        path,
        members: rows,
    } in test_support::images()
    {
        let (file, bytes) = (path.display(), std::fs::read(&path).unwrap());
        let memory = StrictMemory::default().with(0x1000, &bytes);
        assert_eq!(memory.whole_image(0x1000), bytes, "{file}");

        let found = members(&bytes);
        assert_eq!(found.problems, [], "{file}");
        assert_eq!(found.members.len(), rows.len(), "{file}");
        for (member, row) in found.members.iter().zip(rows) {
            assert_eq!(member.kind.extension(), &row["kind"], "{row:?}");
            assert_eq!(
                member.architecture.as_deref(),
                Some(&row["arch"]),
                "{row:?}"
            );
            let contents = member.contents().unwrap();
            if &row["kind"] == "ltoir" {
                assert_eq!(contents, member.raw());
                continue;
            }
            let hash: String = Sha256::digest(&contents)
                .iter()
                .map(|b| format!("{b:02x}"))
                .collect();
            assert_eq!(hash, &row["cuobjdump_sha256"], "{row:?}");
        }
    }
}

/// The offset and size of each parameter of a kernel, and its count of registers.
fn described(cubin: &Path, name: &str, kernel_count: usize) -> (Vec<(u32, u32)>, Option<u32>) {
    let all = kernels(&std::fs::read(cubin).unwrap()).unwrap();
    assert_eq!(all.len(), kernel_count, "{cubin:?}");
    let kernel = all.into_iter().find(|kernel| kernel.name == name).unwrap();
    let layout = kernel.params.iter().map(|p| (p.offset, p.size));
    (layout.collect(), kernel.registers)
}

/// Layouts follow from the C declarations, register counts from `cuobjdump -res-usage`.
#[test]
fn kernels_match_their_sources() {
    let listed = std::fs::read_to_string(own_data("images/REGISTERS.tsv")).unwrap();
    let rows: Vec<Vec<_>> = listed
        .lines()
        .skip(1)
        .map(|line| line.split('\t').collect())
        .collect();
    assert_eq!(rows.len(), 7);
    for row in &rows {
        let layout = match row[1] {
            "axpy" => vec![(0, 4), (4, 4), (8, 8), (16, 8)],
            "_Z5clampb4Spantd" => vec![(0, 1), (8, 16), (24, 2), (32, 8)],
            "look_up" => vec![(0, 1), (4, 20000), (20008, 8)],
            other => panic!("{other} is not in kernels.cu"),
        };
        let count = rows.iter().filter(|other| other[0] == row[0]).count();
        let found = described(&own_data("images").join(row[0]), row[1], count);
        assert_eq!(found, (layout, Some(row[2].parse().unwrap())), "{row:?}");
    }
    if let Some(folder) = public_data("images") {
        public_kernels_match_their_sources(&folder);
    }
}

/// Other releases of nvcc made these.
fn public_kernels_match_their_sources(folder: &Path) {
    let kernel = |file: &str, name: &str| described(&folder.join(file), name, 2);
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

/// `ptxas` makes the machine code, from PTX that says what it loads.
#[test]
fn parameter_loads_follow_the_source() {
    const PTX: &str = ".version 8.0\n.target sm_75\n.address_size 64
        .entry plain(.param .b64 out, .param .align 8 .b8 s[40]) {
            .reg .b64 %out; .reg .b32 %flag, %count; .reg .f32 %x, %scale; .reg .f64 %y, %bias;
            ld.param.b64 %out, [out]; ld.param.u8 %flag, [s]; ld.param.f32 %scale, [s+8];
            ld.param.f64 %bias, [s+16]; ld.param.u32 %count, [s+32];
            ld.global.f32 %x, [%out]; mul.f32 %x, %x, %scale; st.global.f32 [%out], %x;
            ld.global.f64 %y, [%out+8]; add.f64 %y, %y, %bias; st.global.f64 [%out+8], %y;
            add.u32 %count, %count, %flag; st.global.u32 [%out+16], %count;
        }
        .entry indexed(.param .b64 out, .param .align 8 .b8 s[40]) {
            .reg .b64 %out, %at, %i; .reg .b32 %x;
            ld.param.b64 %out, [out]; ld.global.u64 %i, [%out]; mov.b64 %at, s; add.u64 %at, %at, %i;
            ld.param.u32 %x, [%at]; st.global.u32 [%out], %x;
        }
        .entry addressed(.param .b64 out, .param .align 8 .b8 s[40]) {
            .reg .b64 %out, %at;
            ld.param.b64 %out, [out]; mov.b64 %at, s; cvta.param.u64 %at, %at; st.global.u64 [%out], %at;
        }";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("k.ptx"), PTX).unwrap();
    for target in ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"] {
        let mut ptxas = std::process::Command::new("ptxas");
        let ptxas = ptxas.current_dir(&folder).args(["k.ptx", "-o", "k.cubin"]);
        let Ok(status) = ptxas.args(["-arch", target]).status() else {
            return test_support::skip("ptxas is not on the path");
        };
        assert!(status.success());
        let cubin = std::fs::read(folder.path().join("k.cubin")).unwrap();
        let loads = |kernel| cuda_image::ParameterLoads::of(&cubin, kernel);
        let plain = loads("plain").unwrap();
        let has = |ranges: &[std::ops::Range<usize>], at: usize| {
            ranges.iter().any(|range| range.contains(&(8 + at)))
        };
        let others = plain.others.expect(target);
        for at in [0, 8, 16, 20, 32] {
            assert!(has(&plain.named, at) || has(&others, at), "{target} {at}");
        }
        for at in [24, 28] {
            assert!(!has(&plain.named, at) && !has(&others, at), "{target} {at}");
        }
        let floats = (0..40).step_by(4).filter(|at| has(&plain.floats, *at));
        assert_eq!(Vec::from_iter(floats), [8, 16, 20], "{target}");
        for kernel in ["indexed", "addressed"] {
            assert_eq!(loads(kernel).unwrap().others, None, "{target} {kernel}");
        }
        assert_eq!(loads("missing"), None);
    }
}
