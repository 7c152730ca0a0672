//! Images are captured by every route, whole or broken, and launches name their module.

use crate::harness::images::{self, fatbin, lz4, plain, ptx, terminated, zstd};
use crate::harness::*;

fn dump(case: &Case) -> Vec<(String, Vec<u8>)> {
    module_files(&case.path("trace"))
}

fn is_captured(route: &str, image: fn(&str) -> Vec<u8>) {
    let text = ptx("nothing");
    let expected = [("module_0001_01.ptx", text.as_bytes())];
    for mode in [Mode::Run, Mode::DropIn] {
        let case = Case::new("modules", route)
            .file("image", image(&text))
            .record_in(mode);
        assert_files(&case.extract("trace"), &expected);
        if mode == Mode::DropIn {
            assert_files(&dump(&case), &expected);
        }
        let kernel = only(case.kernels());
        assert_eq!(
            json!([kernel["name"], kernel["module"]]),
            json!(["nothing", 1])
        );
        assert!(case.calls().iter().any(|call| call["module"] == 1));
    }
}

fn bare(text: &str) -> Vec<u8> {
    text.into()
}

fn in_fatbin(text: &str) -> Vec<u8> {
    fatbin(&[plain(text)])
}

test_each!(is_captured:
    load(bare), load_data(terminated), load_data_ex(terminated), load_fat_binary(in_fatbin),
    library_file(in_fatbin), library_wrapper(in_fatbin), library_function(terminated),
    library_module(terminated), enumerated(terminated),
    slot_1(in_fatbin), slot_6(in_fatbin), slot_8(in_fatbin),
);

#[test]
fn runtime_11_modules_are_captured_once_with_private_calls_on() {
    let case = Case::new("modules", "slot_6").file("image", in_fatbin(&ptx("nothing")));
    let case = case.flags(&["--private-calls"]).record();
    assert_eq!(case.call("6bd5fb6c[6]")["module"], 1);
    assert_eq!(case.extract("trace").len(), 1);
}

#[test]
fn members_are_decompressed_and_other_kinds_are_kept() {
    let texts = ["nothing", "second", "third"].map(ptx);
    let image = fatbin(&[
        plain(&texts[0]),
        lz4(&texts[1]),
        zstd(&texts[2], 0),
        images::entry(8, 0, b"LTO code", 0),
        images::entry(77, 0, b"whatever", 0),
    ]);
    let case = Case::new("modules", "load_data")
        .file("image", &image)
        .record_in(Mode::DropIn);
    assert_files(
        &dump(&case),
        &[
            ("module_0001_01.ptx", texts[0].as_bytes()),
            ("module_0001_02.ptx", texts[1].as_bytes()),
            ("module_0001_03.ptx", texts[2].as_bytes()),
            ("module_0001_04.ltoir", b"LTO code"),
            ("module_0001_05.bin", b"whatever"),
        ],
    );
    let stored = only(files_under(&case.path("trace/modules/images")));
    assert_eq!(std::fs::read(stored).unwrap(), image, "kept as loaded");
}

#[test]
fn a_wrapper_of_version_2_gives_its_fatbins_from_before_linking_too() {
    let (linked, before) = (ptx("linked"), ptx("before"));
    let case = Case::new("modules", "linked_wrapper")
        .file("a", in_fatbin(&linked))
        .file("b", in_fatbin(&before));
    assert_files(
        &case.record().extract("trace"),
        &[
            ("module_0001_01.ptx", linked.as_bytes()),
            ("module_0001_02.ptx", before.as_bytes()),
        ],
    );
}

/// The simulated linker's result is a fatbin of its inputs.
#[test]
fn a_links_inputs_and_result_are_captured() {
    let (first, second) = (ptx("first"), ptx("second"));
    for mode in [Mode::Run, Mode::DropIn] {
        let case = Case::new("modules", "link")
            .file("a", &first)
            .file("b", &second)
            .record_unchanged(mode);
        assert_files(
            &if mode == Mode::Run {
                case.extract("trace")
            } else {
                dump(&case)
            },
            &[
                ("module_0001_01.ptx", first.as_bytes()),
                ("module_0002_01.ptx", second.as_bytes()),
                ("module_0003_01.ptx", first.as_bytes()),
                ("module_0003_02.ptx", second.as_bytes()),
            ],
        );
    }
}

