//! Drives every declared function through stub, file and formatter.
//!
//! Two C files are generated: a driver that keeps what it is given, and a program that calls each
//! function once to succeed and once to fail, and compares.

use crate::harness::build::{LIB_DIR, succeed};
use crate::harness::{Case, Mode, Value, json, json_lines};
use cuda_api::schema::{Count, Field, Shape};
use cuda_api::{FUNCTIONS, Function};
use std::fmt::Write;

/// What the driver writes through each simple output.
const OUTPUT: u64 = 42;
/// No status of the header.
const FAILURE: u32 = 4321;

const SHARED: &str = "#include <stdint.h>\n#include <string.h>\n\
    struct echo { int function, calls; unsigned status; uint64_t seen[32]; };\n\
    static inline uint64_t bits(const void *value, int size) {\n\
        uint64_t word = 0; memcpy(&word, (const char *)value + (size > 8 ? size - 8 : 0), size > 8 ? 8 : size); return word; }\n";

fn declared() -> impl Iterator<Item = &'static Function> {
    FUNCTIONS
        .iter()
        .filter(|function| function.name.starts_with("cu"))
}

/// Differs by position, and fills the parameter's width unless it may be the length of an array.
fn number(function: &Function, index: usize) -> u64 {
    let has_array = |field: &Field| matches!(field.shape, Shape::Pointer(to) if !matches!(to.count, Count::One));
    match function.parameters[index].shape {
        Shape::Unsigned(_) | Shape::Signed(_) if function.parameters.iter().any(has_array) => {
            index as u64 + 3
        }
        ref shape => (0xf1e2_d3c4_b5a6_9700 + index as u64) & u64::MAX >> (64 - 8 * shape.size()),
    }
}

fn simple_output(field: &Field) -> Option<&'static Shape> {
    let Shape::Pointer(to) = field.shape else {
        return None;
    };
    let is_number = matches!(
        to.item,
        Shape::Unsigned(_) | Shape::Signed(_) | Shape::Device(_) | Shape::Handle(_)
    );
    (!to.before && matches!(to.count, Count::One) && is_number).then_some(&to.item)
}

/// A parameter's C type, and the program's argument for it.
fn c_argument(function: &Function, index: usize) -> (String, String) {
    match function.parameters[index].shape {
        Shape::Float(_) => ("float".into(), format!("{index}.5f")),
        Shape::Pointer(to) if to.by_value => {
            let size = to.item.size();
            (
                format!("struct by{size}"),
                format!("(struct by{size}){{{{[{}] = 77}}}}", size - 1),
            )
        }
        Shape::Pointer(to) if matches!(to.item, Shape::Text) && to.before => {
            ("void *".into(), "\"some text\"".into())
        }
        Shape::Pointer(_) => ("void *".into(), format!("room[{index}]")),
        ref shape => (
            format!("uint{}_t", 8 * shape.size()),
            format!("{}u", number(function, index)),
        ),
    }
}

/// The driver's source and the program's.
fn sources() -> Result<(String, String), std::fmt::Error> {
    let mut shared = SHARED.to_owned();
    for size in (8..=128).step_by(8) {
        writeln!(shared, "struct by{size} {{ char bytes[{size}]; }};")?;
    }
    let mut driver = format!("{shared}struct echo echo;\n");
    let mut program = format!(
        "{shared}#include <dlfcn.h>\n#include <stdio.h>\n#include <stdlib.h>\n\
         static char room[32][8192];\nstatic struct echo *echo;\nstatic int faults;\n\
         #define CHECK(fact) if (!(fact)) faults += printf(\"%s: %s\\n\", __func__, #fact)\n"
    );
    let mut calls = String::new();
    for function @ Function { id, name, .. } in declared() {
        let arguments: Vec<_> = (0..function.parameters.len())
            .map(|index| c_argument(function, index))
            .collect();
        let list = |item: &dyn Fn(usize) -> String| {
            (0..arguments.len())
                .map(item)
                .collect::<Vec<_>>()
                .join(", ")
        };
        let signature = format!(
            "unsigned {name}({})",
            list(&|index| format!("{} a{index}", arguments[index].0))
        );
        // Any other call is one of the recorder's own.
        write!(
            driver,
            "{signature} {{ if (echo.function != {id}) return 1; echo.calls++;"
        )?;
        write!(
            program,
            "{signature};\nstatic void call_{name}(unsigned status) {{ memset(room, 0, sizeof room);"
        )?;
        for (index, (kind, value)) in arguments.iter().enumerate() {
            write!(
                driver,
                " echo.seen[{index}] = bits(&a{index}, sizeof a{index});"
            )?;
            write!(program, " {kind} a{index} = {value};")?;
        }
        write!(program, " *echo = (struct echo){{{id}, 0, status}};")?;
        write!(
            program,
            " CHECK({name}({}) == status); CHECK(echo->calls == 1);",
            list(&|index| format!("a{index}"))
        )?;
        for (index, field) in function.parameters.iter().enumerate() {
            write!(
                program,
                " CHECK(echo->seen[{index}] == bits(&a{index}, sizeof a{index}));"
            )?;
            if let Some(item) = simple_output(field) {
                write!(
                    driver,
                    " *(uint{}_t *)a{index} = {OUTPUT};",
                    8 * item.size()
                )?;
                write!(program, " CHECK(bits(a{index}, 8) == {OUTPUT});")?;
            }
        }
        writeln!(driver, " return echo.status; }}")?;
        writeln!(program, " }}")?;
        writeln!(calls, "call_{name}(0); call_{name}({FAILURE});")?;
    }
    let echo = "echo = dlsym(dlopen(getenv(\"ZLUDA_CUDA_LIB\"), RTLD_NOW), \"echo\");";
    writeln!(
        program,
        "int main(void) {{ {echo}\n{calls} return faults != 0; }}"
    )?;
    Ok((driver, program))
}

