//! A call reaches the routine that it would have reached without the library, however it was linked.

use super::*;

fn compile(offload: &Offload, output: &str, flags: &str) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/blas_linking.c");
    let mut cc = offload.case.tool("cc");
    cc.args(["-std=gnu11", "-fPIC", "-o", output, source]);
    build::succeed(cc.args(flags.split_whitespace()).arg("-ldl"));
}

#[test]
fn each_module_keeps_its_own_blas_and_that_one_its_conventions() {
    let Some(offload) = Offload::new() else {
        return;
    };
    compile(&offload, "host", "");
    for answer in [1, 2] {
        compile(
            &offload,
            &format!("blas{answer}.so"),
            &format!("-shared -DANSWER={answer}"),
        );
        compile(
            &offload,
            &format!("{answer}.so"),
            &format!("-shared -DMODULE ./blas{answer}.so"),
        );
    }
    let program = ["./host", "./1.so", "close", "./2.so", "./1.so", "./2.so"];
    let expected = build::succeed(offload.tool(program[0]).args(&program[1..]));
    assert_has!(
        expected,
        "1 2 9\n4294967297 elements\nlengths 5 2 4\n2 4 9\n"
    );
    for flags in ["", "--force gpu"] {
        let ran = offload.run(flags, &program);
        assert_eq!((ran.calls(), &ran.outcome.stdout), ((20, 0), &expected));
    }
}

#[test]
fn cublas_is_found_in_a_wheel() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    let folder = offload.case.path("packages/nvidia/cu13/lib");
    std::fs::create_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(build::driver("cublas"), folder.join("libcublas.so.13")).unwrap();
    let packages = offload.case.path("packages");
    offload
        .set("CUTAPE_OFFLOAD_CUBLAS", "")
        .set("PYTHONPATH", packages.display());
    assert_eq!(offload.play("--force gpu", "product", 8).calls(), (0, 1));
}

#[test]
fn bad_arguments_reach_an_xerbla_that_never_returns() {
    let Some(offload) = Offload::new() else {
        return;
    };
    compile(&offload, "host", "-rdynamic");
    let ran = offload.run("--force gpu", &["./host", "xerbla", REFERENCE]);
    assert_eq!(
        (ran.calls(), &*ran.outcome.stdout),
        ((1, 1), "DGEMM 10\n27\n")
    );
}

#[test]
fn a_name_that_only_dlsym_finds_works_through_another() {
    let Some(offload) = Offload::new() else {
        return;
    };
    for names in ["%s_64_", "scipy_%s_", "scipy_%s_64_"] {
        let mut program = scenario("complex", 9);
        program[2] = names.into();
        assert_eq!(offload.run("", &program).calls(), (15, 0));
        assert_eq!(offload.run("--force gpu", &program).calls(), (0, 15));
    }
}
