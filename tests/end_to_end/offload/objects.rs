//! Objects in managed memory, the object list and the oracle, and `BLAS2CUDA_OPTIONS`.

use super::*;

const OPTIONS: &str = "BLAS2CUDA_OPTIONS";

/// The hits and misses of one product.
fn statistics(offload: &mut Offload, flags: &str, options: &str) -> String {
    offload
        .set(OPTIONS, options)
        .play(&format!("--force gpu {flags}"), "product", 100);
    let text = offload.case.read("statistics.csv");
    text.strip_prefix("Hits, Misses\n")
        .unwrap()
        .trim_end()
        .into()
}

#[test]
fn the_heuristic_decides_what_is_copied() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    assert_eq!(statistics(&mut offload, "", ""), "0, 3");
    assert_eq!(statistics(&mut offload, "", "heuristic=false"), "0, 3");
    assert_eq!(statistics(&mut offload, "", "heuristic=true"), "3, 0");
    assert_eq!(
        statistics(&mut offload, "--managed false", "heuristic=true"),
        "0, 3"
    );
    assert_eq!(
        statistics(&mut offload, "--managed-limit 200K", "heuristic=true"),
        "2, 1"
    );
    let ran = offload
        .set(OPTIONS, "heuristic=true")
        .play("--force gpu", "products", 100);
    assert_eq!(ran.total("bytes_to_gpu") + ran.total("bytes_from_gpu"), 0);
    offload
        .set(OPTIONS, "heuristic=random")
        .play("--force gpu", "threads", 100);
    assert_lacks!(offload.case.read("statistics.csv"), "\n0,", ", 0\n");
}

#[test]
fn no_more_is_placed_than_the_card_has_free() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    // The stand-in aborts if it is asked for more. There are four matrices of 81 KiB.
    assert_eq!(
        statistics(offload.set("STANDIN_FREE", 250_000), "", "heuristic=true"),
        "2, 1"
    );
}

#[test]
fn every_allocator_keeps_its_promises() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    for flags in [
        "",
        "--managed true",
        "--managed random",
        "--managed true --large 1",
        "--track list",
    ] {
        assert!(
            offload
                .play(flags, "allocations", 100_000)
                .outcome
                .stderr
                .contains("saw no call")
        );
    }
    let list = offload.case.read("list");
    for name in [
        "malloc",
        "calloc",
        "realloc",
        "posix_memalign",
        "aligned_alloc",
        "memalign",
        "valloc",
        "free",
    ] {
        assert_has!(list, &format!("fun=[{name}] reqsize=[100000]"));
    }
    let ran = offload
        .set("STANDIN_INIT", 100)
        .play("--managed true", "allocations", 100_000);
    assert_eq!(ran.outcome.stderr.matches("warning").count(), 1);
}

#[test]
fn a_tracking_run_gives_an_oracle_that_places_what_blas_used() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    offload.play("--track list", "product", 100);
    let lines = offload.case.cutape(&["oracle", "list"]).exits(0).stdout;
    // The fourth matrix goes to the library's own routine, by its address.
    let starts: Vec<_> = lines
        .lines()
        .map(|line| line.split(" alive=(").next().unwrap())
        .collect();
    let expected = ["D #0 U0", "D #1 U1", "D #2 U2", "H #3 U3"];
    assert_eq!(
        starts,
        expected.map(|start| format!("{start} fun=[malloc] reqsize=[82400]"))
    );
    offload
        .case
        .cutape(&["oracle", "list", "--out", "oracle"])
        .exits(0);
    assert_eq!(
        statistics(&mut offload, "", "heuristic=oracle:oracle"),
        "3, 0"
    );
    offload.case.write(
        "typed",
        "\u{feff}H #0 x\r\n\r\nD #1\r\nQ #2 x\r\nD #2x\nD #18446744073709551615 x",
    );
    assert_eq!(
        statistics(&mut offload, "", "heuristic=oracle:typed"),
        "1, 2"
    );
    let ran = offload.play("", "product", 1);
    let warnings = ran.outcome.warnings();
    assert_eq!(warnings.len(), 2);
    assert_has!(warnings[0], "typed:4", "Q #2 x");
    assert_has!(warnings[1], "typed:5");
    for wrong in ["typed", "absent", "/dev/zero", "."] {
        assert_has!(
            offload.case.cutape(&["oracle", wrong]).exits(2).stderr,
            wrong
        );
    }
}

