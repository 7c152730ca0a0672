//! `why` lines up the collectives of 8 ranks, over a stand-in for NCCL.

use super::{BUILT, case, verdict};
use crate::harness::*;

/// Rank 5 takes its own steps.
fn job(usual: &str, own: &str) -> Case {
    let start = |rank| {
        format!(
            "RANK={rank} \"$0\" rank {} & ",
            if rank == 5 { own } else { usual }
        )
    };
    let script = (0..8).map(start).collect::<String>() + "wait";
    let case = Case::empty().arg("sh").arg("-c").arg(script);
    case.arg(BUILT.join("user")).flags(&["--libraries"])
}

fn hang(case: &Case) -> Value {
    let mut program = case.start(Mode::Run);
    program.wait_for(&"ready\n".repeat(8));
    let asked = (0..400).map(|_| {
        std::thread::sleep(std::time::Duration::from_millis(250));
        verdict(case, "trace")
    });
    { asked }
        .find(|said| said["kind"] == "hang")
        .expect("the job hangs")
}

test_each!(the_odd_rank_is_named:
    another_operation("gather!", "ncclAllGather: 1024 f32"),
    another_reduction("max!", "ncclAllReduce: max of 1024 f32"),
    another_count("short!", "ncclAllReduce: sum of 1000 f32"),
    another_type("narrow!", "ncclAllReduce: sum of 1024 f16"));

fn the_odd_rank_is_named(_: &str, step: &str, called: &str) {
    let said = hang(&job(
        "sum sum sum! sum wait",
        &format!("sum sum {step} sum wait"),
    ));
    assert_eq!(said["rank"], 5, "{said}");
    assert_has!(said["title"], "collective 3 of communicator ");
    assert_has!(
        said["cause"],
        &format!("called {called}, where 7 other ranks called ncclAllReduce: sum of 1024 f32")
    );
}

test_each!(the_absent_rank_is_named:
    of_the_world("sum sum! wait", "sum sleep", "collective 2 of", "7 other ranks"),
    before_any_collective("sum! wait", "sleep", "collective 1 of", "7 other ranks"),
    of_a_part("sum half sum! wait", "sum sleep", "collective 1 of", "3 other ranks"),
    that_took_another_order("sum! wait", "half sum! wait", "collective 1 of", "waits too"));

fn the_absent_rank_is_named(name: &str, usual: &str, own: &str, collective: &str, rest: &str) {
    let said = hang(&job(usual, own));
    assert_has!(
        said["cause"],
        &format!("It has not joined {collective} communicator "),
        rest
    );
    assert!(
        said["rank"] == 5 || name == "that_took_another_order",
        "{said}"
    );
}

#[test]
fn numbers_stay_right_when_old_calls_are_dropped() {
    let case = job("many sum! wait", "many sleep").flags(&["--keep", "256K"]);
    let said = hang(&case);
    assert_eq!(said["rank"], 5, "{said}");
    assert_has!(said["cause"], "It has not joined collective 20001 of");
    assert_eq!(case.json(&["summary", "trace"])[0]["cut"], true);
}

#[test]
fn ranks_that_agree_are_cleared_and_the_id_is_not_stored() {
    let steps = "sum half gather world max wait";
    let case = job(steps, steps).record();
    assert_eq!(verdict(&case, "trace")["kind"], "ok");
    let mut ids = column(
        &column(&case.calls_of("ncclAllGather"), "communicator"),
        "id",
    );
    ids.sort_by_key(Value::to_string);
    assert_eq!(
        Vec::from_iter(ids.chunk_by(|a, b| a == b).map(<[_]>::len)),
        [4, 4]
    );
    for file in files_under(&case.path("trace"))
        .iter()
        .filter(|file| file.ends_with("calls.bin"))
    {
        assert_lacks!(
            String::from_utf8_lossy(&std::fs::read(file).unwrap()),
            "a secret"
        );
    }
}

#[test]
fn a_mismatch_counts_even_if_the_job_ends_well() {
    let said = verdict(&job("sum wait", "short wait").record(), "trace");
    assert_eq!(
        (&said["kind"], &said["rank"]),
        (&json!("failed-call"), &json!(5))
    );
}

test_each!(a_later_communicator_is_compared: with_the_same_id("sum anew"), split_in_a_group("open split close"));

fn a_later_communicator_is_compared(_: &str, start: &str) {
    let case = job(&format!("{start} sum"), &format!("{start} short")).record();
    let said = verdict(&case, "trace");
    assert_eq!(said["rank"], 5, "{said}");
    assert_has!(said["title"], "collective 1 of");
}

#[test]
fn communicators_that_share_an_id_are_not_mixed_up() {
    let steps = "few sum anew short";
    let case = job(steps, "anew short").record();
    assert_eq!(verdict(&case, "trace")["kind"], "ok");
    // Two jobs in a row.
    let script = "RANK=0 \"$0\" rank sum; RANK=0 \"$0\" rank short";
    let case = Case::empty()
        .arg("sh")
        .arg("-c")
        .arg(script)
        .arg(BUILT.join("user"));
    let case = case.flags(&["--libraries"]).record();
    assert_eq!(verdict(&case, "trace")["kind"], "ok");
}

#[test]
fn the_ranks_of_one_process_are_named() {
    let said = verdict(&case("all_ranks 9").record(), "trace");
    assert_has!(
        said["cause"],
        "Its rank 2 called ncclAllReduce: sum of 9 f32"
    );
    assert_has!(said["evidence"][0], "rank 2 in user");
    let said = hang(&case("all_ranks 0"));
    assert_has!(said["cause"], "Its rank 2 has not joined collective 2 of");
}

#[test]
fn a_thread_that_waits_in_an_earlier_collective_is_not_absent() {
    let said = hang(&case("rank_threads")).to_string();
    assert!(!said.contains("not joined"), "{said}");
}

#[test]
fn a_groups_launch_shows_its_operations() {
    let case = case("rank open sum sum gather close")
        .env("RANK", "0")
        .record();
    let operation = "ncclAllReduce: sum of 1024 f32, 2 times; 1 more operation";
    assert_eq!(
        case.calls_of("cuLaunchKernel").last().unwrap()["operation"],
        operation
    );
    let row = &case.summary()["operations"][0];
    assert_eq!(
        json!([row["operation"], row["calls"], row["launches"]]),
        json!([operation, 1, 1])
    );
}

#[test]
fn an_error_in_the_background_is_a_failure() {
    let watched = |status| {
        case("rank sum watch")
            .env("RANK", "0")
            .env("BACKGROUND", status)
    };
    let in_progress = watched("7").record();
    assert_eq!(in_progress.summary()["failed"], 0);
    let case = watched("6");
    case.play(Mode::Run).exits(1);
    let said = verdict(&case, "trace");
    assert_eq!(said["status"], "ncclRemoteError");
    assert_has!(said["cause"], "another rank has gone");
    let shown = case.cutape(&["show", "trace", "--failed"]).stdout;
    assert_has!(shown, "asyncError: ncclRemoteError) -> ncclSuccess");
}
