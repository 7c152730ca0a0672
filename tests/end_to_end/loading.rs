//! A recorded program gets the driver that it gets untraced, and the auditor harms no other program.

use crate::harness::build::{CUTAPE, LIB_DIR, succeed};
use crate::harness::*;
use std::path::Path;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/loading");

/// Runs the C compiler in the case's folder. `$S` is the folder of sources.
fn cc(case: &Case, arguments: &str) {
    let script = format!("cc {arguments} -ldl");
    succeed(case.tool("sh").args(["-c", &script]).env("S", SOURCES));
}

fn driver(case: &Case, folder: &str, version: u32, flags: &str) {
    std::fs::create_dir_all(case.path(folder)).unwrap();
    let library = "-shared -fPIC -Wl,-soname,libcuda.so.1,-Bsymbolic-functions";
    let out = format!("-o {folder}/libcuda.so.1");
    cc(
        case,
        &format!("{library} {out} -DVERSION={version} $S/driver.c {flags}"),
    );
}

/// A case with the program `./user`, and the drivers 1 in `one` and 2 in `two`.
fn setting() -> Case {
    let case = Case::empty();
    cc(&case, "-DMAIN -o user $S/user.c");
    driver(&case, "one", 1, "");
    driver(&case, "two", 2, "");
    case
}

/// Runs a command untraced and under `run`, where it must print the same. Gives `run`'s outcome.
#[track_caller]
fn run_unchanged(case: &Case, variables: &str, command: &str, expected: &str) -> Outcome {
    let untraced = case.shell(&format!("{variables} {command}")).exits(0);
    assert_eq!(untraced.stdout, expected);
    let script = format!("rm -rf trace; {variables} \"$CUTAPE\" run --out trace -- {command}");
    let outcome = case.shell(&script).exits(0);
    assert_eq!(outcome.stdout, expected, "{}", outcome.stderr);
    assert_eq!(
        outcome.warnings().len(),
        outcome.stderr.lines().count(),
        "{}",
        outcome.stderr
    );
    outcome
}

#[track_caller]
fn assert_recorded(case: &Case, driver: &str) {
    let summary = case.summary();
    assert_eq!(count_in(&summary, "cuInit"), 1);
    let path = case.meta(&only(case.processes()))["driver"]["path"].clone();
    assert_eq!(Path::new(path.as_str().unwrap()), case.path(driver));
}

fn machine_has_driver(case: &Case) -> bool {
    let found = !case
        .shell("./user libcuda.so.1")
        .stdout
        .starts_with("no driver");
    if found {
        skip("this machine has a CUDA driver");
    }
    found
}

const FIRST: &str = "status 0, driver 1\n";
const SECOND: &str = "status 0, driver 2\n";

#[test]
fn a_librarys_run_path_leads_to_its_own_driver() {
    let case = setting();
    let run_path = "-shared -fPIC $S/user.c -Wl,--enable-new-dtags,-rpath,$PWD/one";
    cc(&case, &format!("{run_path} -o opens.so"));
    cc(
        &case,
        &format!("{run_path} -o links.so -DLINKED one/libcuda.so.1"),
    );
    // The program's own run path does not count for its libraries.
    cc(
        &case,
        "-DMAIN -o user $S/user.c -Wl,--enable-new-dtags,-rpath,$PWD/two",
    );
    for command in ["./user +./opens.so", "./user +./links.so"] {
        run_unchanged(&case, "", command, FIRST);
        assert_recorded(&case, "one/libcuda.so.1");
        let drop_in = format!(
            "rm -r trace; LD_LIBRARY_PATH={:?} CUTAPE_OUT=trace",
            *LIB_DIR
        );
        assert_eq!(case.shell(&format!("{drop_in} {command}")).all(), FIRST);
        assert_recorded(&case, "one/libcuda.so.1");
        // The library path comes before a run path.
        run_unchanged(&case, "LD_LIBRARY_PATH=two", command, SECOND);
        assert_recorded(&case, "two/libcuda.so.1");
    }
    // NVTX loads the recorder before the program has asked for a driver.
    for command in ["+./opens.so", "+./links.so", "one/libcuda.so.1"] {
        run_unchanged(&case, "", &format!("./user --nvtx {command}"), FIRST);
        assert_recorded(&case, "one/libcuda.so.1");
    }
}

#[test]
fn a_program_with_its_own_way_to_the_driver_is_recorded() {
    let case = setting();
    let linked = "-DMAIN -DLINKED $S/user.c one/libcuda.so.1";
    cc(
        &case,
        &format!("{linked} -o rpath -Wl,--disable-new-dtags,-rpath,$PWD/one"),
    );
    std::fs::copy(
        case.path("one/libcuda.so.1"),
        case.path("one/libcuda.so.580.1"),
    )
    .unwrap();
    for (command, file) in [
        ("./rpath x", "one/libcuda.so.1"),
        ("./user $PWD/one/libcuda.so.1", "one/libcuda.so.1"),
        ("./user one/libcuda.so.580.1", "one/libcuda.so.580.1"),
        (
            "env LD_LIBRARY_PATH=one ./user libcuda.so.1",
            "one/libcuda.so.1",
        ),
    ] {
        run_unchanged(&case, "LD_LIBRARY_PATH=two", command, FIRST);
        assert_recorded(&case, file);
    }
}

