//! The answers are those of the program's own BLAS: whole or in tiles, and after errors of the GPU.

use super::*;

fn with_netlib() -> Option<Offload> {
    Offload::new().filter(|_| is_there(&format!("{NETLIB}/xblat3d"), "libblas-test"))
}

/// Runs one of Netlib's programs, such as `blat3z` or `zcblat3`, and gives its calls.
#[track_caller]
fn netlib(offload: &Offload, flags: &str, name: &str) -> Ran {
    let (precision, level) = match name.strip_prefix("blat") {
        Some(rest) => (&rest[1..], &rest[..1]),
        None => (&name[..1], &name[6..]),
    };
    let (input, report) = match level {
        "1" => ("/dev/null".into(), "true".into()),
        _ if name.starts_with("blat") => (
            format!("{NETLIB}/{precision}blat{level}.in"),
            format!("cat {precision}blat{level}.out"),
        ),
        _ => (format!("{NETLIB}/{precision}in{level}"), "true".into()),
    };
    let ran = offload.run(
        flags,
        &[
            "sh",
            "-c",
            &format!("{NETLIB}/x{name} <{input} && {report}"),
        ],
    );
    assert_has!(
        ran.outcome.stdout,
        if level == "1" { "PASS" } else { "END OF TESTS" }
    );
    assert_lacks!(ran.outcome.stdout, "FAIL", "FATAL", "SUSPECT", "*****");
    ran
}

fn netlib_passes(precision: &str) {
    let Some(offload) = with_netlib() else { return };
    for level in 1..=3 {
        for name in [
            format!("blat{level}{precision}"),
            format!("{precision}cblat{level}"),
        ] {
            let (all, none) = netlib(&offload, "", &name).calls();
            let (left, taken) = netlib(&offload, "--force gpu", &name).calls();
            // Left are the calls with bad arguments or nothing to do. None is counted twice.
            assert!(
                none == 0 && left + taken == all && taken > left,
                "{name}: {all}, {left}, {taken}"
            );
        }
    }
}

test_each!(netlib_passes: s, d, c, z);

/// The input of `xzcblat3` with one size, in which a call has nine tiles of two by two: its head and routines.
fn tiled_input() -> (String, String) {
    let all = std::fs::read_to_string(format!("{NETLIB}/zin3")).unwrap();
    let (head, routines) = all.split_at(all.find("cblas_zgemm").unwrap());
    let head = head.lines().map(|line| match line {
        _ if line.contains("NUMBER OF VALUES OF N") => "1\n".into(),
        _ if line.contains("VALUES OF N") => "5\n".into(),
        _ => format!("{line}\n"),
    });
    (head.collect(), routines.into())
}

#[track_caller]
fn in_tiles(offload: &Offload, input: String) -> Ran {
    offload.case.write("input", input);
    let script = format!("{NETLIB}/xzcblat3 <input");
    let ran = offload.run("--force gpu --memory 512", &["sh", "-c", &script]);
    assert_has!(ran.outcome.stdout, "PASSED THE ROW-MAJOR");
    assert_lacks!(ran.outcome.stdout, "FAIL", "FATAL", "SUSPECT");
    ran
}

#[test]
fn netlib_passes_in_tiles_and_when_the_cpu_finishes_them() {
    let Some(mut offload) = with_netlib() else {
        return;
    };
    let (head, routines) = tiled_input();
    let ran = in_tiles(
        offload.set("STANDIN_FREE", 2000),
        format!("{head}{routines}"),
    );
    assert!(ran.outcome.warnings().is_empty() && ran.calls().1 > 500);
    for routine in routines.lines() {
        let ran = in_tiles(
            offload.set("STANDIN_FAIL", 700),
            format!("{head}{routine}\n"),
        );
        assert_has!(only(ran.outcome.warnings()), "stay on the CPU");
    }
}

#[test]
fn nothing_unreferenced_is_read_under_any_budget() {
    let Some(offload) = Offload::new() else {
        return;
    };
    for flags in [
        "",
        "--memory 8K",
        "--memory 100K",
        "--managed true --large 1K",
        "--managed random --large 1K --memory 30K",
    ] {
        let ran = offload.play(&format!("--force gpu {flags}"), "level3", 30);
        assert_eq!((ran.calls(), ran.outcome.warnings().len()), ((0, 240), 0));
    }
    for flags in [
        "",
        "--managed true --large 100",
        "--managed random --large 100",
    ] {
        assert_eq!(
            offload
                .play(&format!("--force gpu {flags}"), "vectors", 30)
                .calls(),
            (0, 72)
        );
    }
}

