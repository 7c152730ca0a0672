//! The program's own state is as it would be without the library: its symbols, modes, graphs and files.

use super::*;

fn program(scenario: &str) -> [String; 4] {
    let program = build::program("blas_surroundings").display().to_string();
    [&program, REFERENCE, "dgemm_", scenario].map(String::from)
}

#[test]
fn a_program_that_looks_for_a_blas_finds_one_only_if_it_has_one() {
    let Some(offload) = Offload::new() else {
        return;
    };
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/blas_surroundings.c");
    for (output, flags) in [
        ("early.so", "-shared -Wl,--hash-style=sysv"),
        ("late.so", "-shared -Wl,-z,now"),
        ("linked.so", &format!("-shared {REFERENCE}")),
        ("host", "./early.so"),
    ] {
        let mut cc = offload.case.tool("cc");
        cc.args([
            "-DOPTIONAL",
            "-fPIC",
            "-Wl,--no-as-needed",
            "-o",
            output,
            source,
        ]);
        build::succeed(cc.args(flags.split(' ')).arg("-ldl"));
    }
    let program = ["./host", "./late.so", "./linked.so"];
    let expected = build::succeed(offload.tool(program[0]).args(&program[1..]));
    assert_eq!(expected, "-1 0 0 1\n".repeat(3) + "9 1 1 0\n");
    let ran = offload.run("", &program);
    assert_eq!((ran.calls(), &ran.outcome.stdout), ((1, 0), &expected));
}

#[test]
fn rounding_flags_and_traps_are_those_of_the_cpu() {
    let Some(offload) = Offload::new() else {
        return;
    };
    let program = program("floats");
    let expected = build::succeed(offload.tool(&program[0]).args(&program[1..]));
    assert_has!(expected, "inf 0x1fa8", "trapped");
    // With tiles, both results that are not finite are met after the first tile has been written.
    for (flags, calls) in [
        ("--force gpu", (6, 3)),
        ("--force gpu --memory 64K", (4, 5)),
    ] {
        let ran = offload.run(flags, &program);
        assert_eq!((&ran.outcome.stdout, ran.calls()), (&expected, calls));
        assert_lacks!(ran.outcome.stderr, "warning");
    }
}

#[test]
fn a_graph_capture_in_global_mode_survives() {
    let Some(offload) = Offload::new() else {
        return;
    };
    for flags in ["--force gpu", "--force gpu --managed true"] {
        assert_eq!(offload.run(flags, &program("capture")).calls(), (0, 2));
    }
}

#[test]
fn the_driver_keeps_its_descriptors_or_is_called_no_more() {
    let Some(offload) = Offload::new() else {
        return;
    };
    for how in ["closefrom", "close_range"] {
        assert_eq!(offload.run("--force gpu", &program(how)).calls(), (0, 2));
    }
    let ran = offload.run("--force gpu", &program("close"));
    assert_eq!(ran.calls(), (1, 1));
    assert_has!(ran.outcome.stderr, "closed the driver's file descriptors");
}

#[test]
fn messages_neither_enter_the_programs_files_nor_end_it() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    offload.set("CUTAPE_OFFLOAD_FORCE", "gpu");
    for how in ["reused", "closed", "broken", "full"] {
        offload.preloaded(&program(&format!("stderr-{how}")));
        assert_eq!(offload.case.read("own"), "");
    }
}