#[test]
fn every_name_of_the_driver_is_recorded_and_a_second_driver_is_left_alone() {
    let case = setting();
    let command = "./user libcuda.so.1 $PWD/one/libcuda.so.1 two/libcuda.so.1 one/libcuda.so.1";
    let expected = [FIRST, FIRST, SECOND, FIRST].concat();
    run_unchanged(&case, "LD_LIBRARY_PATH=$PWD/one", command, &expected);
    assert_eq!(count_in(&case.summary(), "cuInit"), 3);
}

#[test]
fn the_drivers_own_symbols_are_found_and_the_recorder_has_its_own_name() {
    let script = "LD_LIBRARY_PATH=one \"$CUTAPE\" run -- ./user --look";
    let expected = format!("1 {}\n", LIB_DIR.join("libcuda.so.1").display());
    assert_eq!(setting().shell(script).exits(0).stdout, expected);
}

#[test]
fn a_library_that_the_driver_loads_gets_the_real_driver() {
    let case = setting();
    cc(&case, "-shared -fPIC -o helper.so $S/user.c");
    let flags = r#"-DCOMPANION=\"./helper.so\" -DOWN_PATH=\"one/libcuda.so.1\""#;
    driver(&case, "one", 1, flags);
    run_unchanged(&case, "LD_LIBRARY_PATH=one", "./user libcuda.so.1", FIRST);
    assert_recorded(&case, "one/libcuda.so.1");
}

#[test]
fn a_machine_without_a_driver_looks_like_one() {
    let case = setting();
    if machine_has_driver(&case) {
        return;
    }
    let absent = "no driver: : No such file or directory\n".repeat(3);
    let command = "./user libcuda.so.1 libcuda.so /missing/libcuda.so.1";
    let outcome = run_unchanged(&case, "", command, &absent);
    assert_has!(outcome.stderr, "none is on the loader's path");

    let drop_in = format!("LD_LIBRARY_PATH={:?} ./user --errors", *LIB_DIR);
    assert_eq!(
        case.shell(&drop_in).exits(0).stdout,
        "0 CUDA_ERROR_NO_DEVICE: no usable CUDA driver was found; 1 (nil)\n"
    );
}

#[test]
fn a_driver_that_fails_to_load_fails_as_untraced_and_is_named() {
    let case = setting();
    cc(&case, "-shared -fPIC -o libgone.so $S/user.c");
    driver(&case, "needy", 3, "-Wl,--no-as-needed -L. -lgone");
    std::fs::create_dir(case.path("empty")).unwrap();
    case.write("empty/libcuda.so.1", "");
    for (folder, error, cause) in [
        ("needy", "No such file or directory", "libgone.so"),
        ("empty", "file too short", "file too short"),
    ] {
        let variables = format!("LD_LIBRARY_PATH={folder}:one");
        let failed = format!("no driver: : {error}\n");
        let outcome = run_unchanged(&case, &variables, "./user libcuda.so.1", &failed);
        assert_has!(outcome.stderr, folder, cause);

        // The failure leaves nothing behind.
        let command = "./user libcuda.so.1 two/libcuda.so.1";
        run_unchanged(&case, &variables, command, &(failed + SECOND));
        assert_recorded(&case, "two/libcuda.so.1");

        let drop_in = format!(
            "LD_LIBRARY_PATH={:?}:{folder}:one ./user libcuda.so.1",
            *LIB_DIR
        );
        let outcome = case.shell(&drop_in);
        assert_eq!(outcome.stdout, "status 100, driver 0\n");
        assert_has!(only(outcome.warnings()), folder, cause);
    }
}

#[test]
fn a_compiled_program_with_much_static_thread_storage_starts_too() {
    let case = setting();
    for (bytes, alignment) in [(3000, 8), (900_000, 32), (3000, 64), (64, 256)] {
        let storage = format!("-DTLS_BYTES={bytes} -DTLS_ALIGNMENT={alignment}");
        cc(
            &case,
            &format!("-shared -fPIC -o big.so {storage} $S/user.c"),
        );
        cc(
            &case,
            "-DMAIN -o user $S/user.c -Wl,--no-as-needed ./big.so",
        );
        run_unchanged(&case, "LD_LIBRARY_PATH=one", "./user libcuda.so.1", FIRST);
        assert_recorded(&case, "one/libcuda.so.1");
    }
}

