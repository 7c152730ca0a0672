//! Every way to a library is recorded, and the program gets what it would get untraced.

use super::{BUILT, case, of_libraries, plain, stand_in, user};
use crate::harness::*;

const DIRECT: [&str; 2] = ["cublasCreate_v2", "cublasSgemm_v2"];

test_each!(a_linked_program_is_recorded:
    lazily("-Wl,-z,lazy"), bound_at_once("-Wl,-z,now"), without_a_plt("-fno-plt"), at_a_fixed_address("-no-pie"));

fn a_linked_program_is_recorded(name: &str, flag: &str) {
    user(&BUILT.join(name), &[flag]);
    let case = Case::empty().arg(BUILT.join(name)).arg("product").arg("64");
    let case = case.flags(&["--libraries"]).record_unchanged(Mode::Run);
    assert_eq!(case.outcome.stdout, "0 28.5\n");
    assert_eq!(column(&of_libraries(&case), "function"), DIRECT);
    assert_eq!(case.call("cublasOfALaterRelease")["status"], "unknown");
}

#[test]
fn without_the_flag_no_library_is_touched() {
    let case = plain("product 64").record_unchanged(Mode::Run);
    assert_lacks!(case.show(), "cublas");
}

#[test]
fn a_list_chooses_libraries() {
    let case = plain("mixed 4096")
        .flags(&["--libraries=cufft, CUDNN"])
        .record();
    let mut libraries = column(&of_libraries(&case), "library");
    libraries.dedup();
    assert_eq!(libraries, ["cudnn", "cufft"]);
    let refused = case
        .cutape(&["run", "--libraries=cublas,curand", "true"])
        .exits(2);
    assert_has!(refused.stderr, "\"curand\" is none of");
}

#[test]
fn calls_into_the_same_library_are_recorded_on_request() {
    let case = case("product 64").flags(&["--library-internals"]).record();
    let inner = case.call("cublasGemmEx");
    assert_eq!(inner["parent"], case.call("cublasSgemm_v2")["id"]);
    assert_eq!(case.call("cuLaunchKernel")["parent"], inner["id"]);
}

test_each!(a_library_that_is_opened_by_its_path_is_recorded:
    version_12("libcublas.so.12", true), a_wheels_own_copy("libcublas-5f3a.so.13.1", true), version_14("libcublas.so.14", false));

fn a_library_that_is_opened_by_its_path_is_recorded(_: &str, soname: &str, is_declared: bool) {
    let case = case("opens ./other.so");
    stand_in("cublas", soname, &case.path("other.so"));
    let calls = case.record_unchanged(Mode::Run).calls_of("cublasCreate_v2");
    let status = if is_declared {
        "CUBLAS_STATUS_SUCCESS"
    } else {
        "unknown"
    };
    assert_eq!(column(&calls, "status"), [status; 3]);
}

#[test]
fn a_plug_in_is_not_the_library() {
    let case = case("opens ./other.so");
    stand_in("cublas", "libcublas-net.so.0", &case.path("other.so"));
    assert!(case.record().calls_of("cublasCreate_v2").is_empty());
}

#[test]
fn drop_in_mode_logs_them_and_honours_zludas_variables() {
    let case = plain("product 64")
        .env("LD_AUDIT", build::LIB_DIR.join("libcutape_audit.so"))
        .env("CUTAPE_LIBRARIES", "all")
        .env("ZLUDA_BLAS_LIB", "./port.so");
    let source =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/libraries/stand_in.c"));
    case.write(
        "port.c",
        source
            .unwrap()
            .replace("return a + b", "return 100 + a + b"),
    );
    let include = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/libraries");
    super::compile(
        &case.path("port.c"),
        &case.path("port.so"),
        &["-shared", "-fPIC", "-Dcublas", include],
    );
    let case = case.record_in(Mode::DropIn);
    assert_eq!(case.outcome.stdout, "0 128.5\n");
    assert_eq!(column(&of_libraries(&case), "function"), DIRECT);
    let log = case.read("trace/user/log.txt");
    assert_has!(
        log,
        "m: 64, n: 32, k: 16, alpha: 2.0, ",
        "ldc: 64) -> CUBLAS_STATUS_SUCCESS\n"
    );
    let logged = case.json(&["show", "trace/user/log.txt"]);
    let logged = only(logged.iter().filter(|call| call["function"] == DIRECT[1]));
    assert_eq!(logged["args"], case.call(DIRECT[1])["args"]);
}

#[test]
fn scalars_are_read_only_on_the_host() {
    let case = case("pointer_modes").record();
    for function in ["cublasSgemm_v2", "cublasGemmEx"] {
        let alphas = column(&column(&case.calls_of(function), "args"), "alpha");
        assert_eq!([&alphas[0], &alphas[2]], [2.0; 2]);
        assert!(address(&alphas[1]) > 0);
    }
    let case = super::case("mixed 4096").record();
    let alphas = column(&column(&case.calls_of("cublasLtMatmul"), "args"), "alpha");
    assert!(alphas[1] == 2.0 && address(&alphas[2]) > 0);
}
