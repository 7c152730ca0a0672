//! `cutape ptx check`, `stats` and `fmt`.

#[path = "../../cuda/image/tests/images/build.rs"]
mod build;

use build::{PTX, Packing, entry, fatbin};
use serde_json::{Value, json};
use std::fs;
use std::process::Command;
use tempfile::TempDir;

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// A module whose fifth line is `line`.
fn kernel(line: &str) -> String {
    format!("{HEADER}.entry k() {{ .reg .b32 %r<4>;\n{line}\n}}\n")
}

/// A folder in which commands run.
struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// Checks the exit code, and returns stdout and stderr.
    fn run(&self, code: i32, arguments: &str) -> (Vec<u8>, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cutape"));
        command
            .args(arguments.split(' '))
            .current_dir(self.0.path())
            .env("XDG_CACHE_HOME", self.0.path());
        let output = command.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            output.status.code(),
            Some(code),
            "{}{stderr}",
            String::from_utf8_lossy(&output.stdout)
        );
        (output.stdout, stderr)
    }

    fn text(&self, code: i32, arguments: &str) -> String {
        String::from_utf8(self.run(code, arguments).0).unwrap()
    }

    fn json(&self, code: i32, arguments: &str) -> Vec<Value> {
        self.text(code, arguments)
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

#[test]
fn an_error_is_shown_with_its_line_and_its_source() {
    let text = kernel(".loc 1 20 3\n\tmov.u32 %r4, 1;") + ".file 1 \"a.cu\"";
    let expected = "\
a.ptx:6:10: error: `%r4` is past the end of `%r<4>`, which declares `%r0` to `%r3`
    6 |     mov.u32 %r4, 1;
      |             ^^^
      = compiled from a.cu:20:3
1 error in 1 of 1 module
";
    assert_eq!(
        Scene::new().with("a.ptx", text).text(1, "ptx check a.ptx"),
        expected
    );
}

#[test]
fn json_has_a_line_for_each_module_of_files_and_fatbins() {
    let (good, bad) = (kernel("ret;"), kernel("rett;"));
    let image = fatbin(&[entry(PTX, 80, Packing::Zstd, bad.as_bytes())]);
    let scene = Scene::new()
        .with("in/a.ptx", good)
        .with("in/b.fatbin", image)
        .with("in/notes.txt", "hello");
    let lines = scene.json(1, "ptx check in --json");
    assert_eq!(lines.len(), 2);
    assert_eq!(
        (&lines[0]["file"], &lines[0]["errors"]),
        (&json!("in/a.ptx"), &json!([]))
    );
    assert_eq!(lines[1]["file"], "in/b.fatbin(module_0001_01.ptx)");
    let message = "unknown instruction `rett`; did you mean `ret`?";
    assert_eq!(
        lines[1]["errors"],
        json!([{"line": 5, "column": 1, "message": message}])
    );
}

#[test]
fn one_mistake_in_many_modules_is_shown_once_and_first() {
    let mut scene = Scene::new().with("in/0.ptx", kernel("rett;"));
    for number in 1..300 {
        scene = scene.with(
            &format!("in/{number}.ptx"),
            kernel(&format!("mov.u32 %r{}, 1;", number + 4)),
        );
    }
    let text = scene.text(1, "ptx check in");
    assert!(
        text.starts_with("299 times in 299 modules\nin/1.ptx:5:9: error: `%r5` is past"),
        "{text}"
    );
    assert_eq!(text.matches("error: ").count(), 2);
    assert!(text.ends_with("300 errors in 300 of 300 modules\n"));
    assert_eq!(
        scene
            .text(1, "ptx check in --all")
            .matches("error: ")
            .count(),
        300
    );
}

#[test]
fn unreadable_input_exits_2_and_the_rest_is_still_checked() {
    let scene = Scene::new().with("a.ptx", kernel("ret;"));
    let (stdout, stderr) = scene.run(2, "ptx check gone.ptx a.ptx");
    assert!(stderr.contains("cannot read gone.ptx"), "{stderr}");
    assert_eq!(
        stdout,
        b"incomplete: an input cannot be read; read 1 module\n"
    );
}

#[test]
fn what_a_newer_file_has_beyond_the_table_does_not_fail_it() {
    let scene = Scene::new().with("a.ptx", kernel("teleport.b32 %r0;").replace("8.0", "42.0"));
    let line = &scene.json(0, "ptx check a.ptx --json")[0];
    assert_eq!(line["errors"], json!([]));
    assert_eq!(
        (&line["remarks"][0]["line"], &line["warnings"][0]["line"]),
        (&json!(1), &json!(5))
    );
}

#[test]
fn escapes_in_names_and_text_stay_text() {
    let scene = Scene::new()
        .with("in/\x1b[2J.ptx", kernel("\x1b[31m;"))
        .with("in/b.ptx", kernel("\x1b[31m;"));
    for command in ["ptx check in", "ptx stats in --by module"] {
        let (stdout, stderr) = scene.run(1, command);
        assert!(
            !stdout.contains(&0x1b) && !stderr.contains('\x1b'),
            "{command}"
        );
    }
}

fn three_kernels() -> Scene {
    let text = format!(
        "{HEADER}.func helper() {{ trap; }}
        .entry a() {{ call helper; ret; }}
        .entry b() {{ call helper; ret; }}
        .entry c() {{ brkpt; brkpt; brkpt; membar.gl; ret; }}"
    );
    Scene::new().with("a.ptx", text)
}

#[test]
fn forms_are_counted_by_module_and_kernel() {
    let line = &three_kernels().json(0, "ptx stats a.ptx --json")[0];
    assert_eq!(
        line["forms"],
        json!({"brkpt": 3, "call": 2, "membar.gl": 1, "ret": 3, "trap": 1})
    );
    assert_eq!(line["kernels"][0]["forms"], json!({"call": 1, "ret": 1}));
    assert_eq!(line["kernels"][0]["forms_of_callees"], json!(["trap"]));
}

#[test]
fn missing_forms_rank_by_the_kernels_that_they_block_through_calls() {
    let scene = three_kernels().with(
        "have",
        "\u{feff}# ours\r\nret\r\n\r\ncall # direct\r\nmembar.*\r\n",
    );
    let lines = scene.json(1, "ptx stats a.ptx --supported have --json");
    let ranked: Vec<_> = lines
        .iter()
        .map(|line| json!([line["form"], line["kernels"], line["uses"]]))
        .collect();
    assert_eq!(ranked, [json!(["trap", 2, 1]), json!(["brkpt", 1, 3])]);
}

#[test]
fn what_stats_prints_is_a_list_of_supported_forms() {
    for layout in ["", " --list", " --by kernel", " --by module"] {
        let scene = three_kernels();
        let list = scene.text(0, &format!("ptx stats a.ptx{layout}"));
        let text = scene
            .with("have", list)
            .text(0, "ptx stats a.ptx --supported have");
        assert_eq!(text, "# 0 missing forms; 0 of 3 kernels blocked\n");
    }
}

#[test]
fn a_list_with_two_forms_on_a_line_is_refused() {
    let (_, stderr) = three_kernels()
        .with("have", "ret\ncall trap\n")
        .run(2, "ptx stats a.ptx --supported have");
    assert!(stderr.contains("have:2: expected one form"), "{stderr}");
}

#[test]
fn fmt_keeps_comments_byte_for_byte_and_refuses_broken_text() {
    let scene = Scene::new()
        .with("a.ptx", b".entry  k( ){ret ;// caf\xe9\r\n}")
        .with("b.ptx", ".entry k() { ret");
    assert_eq!(
        scene.run(0, "ptx fmt a.ptx").0,
        b".entry k()\n{\n    ret;\n    // caf\xe9\n}\n"
    );
    let (stdout, stderr) = scene.run(1, "ptx fmt b.ptx");
    assert!(
        stdout.is_empty() && stderr.starts_with("b.ptx:1:17: error: "),
        "{stderr}"
    );
}

#[test]
fn a_trace_gives_its_modules_and_their_launches() {
    let scene = Scene::new().with("have", "");
    scene.run(0, "demo --out trace");
    assert!(
        scene
            .text(1, "ptx check trace")
            .contains("unknown instruction `mull`")
    );
    let launches = scene
        .text(0, "show trace --only ^cuLaunchKernel$ --json")
        .matches("CUDA_SUCCESS")
        .count();
    let lines = scene.json(1, "ptx stats trace --supported have --json");
    let of = |form: &str| lines.iter().position(|line| line["form"] == form).unwrap();
    assert!(launches > 0);
    assert_eq!(
        (
            &lines[of("ret")]["launches"],
            &lines[of("ret")]["launched_kernels"]
        ),
        (&json!(launches), &json!(1))
    );
    assert_eq!(lines[of("mull.f32")]["launched_kernels"], 0);
    assert!(
        lines[..of("mull.f32")]
            .iter()
            .filter(|line| line["launched_kernels"] == 1)
            .count()
            > 1
    );
}