#[test]
fn the_budget_follows_the_free_memory() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    let ran = offload
        .set("STANDIN_FREE", 100_000)
        .play("--force gpu", "product", 150);
    assert_eq!(ran.calls(), (0, 1));
}

#[test]
fn nothing_outside_the_result_is_written_nor_errno_nor_the_float_flags() {
    let Some(offload) = Offload::new() else {
        return;
    };
    assert_eq!(
        offload
            .play("--force gpu --copy-threads 4", "guarded", 0)
            .calls(),
        (0, 3)
    );
}

#[test]
fn the_cpu_finishes_after_an_error_at_any_point() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    let library = |offload: &mut Offload, at: usize| {
        let outcome = offload
            .set("STANDIN_FAIL", at)
            .preloaded(&scenario("complex", 7));
        assert_has!(outcome.stdout, "done");
        assert!(outcome.warnings().len() <= 1, "{}", outcome.stderr);
        outcome.warnings().len()
    };
    offload.set("CUTAPE_OFFLOAD_FORCE", "gpu");
    // In managed memory, results are written in place.
    offload
        .set("CUTAPE_OFFLOAD_MANAGED", true)
        .set("CUTAPE_OFFLOAD_LARGE", 100);
    assert!((1..50).map(|at| library(&mut offload, at)).sum::<usize>() > 20);
    offload
        .set("CUTAPE_OFFLOAD_MANAGED", false)
        .set("CUTAPE_OFFLOAD_MEMORY", "2K");
    offload.set("STANDIN_STICKY", 1);
    let failures = (1..)
        .step_by(7)
        .take_while(|at| library(&mut offload, *at) == 1);
    assert!(failures.count() > 50);
}

#[test]
fn without_a_gpu_or_cublas_there_is_one_warning_for_all_processes() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    let products = scenario("products", 30).join(" ");
    let twice = ["sh", "-c", &format!("{products} && {products}")];
    let ran = offload.run("--force gpu --cublas absent.so", &twice);
    assert_has!(only(ran.outcome.warnings()), "absent.so");
    assert_eq!(ran.calls(), (20, 0));
    offload
        .set("STANDIN_INIT", 100)
        .set("CUDA_VISIBLE_DEVICES", "");
    assert_has!(
        only(offload.run("--force gpu", &twice).outcome.warnings()),
        "NO_DEVICE"
    );
    assert_has!(
        only(offload.play("", "product", 256).outcome.warnings()),
        "NO_DEVICE"
    );
    assert!(
        offload
            .play("", "product", 16)
            .outcome
            .warnings()
            .is_empty()
    );
}

#[test]
fn threads_share_the_gpu_and_forked_children_use_the_cpu() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    offload.set("STANDIN_SLOW", 1);
    for flags in ["--force gpu", "--force gpu --managed true --large 1K"] {
        assert_eq!(offload.play(flags, "threads", 50).calls(), (0, 40));
        // Five in children, and one after `exit`.
        assert_eq!(offload.play(flags, "forks", 50).calls(), (6, 10));
    }
}

#[test]
fn tf32_is_used_only_if_asked() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    let ran = offload
        .set("STANDIN_MATH", 3)
        .play("--force gpu --tf32", "product", 8);
    assert_eq!(ran.calls(), (0, 1));
}

#[test]
fn numpy_and_scipy_get_the_same_results() {
    let Some(offload) = Offload::new() else {
        return;
    };
    let has_scipy = offload
        .tool("python3")
        .args(["-c", "import scipy"])
        .output();
    if !has_scipy.is_ok_and(|output| output.status.success()) {
        return skip("Python's scipy is missing");
    }
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/gpu/programs/numpy_algebra.py");
    let program = ["python3", script, "results.npz", "60"];
    build::succeed(offload.tool(program[0]).args(&program[1..]));
    for flags in [
        "--force gpu --memory 100K",
        "--force gpu --managed true --large 16K",
    ] {
        let ran = offload.run(flags, &program);
        assert_has!(ran.outcome.stdout, "results agree");
        // One that only NumPy calls, and one that only SciPy does.
        for routine in ["zgemm", "ssymm"] {
            let row = only(ran.rows.iter().filter(|row| row["routine"] == routine));
            assert!(row["cpu_calls"] == 0 && row["gpu_calls"] != 0, "{row}");
        }
    }
}
