//! A call that is much like an earlier one takes a short path and a short record, and loses nothing.

use crate::harness::*;

const ROUNDS: usize = 300;

fn rounds(flags: &[&str]) -> Case {
    let case = Case::new("repeats", "rounds").arg(ROUNDS.to_string());
    case.flags(flags).record()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn each_round_keeps_its_own_values() {
    let calls = rounds(&[]).calls();
    let rounds = calls[calls.len() - 9 * ROUNDS..].chunks(9);
    for (round, calls) in (1u32..).zip(rounds) {
        let name = ["_Z5scalePfi", "axpy"][round as usize % 2];
        assert_eq!(calls[0]["args"]["name"], name);
        for launch in &calls[1..5] {
            let kernel = &launch["kernel"];
            assert_eq!(kernel["grid"], json!([round, 1, 1]));
            assert_eq!(kernel["params"][0]["bytes"], hex(&round.to_le_bytes()));
            assert_eq!(kernel["params"][2]["pointers"][0]["offset"], 4 * round);
        }
        let wide = hex(&f64::from(round).to_le_bytes());
        assert_eq!(calls[5]["kernel"]["params"][1]["bytes"], wide);
        let succeeded = calls.iter().map(|call| call["status"] == "CUDA_SUCCESS");
        assert!(succeeded.eq((0..9).map(|index| index < 6)), "{calls:?}");
    }
}

#[test]
fn launches_with_the_same_arguments_keep_their_own_parameters_and_modules() {
    let kernels = Case::new("repeats", "same_arguments").record().kernels();
    assert_eq!(kernels.len(), 400);
    for (round, pair) in (0u8..200).zip(kernels.chunks(2)) {
        let padded = |size: usize| hex(&u64::from(round).to_le_bytes()[..size]);
        assert_eq!(
            column(list(&pair[0]["params"]), "bytes"),
            [1, 8, 2].map(padded)
        );
        let mut fields = [0; 24];
        fields[usize::from(round) % 24] = round;
        assert_eq!(pair[1]["params"][0]["bytes"], hex(&fields));
        assert_eq!(column(pair, "module"), [1 + round / 50; 2]);
    }
}

#[test]
fn launches_from_few_or_very_many_places_hold_what_the_program_passed() {
    for places in ["2", "37", "2000"] {
        let case = Case::new("repeats", "seeded_steps").arg(places).record();
        let calls = case.calls();
        let launches = calls.iter().filter(|call| call["kernel"].is_object());
        let mut passed = case.outcome.stdout.lines();
        for launch in launches {
            let kernel = &launch["kernel"];
            let attributes = launch["args"]["config"]["attrs"].as_array();
            let priorities: String = (attributes.into_iter().flatten())
                .map(|attribute| format!("{} ", attribute["value"]["priority"]))
                .collect();
            let bytes = kernel["params"][0]["bytes"].as_str().unwrap();
            let recorded = format!("{} {priorities}{bytes}", kernel["grid"]);
            assert_eq!(Some(&*recorded), passed.next());
        }
        assert_eq!(passed.next(), None);
    }
}

#[test]
fn parameters_of_any_size_and_address_are_recorded_by_each_route() {
    let case = Case::new("repeats", "seeded_signatures").record();
    let recorded = case.kernels().into_iter().map(|kernel| {
        let params = column(list(&kernel["params"]), "bytes");
        let params: Vec<_> = params.iter().filter_map(Value::as_str).collect();
        params.join(" ")
    });
    let passed: Vec<_> = case.outcome.stdout.lines().collect();
    assert_eq!((passed.len(), recorded.len()), (3600, 3600));
    for (index, (recorded, passed)) in recorded.zip(passed).enumerate() {
        assert_eq!(recorded, passed, "launch {index}");
    }
}

#[test]
fn a_function_stands_for_the_kernel_that_it_was_last_given_for() {
    const ORDER: &str = "aaaabbbbabababbbaaa";
    let case = || Case::new("repeats", "functions_of_kernels").arg(ORDER);
    for case in [case(), case().driver("recycling")].map(Case::record) {
        let names = ORDER.chars().map(String::from).collect::<Vec<_>>();
        assert_eq!(column(&case.kernels(), "name"), names);
        let asked = column(&case.calls_of("cuKernelGetFunction"), "args");
        let given: Vec<_> = case.outcome.stdout.lines().collect();
        assert_eq!(column(&asked, "pFunc"), given);
    }
}

/// Host addresses differ from run to run.
fn without_addresses(text: &str) -> String {
    let mut parts = text.split("0x");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |all, part| {
        all + part.trim_start_matches(|digit: char| digit.is_ascii_hexdigit())
    })
}

#[test]
fn the_short_paths_record_what_the_tables_do() {
    // With a live log, every call goes by the tables.
    let [quick, by_tables] = [rounds(&[]), rounds(&["--text"])].map(|case| case.calls());
    assert_eq!(quick.len(), by_tables.len());
    for (quick, by_tables) in quick.iter().zip(&by_tables) {
        let [one, other] = [quick, by_tables].map(|call| {
            let args = without_addresses(&call["args"].to_string());
            json!([
                call["function"],
                args,
                call["status"],
                call["kernel"]["name"]
            ])
        });
        assert_eq!(one, other);
    }
}

#[test]
fn long_parameters_that_hardly_change_take_little_room() {
    let case = Case::new("repeats", "long_parameters").record();
    let file = case.path("trace/repeats/calls.bin").metadata().unwrap();
    assert!(file.len() < 10 * 32764, "{} bytes", file.len());
    let kernels = case.kernels();
    assert_eq!(kernels.len(), 200);
    for (round, kernel) in (1..).zip(kernels) {
        let expected = format!("{}{round:02x}", "00".repeat(round));
        let bytes = kernel["params"][0]["bytes"].as_str().unwrap();
        assert_eq!(bytes.len(), 2 * 32764);
        assert_eq!(bytes.trim_end_matches("00"), expected);
    }
}

#[test]
fn a_name_is_read_again_though_its_address_is_the_same() {
    let names = ["1", "2", "22", ""].map(|end| format!("a_long_kernel_name_{end}"));
    let case = names.iter().fold(
        Case::new("repeats", "changing_name").driver("renaming"),
        Case::arg,
    );
    let calls = case.record().calls_of("cuFuncGetName");
    let found = column(&column(&calls, "args"), "name");
    assert_eq!(found.len(), 3 * names.len());
    for (found, expected) in found.chunks(3).zip(names) {
        assert!(found.iter().all(|name| *name == expected), "{found:?}");
    }
}

#[test]
fn each_error_text_is_the_one_that_the_program_got() {
    let case = Case::new("repeats", "error_texts").record();
    let texts = column(&column(&case.calls(), "args"), "pStr");
    assert_eq!(texts.len(), 12);
    assert_eq!(texts, case.outcome.stdout.lines().collect::<Vec<_>>());
}