#[test]
fn libraries_with_much_static_thread_storage_still_start() {
    let case = setting();
    case.write("script", "#!/bin/bash -e\nread name </proc/$$/comm; echo $name $GLIBC_TUNABLES \"$@\"; ./user libcuda.so.1");
    for (bytes, alignment) in [(3000, 8), (900_000, 64), (3000, 256)] {
        let storage = format!("-DTLS_BYTES={bytes} -DTLS_ALIGNMENT={alignment}");
        cc(
            &case,
            &format!("-shared -fPIC -o big.so {storage} $S/user.c"),
        );
        let variables = "chmod +x script; LD_PRELOAD=./big.so LD_LIBRARY_PATH=one";
        run_unchanged(
            &case,
            variables,
            "./script a 'b c'",
            &format!("script a b c\n{FIRST}"),
        );
        assert_recorded(&case, "one/libcuda.so.1");

        // The loader as a command keeps its flags, and long or empty arguments.
        let command = " --preload ./big.so /bin/bash -c \
            'read name </proc/$$/comm; echo $name $# ${#2}; ./user libcuda.so.1' \
            bash '' $(printf %050000d 0) ''";
        let (loader, name) = match cfg!(target_arch = "aarch64") {
            true => ("/lib/ld-linux-aarch64.so.1", "ld-linux-aarch6"),
            false => ("/lib64/ld-linux-x86-64.so.2", "ld-linux-x86-64"),
        };
        let (command, expected) = (
            loader.to_owned() + command,
            format!("{name} 3 50000\n{FIRST}"),
        );
        run_unchanged(&case, "LD_LIBRARY_PATH=one", &command, &expected);
        assert_recorded(&case, "one/libcuda.so.1");
    }
}

#[test]
fn a_program_with_address_sanitizer_is_recorded_under_mpirun_and_with_preload() {
    let case = setting();
    cc(&case, "-DMAIN -fsanitize=address -o user $S/user.c");
    case.write(
        "mpirun",
        "#!/bin/sh\nLD_LIBRARY_PATH=$PWD/one:$LD_LIBRARY_PATH exec \"$@\"",
    );
    let variables = "chmod +x mpirun; ASAN_OPTIONS=detect_leaks=0 LD_LIBRARY_PATH=two";
    for more in ["", "CUTAPE_PRELOAD=1"] {
        run_unchanged(
            &case,
            &format!("{variables} {more}"),
            "./mpirun ./user libcuda.so.1",
            FIRST,
        );
        assert_recorded(&case, "one/libcuda.so.1");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_child_runs_in_silence() {
    let case = Case::empty();
    let build = "as --32 -o exit32.o $S/exit32.s && \
        ld -m elf_i386 -pie -z noexecstack -I /lib/ld-linux.so.2 -o exit32 exit32.o";
    succeed(case.tool("sh").args(["-c", build]).env("S", SOURCES));
    if case.shell("./exit32").code != 32 {
        return skip("32-bit programs do not run here");
    }
    let outcome = case.cutape(&["run", "--", "./exit32"]).exits(32);
    assert_has!(only(outcome.stderr.lines()), "nothing was recorded");
}

#[test]
fn a_child_that_keeps_only_the_library_path_is_recorded_with_the_runs_options() {
    let case = setting();
    let script = "\"$CUTAPE\" run --out trace --driver one/libcuda.so.1 --functions cuInit -- \
        sh -c 'exec env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH ./user libcuda.so.1'";
    let outcome = case.shell(script).exits(0);
    assert_eq!(outcome.stdout, FIRST);
    assert_lacks!(outcome.stderr, "CUDA_SUCCESS", "nothing was recorded");
    assert_eq!(only(case.calls())["function"], "cuInit");
}

#[test]
fn a_run_inside_a_run_records_into_its_own_folder() {
    let case = setting();
    let inner = format!("{:?} run --out trace -- ./user libcuda.so.1", *CUTAPE);
    let script = format!("LD_LIBRARY_PATH=one \"$CUTAPE\" run --out outer -- {inner}");
    assert_eq!(case.shell(&script).exits(0).stdout, FIRST);
    assert_recorded(&case, "one/libcuda.so.1");
}

#[test]
fn a_program_started_as_another_user_is_unchanged_and_told_the_cause() {
    let case = setting();
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    if case
        .shell(&format!("chmod -R a+rX . && {as_nobody} true"))
        .code
        != 0
    {
        // Only root can start one, so there is nothing to go wrong.
        return;
    }
    let command = format!("{as_nobody} ./user libcuda.so.1");
    let outcome = run_unchanged(&case, "LD_LIBRARY_PATH=one", &command, FIRST);
    assert_has!(outcome.warnings()[0], "runs as another user");
}

#[test]
fn every_bad_variable_is_refused() {
    for name in [
        "CUTAPE_SYNC",
        "CUTAPE_TEXT",
        "CUTAPE_PRELOAD",
        "ZLUDA_OVERRIDE_COMPUTE_CAPABILITY",
        "ZLUDA_OVERRIDE_COMPUTE_CAPABILITY_MAJOR",
    ] {
        let case = Case::new("calls", "init").env(name, "x");
        assert_has!(case.play(Mode::Run).exits(2).stderr, name, "'x'");
    }
}
