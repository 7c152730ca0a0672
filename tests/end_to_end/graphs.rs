//! Kernels inside graphs have marks, numbers, snapshots and capsules, and the program sees none of it.

use crate::harness::*;

const ALL: &[&str] = &["--marks", "all"];

fn graphs(words: &str, flags: &[&str]) -> Case {
    let mut words = words.split(' ');
    let case = Case::new("graphs", words.next().unwrap()).flags(flags);
    words.fold(case, Case::arg)
}

fn verdict(case: &Case) -> Value {
    only(json_lines(&case.cutape(&["why", "trace", "--json"]).stdout))
}

fn suspects(case: &Case) -> Vec<Value> {
    let verdict = verdict(case);
    assert_eq!(verdict["kind"], "gpu-fault", "{verdict}");
    list(&verdict["suspects"]).to_vec()
}

fn launches(suspects: &[Value]) -> u64 {
    let counts = column(suspects, "launches");
    counts.iter().filter_map(Value::as_u64).sum()
}

fn remarks(case: &Case) -> String {
    Value::from(column(&case.calls_of("cuGraphLaunch"), "remarks")).to_string()
}

#[test]
fn node_lists_clones_updates_and_results_are_as_untraced() {
    let snapshot = ["--snapshot", "own@3-9"];
    for flags in [&[][..], ALL, &["--sync"], &snapshot, &["--capture", "."]] {
        let case = graphs("changes", flags).record_unchanged(Mode::Run);
        assert_has!(case.outcome.stdout, "status 0,", "status 910, result 2");
        assert_eq!(verdict(&case)["kind"], "ok", "{flags:?}");
        assert_lacks!(remarks(&case), "followed");
    }
}

#[test]
fn a_fault_is_alone_or_among_eight_however_the_graph_came_about() {
    for way in ["captured", "nested", "updated"] {
        for place in [1, 2, 8, 9, 15, 21, 33, 40] {
            let cases = [("own", &[][..], 1), ("cublas", &[], 8), ("cublas", ALL, 1)];
            for (owner, flags, most) in cases {
                let words = format!("planted {way} {place} {owner}_illegal");
                let suspects = suspects(&graphs(&words, flags).record());
                let is_guilty = |one: &&Value| one["kernel"] == format!("{owner}_illegal");
                let guilty = only(suspects.iter().filter(is_guilty));
                assert_eq!([&guilty["node"], &guilty["launch"]], [place, 1], "{words}");
                assert!(launches(&suspects) <= most, "{words}: {suspects:?}");
            }
        }
    }
}

#[test]
fn without_marks_every_kernel_of_the_graph_is_a_suspect() {
    let case = graphs("planted captured 20 own_illegal", &["--marks", "off"]).record();
    assert_eq!(launches(&suspects(&case)), 40);
}

#[test]
fn the_guilty_kernel_of_a_tangled_graph_is_always_a_suspect() {
    let mut listed = 0;
    for seed in 1..=24 {
        let flags = [&[][..], ALL, &["--snapshot", "own"]][seed % 3];
        let case = graphs(&format!("tangled {seed}"), flags).record();
        let place: u64 = case.outcome.stdout.lines().next().unwrap().parse().unwrap();
        let suspects = suspects(&case);
        let is_guilty = |one: &&Value| one["kernel"].as_str().unwrap().ends_with("illegal");
        assert_eq!(only(suspects.iter().filter(is_guilty))["node"], place);
        listed += launches(&suspects);
    }
    // Each graph has some 100 kernels, on several paths.
    assert!(listed < 24 * 40, "{listed}");
}

#[test]
fn a_fault_names_the_call_that_put_the_kernel_in_its_graph() {
    let case = graphs("planted captured 12 own_illegal", &[]).record();
    let id = &case.calls_of("cuLaunchKernel")[11]["id"];
    assert_eq!(&only(suspects(&case))["added_by"], id);
    let call = id.as_str().unwrap();
    assert_has!(
        case.cutape(&["why", "trace"]).stdout,
        &format!("its launch 1: kernel 12 of a graph, put there by call {call}")
    );
}

#[test]
fn sync_pins_a_fault_on_its_node() {
    let case = graphs("counting stray", &["--sync", "--marks", "off"]).record_unchanged(Mode::Run);
    let guilty = only(suspects(&case));
    let numbers = ["launch", "node", "launches"].map(|key| &guilty[key]);
    assert_eq!(numbers, [10, 1, 1]);
    let setters = case.calls_of("cuGraphExecKernelNodeSetParams_v2");
    assert_eq!(guilty["added_by"], setters[1]["id"]);
    let said = "--sync: waiting for kernel 1 of this graph gave CUDA_ERROR_ILLEGAL_ADDRESS";
    assert_has!(remarks(&case), said);
    assert_eq!(remarks(&case).matches("--sync").count(), 1);
}

