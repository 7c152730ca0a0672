//! Surveys find the right fences, and instrumented modules are valid PTX that reports each access.

use fences::{Error, Fence, Shape, Survey, instrument};
use std::path::Path;
use std::process::Command;
use test_support::{own_data, public_data, skip};

const EVERY_KIND: &str = include_str!("every_kind.ptx");
const SHAPE: Shape = Shape {
    grid: [100, 3, 2],
    block: [32, 8, 1],
    resident_blocks: 8,
    regions: 5,
};

fn module(body: &str) -> String {
    format!(
        ".version 8.6\n.target sm_90\n.address_size 64\n.global .u32 far;\n.shared .u32 near;\n\
         .func __threadfence() {{ membar.gl; ret; }}\n\
         .entry k() {{\n.reg .b64 %a;\n.reg .b32 %r<4>;\n.reg .pred %p;\n{body}\nret;\n}}\n"
    )
}

fn fences(body: &str) -> Vec<Fence> {
    Survey::new(&module(body), "k").unwrap().fences
}

fn rewritten(text: &str, shape: Shape) -> String {
    instrument(&Survey::new(text, "k").unwrap(), &shape)
}

/// The calls into the runtime that the kernel makes, without their common prefix.
fn hooks(body: &str) -> Vec<String> {
    let text = rewritten(&module(body), SHAPE);
    let lines = text
        .rsplit_once(".entry k")
        .unwrap()
        .1
        .lines()
        .filter(|line| line.contains("call "));
    let name = |line: &str| {
        Some(
            line.split_once("__cutape_")?
                .1
                .split(',')
                .next()?
                .to_owned(),
        )
    };
    lines.filter_map(name).collect()
}

fn errors(text: &str) -> Vec<String> {
    let found = ptx_parser::check(text.as_bytes()).into_iter();
    let errors = found.filter(|found| found.severity == ptx_parser::Severity::Error);
    errors
        .map(|e| format!("{}: {:?}", e.message, text.lines().nth(e.line as usize - 1)))
        .collect()
}

#[test]
fn fences_at_device_and_system_scope_are_found_in_reachable_code() {
    let found = Survey::new(EVERY_KIND, "k").unwrap().fences;
    let found: Vec<_> = (found.iter())
        .map(|fence| (&*fence.instruction, fence.place.ptx_line, fence.is_system))
        .collect();
    let expected = [
        ("membar.gl", 15, false),
        ("fence.acq_rel.gpu", 55, false),
        ("fence.acquire.gpu", 56, false),
        ("fence.sc.sys", 57, true),
    ];
    assert_eq!(found, expected);
}

#[test]
fn unrolled_copies_are_one_fence_and_calls_of_the_intrinsic_are_several() {
    let body = ".loc 1 7 1\nmembar.gl;\n.loc 1 8 1\ncall __threadfence;\n.loc 1 7 1\nmembar.gl;\n\
                .loc 1 9 1\ncall __threadfence;\n.loc 2 99 1, function_name f, inlined_at 1 9 1\nmembar.gl;\n\
                .loc 1 0 1\nmembar.gl;";
    let files = ".file 1 \"a/k.cu\"\n.file 2 \"/cuda/include/cuda/std/atomic\"\n";
    let text = module(body) + files;
    let found = Survey::new(&text, "k").unwrap().fences;
    let places: Vec<_> = found.iter().map(|fence| fence.place.to_string()).collect();
    assert_eq!(
        places,
        ["k.cu:7", "k.cu:8", "k.cu:9", "k.cu:9", "PTX line 22"]
    );
}

#[test]
fn only_a_sure_barrier_of_the_whole_block_with_no_access_between_is_beside_a_fence() {
    const STORE: &str = "st.shared.u32 [near], 1;";
    for (body, expected) in [
        ("S F add.u32 %r0, %r0, 1; bar.sync 0; S", true),
        ("S barrier.sync 0; ld.local.u32 %r0, [%a]; F S", true),
        ("S @%p bra L; F L: bar.red.or.pred %p, 0, %p; S", true),
        ("L: bar.sync 0; S F bra L;", true),
        ("S F S bar.sync 0;", false),
        ("S F @%p bar.sync 0; S", false),
        ("S F bar.sync 1, 64; S", false),
        ("S F bar.sync 1; S bar.arrive 1, 64;", false),
        ("S F bar.warp.sync -1; S", false),
        ("S F @%p bra L; bar.sync 0; L: S", false),
        ("S @%p bra L; bar.sync 0; L: F S", false),
        ("S F @%p ret; bar.sync 0;", false),
        ("bar.sync 0; L: F S @%p bra L;", false),
        (
            "T: .branchtargets L, M; brx.idx %r0, T; M: bar.sync 0; L: F S",
            false,
        ),
        ("F", false),
    ] {
        let found = fences(&body.replace('S', STORE).replace('F', "membar.gl;"));
        assert_eq!(found[0].is_beside_barrier, expected, "{body}");
    }
}

#[test]
fn each_instruction_gets_the_hooks_of_its_kind() {
    for (body, expected) in [
        (
            "ld.global.u32 %r0, [%a]; st.u32 [far], 1;",
            &["access", "access"][..],
        ),
        (
            "ld.u32 %r0, [near]; ld.local.u32 %r0, [%a]; prefetch.global.L2 [%a];",
            &[],
        ),
        ("atom.global.add.u32 %r0, [%a], 1;", &["access"]),
        ("atom.global.add.u32 %r0, [%a], %r0;", &["access", "listen"]),
        (
            "st.volatile.u32 [near], 1; ld.volatile.shared.u32 %r0, [near];",
            &["post", "listen"],
        ),
        ("membar.gl; fence.proxy.async;", &["fence"]),
        ("membar.cta;", &["post", "listen"]),
        ("bar.arrive 1, 64;", &["post"]),
        ("bar.warp.sync 3;", &["exchange"]),
        ("sust.b.1d.b32.trap [%a, {%r0}], %r0;", &["contested"]),
    ] {
        assert_eq!(hooks(body), expected, "{body}");
    }
}

