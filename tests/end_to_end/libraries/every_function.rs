//! Calls every declared function of each library, through a stand-in that checks its arguments.

use super::{compile, of_libraries};
use crate::harness::*;
use cuda_api::library::{FAMILIES, Function, Returns};
use cuda_api::schema::{Count, Field, Shape};

/// An argument in C: its type and its value, and what `show --json` must give for it.
fn argument(index: usize, parameter: &Field) -> (String, String, Option<Value>) {
    let number = 1 + index as u64 % 7 + index as u64 / 7 * 8;
    let simple = |kind: &str, value: String, shown| (kind.to_owned(), value, shown);
    let address = 0x7000_0000_0000 + 256 * index as u64;
    match &parameter.shape {
        Shape::Float(size) => {
            let kind = if *size == 4 { "float" } else { "double" };
            simple(kind, format!("{index}.5"), Some(json!(index as f64 + 0.5)))
        }
        Shape::Signed(8) => simple("long", format!("{number}"), Some(json!(number))),
        Shape::Signed(_) => simple("int", format!("{number}"), Some(json!(number))),
        Shape::Unsigned(8) => simple("long", format!("{number}"), Some(json!(number))),
        Shape::Unsigned(_) => simple("unsigned", format!("{number}"), Some(json!(number))),
        Shape::Named(_, names) => {
            let (value, name) = names.0[index % names.0.len()];
            simple("int", format!("(int){value}"), Some(json!(name)))
        }
        Shape::Nothing => simple("Id", "(Id){{1, 2, [127] = 3}}".to_owned(), None),
        Shape::Pointer(pointer) if pointer.by_value => match &pointer.item {
            Shape::Struct(layout) if matches!(layout.fields[0].shape, Shape::Float(_)) => {
                let kind = format!("Complex{}", layout.size);
                simple(
                    &kind,
                    format!("({kind}){{1.5, 2.5}}"),
                    Some(json!({"x": 1.5, "y": 2.5})),
                )
            }
            item => {
                let kind = format!("Words{}", item.size());
                simple(&kind, format!("({kind}){{{{{number}}}}}"), None)
            }
        },
        Shape::Pointer(pointer) => {
            let is_number = matches!(pointer.item, Shape::Signed(_) | Shape::Unsigned(_));
            let is_output = !pointer.before && matches!(pointer.count, Count::One);
            simple(
                "void *",
                "zeros".to_owned(),
                (is_number && is_output).then(|| json!(0)),
            )
        }
        Shape::Choice(_) => simple("void *", "zeros".to_owned(), None),
        // A communicator's id is read, though the trace does not show it.
        _ if parameter.name == "commIds" => simple("void *", "zeros".to_owned(), None),
        _ => simple(
            "long",
            format!("{address}"),
            Some(json!(format!("{address:#x}"))),
        ),
    }
}

const TYPES: &str = "
#include <string.h>
typedef struct { char bytes[128]; } Id;
typedef struct { float x, y; } Complex8;
typedef struct { double x, y; } Complex16;
typedef struct { int words[1]; } Words4;
extern char zeros[];
";

/// The function's definition, which counts the arguments that are wrong, and a statement that calls it.
fn in_c(function: &Function) -> (String, String) {
    let (name, parameters) = (function.signature.name, function.signature.parameters);
    let arguments = Vec::from_iter(
        parameters
            .iter()
            .enumerate()
            .map(|(index, one)| argument(index, one)),
    );
    let each = |text: fn(usize, &str, &str) -> String, between: &str| {
        let all = arguments
            .iter()
            .enumerate()
            .map(|(index, (kind, value, _))| text(index, kind, value));
        Vec::from_iter(all).join(between)
    };
    let head = format!(
        "long {name}({})",
        each(|index, kind, _| format!("{kind} a{index}"), ", ")
    );
    let checks = each(
        |index, kind, value| {
            format!("{{ {kind} e = {value}; wrong += !!memcmp(&e, &a{index}, sizeof e); }}")
        },
        "",
    );
    let success = if function.returns == Returns::Status {
        "0"
    } else {
        "0x12345678abcd"
    };
    (
        format!("{head} {{ long wrong = 0; {checks} return {success} + wrong; }}\n"),
        format!(
            "{{ {head}; if ({name}({}) != {success}) puts(\"{name}\"); }}\n",
            each(|_, _, value| value.to_owned(), ", ")
        ),
    )
}

test_each!(every_function_gets_its_arguments_and_is_recorded:
    cublas(0), cublas_lt(1), cudnn_8(2), cudnn_9(3), cufft(4), cusparse(5), nvml(6), nccl(7));

fn every_function_gets_its_arguments_and_is_recorded(_: &str, index: usize) {
    let (family, functions) = (&FAMILIES[index], cuda_libraries::FUNCTIONS[index]);
    let (definitions, statements): (String, String) = functions.iter().map(in_c).unzip();
    let case = Case::empty().arg("./caller").flags(&["--libraries"]);
    case.write("library.c", format!("{TYPES}{definitions}"));
    case.write(
        "caller.c",
        format!(
            "{TYPES}char zeros[1 << 16];\nint puts(const char *);\nint main() {{\n{statements}}}"
        ),
    );
    let soname = format!("{}.so.{}", family.file, family.majors[0]);
    let library = case.path(&soname);
    compile(
        &case.path("library.c"),
        &library,
        &["-shared", "-fPIC", &format!("-Wl,-soname,{soname}")],
    );
    let flags = [library.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"];
    compile(&case.path("caller.c"), &case.path("caller"), &flags);

    let case = case.record();
    assert_eq!(case.outcome.stdout, "");
    let calls = of_libraries(&case);
    assert_eq!(calls.len(), functions.len());
    for (function, call) in functions.iter().zip(calls) {
        assert_eq!(
            (&call["function"], &call["library"]),
            (&json!(function.signature.name), &json!(family.name))
        );
        for (index, parameter) in function.signature.parameters.iter().enumerate() {
            if let (.., Some(shown)) = argument(index, parameter) {
                assert_eq!(
                    call["args"][parameter.name], shown,
                    "{} of {call}",
                    parameter.name
                );
            }
        }
    }
    for command in ["summary", "show", "check"] {
        assert!(case.cutape(&[command, "trace"]).code <= 1);
    }
}