/// What the word holds after this launch of the scenario `counting`.
fn folded(launch: u64) -> u64 {
    (1..=launch).fold(0, |word, number| 3 * word + number)
}

#[test]
fn snapshots_count_the_kernels_of_graphs_with_the_others() {
    for (choice, launches) in [("own@1-10", 1..=10), ("own@6", 6..=6), ("own@9", 9..=9)] {
        let case = graphs("counting", &["--snapshot", choice]).record_unchanged(Mode::Run);
        let word = |buffer: &Value| {
            let number = buffer["number"].to_string();
            let read = ["buffer", "trace", &number, "--type", "u32", "--count", "1"];
            [&buffer["launch"], &only(case.json(&read))["max"]]
                .map(|one| one.as_f64().unwrap() as u64)
        };
        let found: Vec<_> = case.json(&["buffer", "trace"]).iter().map(word).collect();
        let expected = launches.flat_map(|one| [[one, folded(one - 1)], [one, folded(one)]]);
        assert_eq!(found, Vec::from_iter(expected), "{choice}");
    }
}

#[test]
fn diff_compares_the_snapshots_of_a_graphs_kernels() {
    let [a, same, other] = ["1", "1", "2"].map(|first| {
        let case = graphs("counting", &["--snapshot", "own@6"]);
        case.env("FIRST_WORD", first).record()
    });
    let diff = |b: &Case| a.cutape(&["diff", "trace", b.path("trace").to_str().unwrap()]);
    assert_lacks!(diff(&same).exits(0).all(), "not compared");
    assert_has!(
        diff(&other).exits(1).stdout,
        "after launch 6 of own_fold_in"
    );
}

#[test]
fn a_capsule_from_a_graph_replays() {
    let case = graphs("counting", &["--capture", "own@9"]).record_unchanged(Mode::Run);
    assert_has!(
        remarks(&case),
        "kernel 2 of the graph is launch 9 of own_fold_in"
    );
    let capsule = only(files_under(&case.path("trace/graphs/capsules")));
    let (capsule, driver) = (capsule.to_str().unwrap(), build::driver("simulated"));
    let report = only(case.json(&["replay", capsule, "--driver", driver.to_str().unwrap()]));
    assert_eq!(report["result"], "identical", "{report}");
    assert_eq!(column(list(&report["buffers"]), "changed"), [true]);
}

#[test]
fn a_second_driver_repeats_the_kernels_of_graphs() {
    let second = build::driver("simulated");
    let case = graphs("counting", &["--side-by-side", second.to_str().unwrap()]);
    let counts = &case.record_unchanged(Mode::Run).summary()["side_by_side"];
    assert_eq!([&counts["compared"], &counts["differed"]], [11, 0]);
}

#[test]
fn a_conditional_node_is_named_as_what_cannot_be_followed() {
    for flags in [&[][..], &["--sync"]] {
        let case = graphs("conditional own_illegal", flags).record_unchanged(Mode::Run);
        let guilty = only(suspects(&case));
        assert_eq!(guilty["kernel"], "own_illegal");
        assert_eq!(guilty["node"], 11);
        assert_eq!(guilty["conditional"], true);
        assert!(guilty["launch"].is_null());
        assert_has!(
            case.cutape(&["why", "trace"]).stdout,
            "inside a conditional node"
        );
    }
    for flags in [["--capture", "own"], ["--snapshot", "cublas"]] {
        let case = graphs("conditional own_fold_in", &flags).record_unchanged(Mode::Run);
        assert_has!(
            remarks(&case),
            "a conditional node, which cannot be followed"
        );
    }
}

#[test]
fn a_hang_inside_a_graph_names_its_kernel() {
    for flags in [&[][..], &["--sync"]] {
        let case = graphs("planted nested 17 own_spin_for_ever", flags);
        let running = case.start(Mode::Run);
        let hang = loop {
            let said = json_lines(&case.cutape(&["why", "trace", "--json"]).stdout);
            match said.into_iter().find(|verdict| verdict["kind"] == "hang") {
                Some(verdict) => break verdict,
                None => std::thread::sleep(std::time::Duration::from_millis(300)),
            }
        };
        running.signal_group(libc::SIGKILL);
        running.finish();
        let spinning = only(list(&hang["suspects"]));
        assert_eq!(spinning["kernel"], "own_spin_for_ever");
        assert_eq!(spinning["node"], 17);
    }
}
