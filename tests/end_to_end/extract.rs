//! `cutape extract` and `cutape ptx check`, which need no driver.

use crate::harness::images::{self, fatbin, lz4, plain, ptx};
use crate::harness::*;

/// Builds `host.o`, which holds `image` where nvcc would put it, and then runs `link`.
fn host_binary(image: &[u8], link: &str) -> Case {
    let case = Case::empty();
    case.write("image", image);
    case.write(
        "host.c",
        r#"
        __asm__(".pushsection .nv_fatbin, \"a\"\n.balign 8\n.incbin \"image\"\n.popsection");
        int main(void) { return 0; }
    "#,
    );
    case.shell(&format!("cc -fPIC -c host.c && {link}"))
        .exits(0);
    case
}

fn gives_its_members(_: &str, link: &str) {
    let texts = ["a", "b", "c"].map(ptx);
    let image = [
        fatbin(&[plain(&texts[0]), lz4(&texts[1])]),
        fatbin(&[plain(&texts[2])]),
    ]
    .concat();
    let members: Vec<_> = host_binary(&image, link)
        .extract("input")
        .into_iter()
        .map(|file| file.1)
        .collect();
    assert_eq!(members, texts.map(String::into_bytes));
}

test_each!(gives_its_members:
    a_fatbin("cp image input"), an_executable("cc host.o -o input"),
    a_shared_object("cc -shared host.o -o input"), an_archive("ar rc input host.o"),
);

#[test]
fn members_equal_cuobjdumps() {
    let case = Case::empty();
    for image in test_support::images() {
        let (path, hashes) = (&image.path, image.hashes());
        case.extract(path.to_str().unwrap());
        assert_eq!(
            images::member_hashes(&case.path("out"), ""),
            hashes,
            "{path:?}"
        );
    }
}

#[test]
fn a_file_in_the_way_is_not_overwritten() {
    let case = Case::empty();
    case.write("input", fatbin(&[plain(&ptx("a"))]));
    case.extract("input");
    let written = only(files_under(&case.path("out")));
    std::fs::write(&written, "edited by hand").unwrap();
    assert_ne!(case.cutape(&["extract", "input", "--out", "out"]).code, 0);
    assert_eq!(std::fs::read_to_string(written).unwrap(), "edited by hand");
}

#[test]
fn unreadable_input_is_named_and_exits_2() {
    let case = Case::empty();
    case.write("noise.bin", [0xfe, 0x00, 0x81, 0x07].repeat(50));
    for input in ["absent.so", "noise.bin"] {
        assert_has!(
            case.cutape(&["extract", input, "--out", "out"])
                .exits(2)
                .stderr,
            input
        );
    }
    assert_has!(
        case.cutape(&["ptx", "check", "absent.ptx"]).exits(2).stderr,
        "absent.ptx"
    );
}

#[test]
fn one_mistake_gives_one_error_with_its_place_and_an_excerpt() {
    let case = Case::empty();
    case.write("good.ptx", images::KERNELS);
    case.write("bad.ptx", images::bad_ptx());
    case.cutape(&["ptx", "check", "good.ptx"]).exits(0);
    assert_has!(
        case.cutape(&["ptx", "check", "bad.ptx"]).exits(1).all(),
        "bad.ptx:6:5",
        "mull.f32 %f, %f, %f;"
    );

    let files = json_lines(
        &case
            .cutape(&["ptx", "check", "good.ptx", "bad.ptx", "--json"])
            .exits(1)
            .stdout,
    );
    assert_eq!(column(&files, "file"), ["good.ptx", "bad.ptx"]);
    assert_eq!(files[0]["errors"], json!([]));
    let error = only(list(&files[1]["errors"]));
    assert_eq!([&error["line"], &error["column"]], [6, 5]);
    assert_has!(error["message"], "mull");
}

#[test]
fn ptx_is_checked_in_folders_binaries_and_traces() {
    let errors = |case: &Case, input| -> Vec<usize> {
        let files = json_lines(
            &case
                .cutape(&["ptx", "check", input, "--json"])
                .exits(1)
                .stdout,
        );
        files
            .iter()
            .map(|file| list(&file["errors"]).len())
            .collect()
    };
    let case = host_binary(
        &fatbin(&[plain(&ptx("a")), lz4(&images::bad_ptx())]),
        "cc host.o -o input",
    );
    assert_eq!(errors(&case, "input"), [0, 1]);
    std::fs::create_dir_all(case.path("folder/inner")).unwrap();
    case.write("folder/inner/bad.ptx", images::bad_ptx());
    assert_eq!(errors(&case, "folder"), [1]);
    for mode in [Mode::Run, Mode::DropIn] {
        assert_eq!(
            errors(&Case::new("calls", "axpy").record_in(mode), "trace"),
            [0, 1],
            "{mode:?}"
        );
    }
}