#[test]
fn an_access_reports_its_address_and_size_under_its_own_guard() {
    let text = rewritten(&module("@!%p ld.global.v2.u64 {%a, _}, [%a+-32];"), SHAPE);
    let mut rest = text.rsplit_once(".entry k").unwrap().1;
    for part in [
        "@%p bra",
        "%cutape_a, %a;",
        "-32;",
        "%cutape_r, 16;",
        "__cutape_skip:",
        "@!%p ld.global.v2",
    ] {
        rest = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("{part} is not in {rest}"))
            .1;
    }
}

#[test]
fn the_register_limit_keeps_the_blocks_resident() {
    // A multiprocessor has 65,536 registers.
    for (threads, resident_blocks, limit) in
        [(1024, 2, 32), (1024, 1, 64), (96, 7, 80), (1, 1, 255)]
    {
        let text = rewritten(
            EVERY_KIND,
            Shape {
                block: [threads, 1, 1],
                resident_blocks,
                ..SHAPE
            },
        );
        assert!(text.contains(&format!(".maxnreg {limit}\n")) && !text.contains(".maxntid"));
    }
}

/// Modules that differ in what the runtime must adapt to.
fn samples() -> Vec<String> {
    let simple = module("st.u32 [%a], 1; membar.gl; bar.sync 0;");
    let originals = [
        EVERY_KIND.into(),
        simple.replace("8.6", "4.2").replace("sm_90", "sm_52"),
        simple.replace(".global .u32 far", ".const .b8 full[65536]"),
    ];
    originals
        .iter()
        .map(|text| rewritten(text, SHAPE))
        .collect()
}

#[test]
fn rewritten_modules_pass_the_checker() {
    for text in samples() {
        assert_eq!(errors(&text), [""; 0]);
        assert!(!text.contains(".entry other"));
    }
}

#[test]
fn rewritten_modules_assemble() {
    if Command::new("ptxas").arg("--version").output().is_err() {
        return skip("ptxas is not on PATH");
    }
    let folder = tempfile::tempdir().unwrap();
    for text in samples() {
        std::fs::write(folder.path().join("k.ptx"), text).unwrap();
        let mut ptxas = Command::new("ptxas");
        let done = ptxas
            .args(["-arch=sm_90a", "k.ptx"])
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(
            done.status.success(),
            "{}",
            String::from_utf8_lossy(&done.stderr)
        );
    }
}

#[test]
fn compiled_modules_stay_valid() {
    assert_eq!(instrument_all(&own_data("ptx")), 2);
    if let Some(folder) = public_data("ptx") {
        let count = instrument_all(&folder);
        assert!(count > 40, "only {count} modules were tried");
    }
}

/// Checks each small, valid module of a folder after instrumenting it, and counts them.
fn instrument_all(folder: &Path) -> usize {
    let files = folder.read_dir().unwrap();
    let mut count = 0;
    for file in files
        .flatten()
        .filter(|file| file.metadata().unwrap().len() < 50_000)
    {
        let bytes = std::fs::read(file.path()).unwrap_or_default();
        let (text, kernels) = (
            ptx_parser::decode(&bytes),
            ptx_parser::kernel_signatures(&bytes),
        );
        let survey = kernels
            .first()
            .and_then(|kernel| Survey::new(&text, &kernel.name).ok());
        if let Some(survey) = survey.filter(|survey| survey.check_limits().is_ok())
            && errors(&text).is_empty()
        {
            assert_eq!(
                errors(&instrument(&survey, &SHAPE)),
                [""; 0],
                "{:?}",
                file.path()
            );
            count += 1;
        }
    }
    count
}

#[test]
fn what_cannot_be_instrumented_is_refused() {
    let text = module("membar.gl;");
    let refusal = |text: &str, kernel| {
        Survey::new(text, kernel)
            .and_then(|s| s.check_limits())
            .unwrap_err()
    };
    assert!(matches!(refusal(&text, "__threadfence"), Error::NoKernel));
    assert!(matches!(
        refusal(&text.replace("size 64", "size 32"), "k"),
        Error::TooOld
    ));
    assert!(matches!(
        refusal(&module("st [%a, 1;"), "k"),
        Error::Syntax(11, _)
    ));
    let many = module(&"st.u32 [%a], 1;\n".repeat(fences::limits::ACCESSES + 1));
    assert!(matches!(refusal(&many, "k"), Error::TooManyAccesses(_)));
}

#[test]
fn damaged_modules_cause_no_panic() {
    let words: Vec<_> = EVERY_KIND.split_inclusive([' ', '.', ',', '\n']).collect();
    let mut seed = 1_u64;
    let mut pick = || {
        seed = seed
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (seed >> 33) as usize % words.len()
    };
    let mut read = 0;
    for _ in 0..300 {
        let mut damaged = words.clone();
        damaged[pick()] = ["", words[pick()]][pick() % 2];
        if let Ok(survey) = Survey::new(&damaged.concat(), "k") {
            read += usize::from(!instrument(&survey, &SHAPE).is_empty());
        }
    }
    assert!(read > 30, "only {read} were read");
}