#[test]
fn what_nvcc_makes_is_dumped_as_cuobjdump_extracts_it() {
    let samples = test_support::images();
    let case = samples
        .iter()
        .map(|image| &image.path)
        .fold(Case::new("modules", "try_each"), Case::arg)
        .record_unchanged(Mode::DropIn);
    for (number, image) in (1..).zip(&samples) {
        let (path, hashes) = (&image.path, image.hashes());
        let prefix = format!("module_{number:04}_");
        assert_eq!(
            images::member_hashes(&case.path("trace"), &prefix),
            hashes,
            "{path:?}"
        );
    }
    assert!(dump(&case).iter().all(|file| !file.0.ends_with(".log")));
}

#[test]
fn an_image_loaded_twice_is_stored_once() {
    let case = Case::new("modules", "try_each")
        .file("a", terminated(&ptx("a")))
        .arg("a")
        .record();
    assert_eq!(files_under(&case.path("trace/modules/images")).len(), 1);
    assert!(
        case.calls_of("cuModuleLoadData")
            .iter()
            .all(|call| call["module"].is_u64())
    );
}

#[test]
fn large_images_of_one_size_are_each_stored_once_under_their_hashes() {
    let [a, b] = ["a", "b"].map(|name| terminated(&(ptx(name) + &"\n".repeat(3 << 20))));
    let case = Case::new("modules", "try_each").file("a", a).file("b", b);
    let case = case.arg("a").record();
    let stored = files_under(&case.path("trace/modules/images"));
    assert_eq!(stored.len(), 2);
    for path in stored {
        let image = std::fs::read(&path).unwrap();
        assert!(image.len() > 3 << 20);
        assert!(path.ends_with(trace_format::catalog::image_name(&[&image], "ptx")));
    }
}

#[test]
fn a_member_of_100_mib_is_dumped() {
    let text = ptx("large");
    let case = Case::new("modules", "try_each").file("image", fatbin(&[zstd(&text, 800)]));
    let (_, dumped) = only(dump(&case.driver("refusing").record_in(Mode::DropIn)));
    assert_eq!(dumped.len(), (100 << 20) + text.len());
    assert!(dumped.ends_with(text.as_bytes()));
}

fn with_word(mut image: Vec<u8>, at: usize, word: u64) -> Vec<u8> {
    image[at..at + 8].copy_from_slice(&word.to_le_bytes());
    image
}

fn is_kept_raw_with_a_reason(name: &str, image: Vec<u8>) {
    let case = Case::new("modules", "try_each")
        .file("image", &image)
        .driver("refusing");
    let case = case.record_unchanged(Mode::DropIn);
    assert_eq!(
        case.call("cuModuleLoadData")["status"],
        "CUDA_ERROR_INVALID_VALUE"
    );
    let stored = std::fs::read(only(files_under(&case.path("trace/modules/images")))).unwrap();
    assert!(
        stored.len() >= 16 && image.starts_with(&stored),
        "{stored:?}"
    );
    assert!(dump(&case).iter().any(|file| file.0.ends_with(".bin")));
    assert_has!(
        case.read("trace/modules/log.txt")
            .split_once("cuModuleLoadData(")
            .unwrap()
            .1,
        "\n    "
    );
    let extracted = case.cutape(&["extract", "trace", "--out", "out"]).exits(1);
    assert_has!(extracted.all(), "kept raw");
    // `summary` decompresses nothing, so it knows of broken framing only.
    let summary = case.summary();
    let problem = &only(list(&summary["modules"]))["problem"];
    assert!(problem.is_string() || name.contains("member"), "{summary}");
}

test_each!(is_kept_raw_with_a_reason:
    cut_off_fatbin(in_fatbin(&ptx("a"))[..100].to_vec()),
    fatbin_that_claims_a_terabyte(with_word(in_fatbin(&ptx("a")), 8, 1 << 40)),
    entry_that_overflows(with_word(in_fatbin(&ptx("a")), 24, u64::MAX - 7)),
    member_that_claims_a_terabyte(with_word(fatbin(&[lz4(&ptx("a"))]), 72, 1 << 40)),
    corrupt_member(with_word(fatbin(&[zstd(&ptx("a"), 0)]), 80, 0)),
    cut_off_cubin([&b"\x7fELF\x02\x01\x01"[..], &[0x77; 57]].concat()),
);

#[test]
fn a_reused_handle_gets_the_name_and_module_of_its_new_kernel() {
    let second = ptx("other").replace("()", "(.param .u32 number)");
    let case = Case::new("modules", "reused_handles").file("a", terminated(&ptx("nothing")));
    let kernels = case.file("b", terminated(&second)).record().kernels();
    assert_eq!(column(&kernels, "name"), ["nothing", "other"]);
    assert_eq!(column(&kernels, "module"), [1, 2]);
    assert_eq!(column(list(&kernels[1]["params"]), "bytes"), ["07000000"]);
}