#[test]
fn the_options_work_with_plain_preloading_under_a_shell() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    offload.set("CUTAPE_OFFLOAD_FORCE", "gpu");
    offload.set(OPTIONS, "help;debug_exec;trace_copy;debug_execfail;fast");
    let script = format!("{}; true", scenario("product", 10).join(" "));
    let outcome = offload.preloaded(&["bash", "-c", &script]);
    assert_eq!(outcome.stdout, "done\n");
    assert_has!(
        outcome.stderr,
        "heuristic=oracle:FILE",
        "name: Stand-in GPU",
        "unknown option \"fast\""
    );
    assert_has!(outcome.stderr, "dgemm transa=N transb=N m=10 n=10 k=10 ran");
    assert_eq!(outcome.stderr.matches("copy 800 B").count(), 3);
    assert_eq!(offload.case.read("statistics.csv"), "Hits, Misses\n0, 3\n");
    let outcome = offload
        .set("STANDIN_FAIL", 3)
        .preloaded(&scenario("product", 10));
    assert_has!(
        outcome.stderr,
        "k=10 failed: cublasDgemm_v2 returned CUBLAS_STATUS_EXECUTION_FAILED"
    );
}

#[test]
fn an_oracle_holds_though_openblas_allocates_for_each_call_on_the_cpu() {
    let Some(mut offload) = Offload::new().filter(|_| is_there(OPENBLAS, "libopenblas0-pthread"))
    else {
        return;
    };
    let mut program = scenario("products", 150);
    program[1] = OPENBLAS.into();
    offload.set("OPENBLAS_NUM_THREADS", 2);
    offload.run("--force cpu --track list", &program);
    let making = ["oracle", "list", "--out", "oracle"];
    offload.case.cutape(&making).exits(0);
    offload.set(OPTIONS, "heuristic=oracle:oracle");
    offload.run("--force gpu", &program);
    assert_eq!(offload.case.read("statistics.csv"), "Hits, Misses\n30, 0\n");
}

#[test]
fn a_carriage_return_alone_ends_a_line_of_an_oracle() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    offload.case.write("typed", "H #0 x\rD #1 x\rD #2 x\r");
    assert_eq!(
        statistics(&mut offload, "", "heuristic=oracle:typed"),
        "2, 1"
    );
}

#[test]
fn the_copies_of_the_calibration_are_not_traced() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    offload.simulate_cpu_time(200);
    let ran = offload.set(OPTIONS, "trace_copy").play("", "product", 300);
    let cache = files_under(&offload.case.path("cache/cutape/offload"));
    assert_eq!(cache.len(), 2, "the GPU was measured, and the BLAS");
    let copies = ran.outcome.stderr.matches("offload: copy").count();
    assert_eq!((ran.calls(), copies), ((0, 1), 3));
}

#[test]
fn python_gets_the_same_numbers_wherever_its_arenas_lie() {
    let Some(offload) = Offload::new().filter(|_| is_there("/usr/bin/python3", "python3")) else {
        return;
    };
    // It reserves addresses, as the driver does, and then fills many arenas.
    let script = "import mmap, sys\n\
        gap = mmap.mmap(-1, 1 << int(sys.argv[1]), mmap.MAP_PRIVATE, 0)\n\
        chain = None\n\
        for _ in range(500000): chain = (chain,)";
    let [near, far] = ["12", "36"].map(|bits| {
        offload.run("--track list", &["/usr/bin/python3", "-c", script, bits]);
        offload.case.read("list").matches("T #").count()
    });
    assert_eq!(near, far);
}
