//! `--libraries`, on stand-ins for the libraries.

mod collectives;
mod every_function;
mod loading;
mod reading;

use crate::harness::*;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const STAND_INS: [(&str, &str); 6] = [
    ("cublas", "libcublas.so.13"),
    ("cublasLt", "libcublasLt.so.13"),
    ("cudnn", "libcudnn.so.9"),
    ("cufft", "libcufft.so.12"),
    ("cusparse", "libcusparse.so.12"),
    ("nccl", "libnccl.so.2"),
];

/// Compiles a source of `tests/libraries`, or one at an absolute path.
fn compile(source: &Path, output: &Path, flags: &[&str]) {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR"));
    build::succeed(
        (std::process::Command::new("cc").current_dir(sources.join("programs")))
            .args(["-std=gnu11", "-pthread", "-Wno-psabi", "-o"])
            .args([output, &sources.join("libraries").join(source)])
            .arg("-L")
            .arg(&*build::LIB_DIR)
            .args(flags)
            .args(["-Wl,--as-needed", "-lcuda", "-ldl"]),
    );
}

fn stand_in(name: &str, soname: &str, file: &Path) {
    let flags = [format!("-D{name}"), format!("-Wl,-soname,{soname}")];
    compile(
        "stand_in.c".as_ref(),
        file,
        &["-shared", "-fPIC", &flags[0], &flags[1]],
    );
}

/// Links `user.c` as wheels are linked: it finds the stand-ins by a run path, which comes before `LD_LIBRARY_PATH`.
fn user(file: &Path, flags: &[&str]) {
    let folder = file.parent().unwrap().display();
    let mut all = Vec::from_iter(STAND_INS.map(|(_, soname)| format!("{folder}/{soname}")));
    all.push(format!(
        "-Wl,--disable-new-dtags,-rpath,{folder},--allow-shlib-undefined"
    ));
    let all = Vec::from_iter(flags.iter().copied().chain(all.iter().map(String::as_str)));
    compile("user.c".as_ref(), file, &all);
}

/// The folder with the stand-ins and `user`.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = build::folder("libraries");
    (STAND_INS.iter()).for_each(|(name, soname)| stand_in(name, soname, &folder.join(soname)));
    user(&folder.join("user"), &["-Wl,-z,lazy"]);
    folder
});

fn plain(words: &str) -> Case {
    (words.split(' ')).fold(Case::empty().arg(BUILT.join("user")), Case::arg)
}

fn case(words: &str) -> Case {
    plain(words).flags(&["--libraries"])
}

fn of_libraries(case: &Case) -> Vec<Value> {
    let calls = case.calls().into_iter();
    calls.filter(|call| call["library"].is_string()).collect()
}

fn verdict(case: &Case, trace: &str) -> Value {
    only(json_lines(&case.cutape(&["why", trace, "--json"]).stdout))
}