/// What `show --json` must say of an argument, where that is one value.
fn expected(function: &Function, index: usize, succeeded: bool) -> Option<Value> {
    let shown = |shape: &Shape, number: u64| match shape {
        Shape::Unsigned(_) | Shape::Named(..) => Some(json!(number)),
        Shape::Signed(_) => Some(json!(number as i32)),
        Shape::Flags(..) => None,
        _ => Some(json!(format!("{number:#x}"))),
    };
    let field = &function.parameters[index];
    match (&field.shape, simple_output(field)) {
        (_, Some(item)) if succeeded || function.failure_outputs >> index & 1 == 1 => {
            shown(item, OUTPUT)
        }
        (_, Some(_)) => Some(Value::Null),
        (Shape::Float(_), _) => Some(json!(index as f64 + 0.5)),
        (Shape::Pointer(to), _) => {
            (matches!(to.item, Shape::Text) && to.before).then(|| json!("some text"))
        }
        (shape, _) => shown(shape, number(function, index)),
    }
}

#[test]
fn arguments_and_status_arrive_intact_and_are_shown() {
    let (driver, program) = sources().unwrap();
    let case = Case::empty()
        .arg("./program")
        .env("ZLUDA_CUDA_LIB", "./driver.so");
    case.write("driver.c", driver);
    case.write("program.c", program);
    succeed(
        case.tool("cc")
            .args(["-shared", "-fPIC", "-o", "driver.so", "driver.c"]),
    );
    succeed(
        case.tool("cc")
            .args(["-o", "program", "program.c", "-lcuda", "-ldl", "-L"])
            .arg(&*LIB_DIR),
    );
    assert!(declared().count() >= 723, "the header declares that many");

    for (mode, folder) in [
        (Mode::DropIn, "trace/program"),
        (Mode::DropInBinary, "trace/program_1"),
    ] {
        assert_eq!(case.play(mode).exits(0).stderr, "");
        let calls = json_lines(&case.cutape(&["show", "--json", folder]).exits(0).stdout);
        assert_eq!(calls.len(), 2 * declared().count());
        for (function, pair) in declared().zip(calls.chunks(2)) {
            for (call, status) in pair
                .iter()
                .zip(["CUDA_SUCCESS".to_owned(), FAILURE.to_string()])
            {
                assert_eq!(
                    (&call["function"], &call["status"]),
                    (&json!(function.name), &json!(status))
                );
                let arguments = call["args"].as_object().unwrap();
                assert_eq!(arguments.len(), function.parameters.len(), "{call}");
                for (index, field) in function.parameters.iter().enumerate() {
                    let expected = expected(function, index, status == "CUDA_SUCCESS");
                    assert!(
                        expected.iter().all(|value| *value == arguments[field.name]),
                        "{}: {expected:?} in {call}",
                        field.name
                    );
                }
            }
        }
    }
    let log = case.read("trace/program/log.txt");
    let logged = log
        .lines()
        .filter(|line| !line.starts_with("    "))
        .map(|line| line.split('(').next().unwrap());
    assert!(logged.eq(declared().flat_map(|function| [function.name; 2])));
}
