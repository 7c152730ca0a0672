//! Evidence gives the verdicts of the rule, and advice edits only the fences that it names.

use fences::{Doubt, Evidence, Finding, Seen, Survey, Verdict, Witness, Word, apply, judge};

/// Accesses 1 to 4 stand on lines 1 to 4, and `body` follows from line 10 on.
fn module(body: &str) -> String {
    format!(
        ".version 8.6\n.target sm_90\n.address_size 64\n.file 1 \"/src/k.cu\"\n\
         .entry k() {{\n.reg .b64 %a;\n.reg .b32 %r<3>;\n.reg .pred %p;\n\
         .loc 1 1 1\nst.global.u32 [%a], 1;\n.loc 1 2 1\nld.global.u32 %r0, [%a];\n\
         .loc 1 3 1\natom.global.exch.b32 %r1, [%a], 1;\n.loc 1 4 1\natom.global.add.u32 %r2, [%a], 1;\n\
         .loc 1 10 1\n{body}\nret;\n}}\n"
    )
}

const STORE: u32 = 1;
const LOAD: u32 = 2;
const EXCHANGE: u32 = 3;
const ADD: u32 = 4;

fn certain(access: u32) -> Option<Witness> {
    let word = Word::Contested {
        buffer: "allocation 1".into(),
        offset: 4,
        between: [STORE, LOAD],
    };
    Some(Witness { access, word })
}

fn untracked(access: u32) -> Option<Witness> {
    Some(Witness {
        access,
        word: Word::Untracked,
    })
}

fn ran() -> Seen {
    Seen {
        executions: 7,
        ..Seen::default()
    }
}

fn between(before: Option<Witness>, after: Option<Witness>) -> Seen {
    Seen {
        before,
        after,
        ..ran()
    }
}

fn after_store() -> Seen {
    Seen {
        store_before: certain(STORE),
        ..between(certain(STORE), certain(EXCHANGE))
    }
}

fn findings(body: &str, fences: &[Seen], doubt: Option<Doubt>) -> Vec<Finding> {
    let evidence = Evidence {
        fences: fences.into(),
        doubt,
    };
    judge(&Survey::new(&module(body), "k").unwrap(), &evidence)
}

fn finding(body: &str, seen: Seen) -> Finding {
    findings(body, &[seen], None).remove(0)
}

#[test]
fn each_kind_of_evidence_has_its_verdict() {
    use Verdict::*;
    let after_load = || Seen {
        load_before: certain(LOAD),
        before: certain(LOAD),
        ..ran()
    };
    // The verdicts alone, next to a barrier, and at system scope.
    for (seen, expected) in [
        (Seen::default(), [NotExercised; 3]),
        (after_store(), [Needed; 3]),
        (
            Seen {
                plain_after: certain(LOAD),
                ..ran()
            },
            [Needed; 3],
        ),
        (
            Seen {
                after: certain(EXCHANGE),
                ..after_load()
            },
            [Needed; 3],
        ),
        (
            Seen {
                store_before: untracked(STORE),
                plain_after: certain(LOAD),
                ..ran()
            },
            [Needed; 3],
        ),
        (ran(), [Narrow, Remove, SystemScope]),
        (after_load(), [Narrow, Remove, SystemScope]),
        (
            between(certain(EXCHANGE), None),
            [Narrow, Remove, SystemScope],
        ),
        (
            between(certain(ADD), certain(EXCHANGE)),
            [OnlyStrongAccesses, OnlyStrongAccesses, SystemScope],
        ),
        (
            between(untracked(ADD), certain(EXCHANGE)),
            [Withheld, Withheld, SystemScope],
        ),
        (
            between(certain(ADD), untracked(EXCHANGE)),
            [Withheld, Withheld, SystemScope],
        ),
        (
            Seen {
                store_before: untracked(STORE),
                ..ran()
            },
            [Withheld, Withheld, SystemScope],
        ),
        (
            Seen {
                plain_after: untracked(LOAD),
                ..ran()
            },
            [Withheld, Withheld, SystemScope],
        ),
    ] {
        let bodies = [
            "membar.gl;",
            "membar.gl; bar.sync 0;",
            "fence.sc.sys; bar.sync 0;",
        ];
        assert_eq!(
            bodies.map(|body| finding(body, seen.clone()).verdict),
            expected,
            "{seen:?}"
        );
    }
}

#[test]
fn a_needed_fence_names_two_accesses_that_conflict() {
    let lines = |seen| -> Vec<_> {
        let named = finding("membar.gl;", seen).accesses;
        named
            .iter()
            .map(|named| named.access.place.lines[0].line)
            .collect()
    };
    assert_eq!(lines(after_store()), [STORE, LOAD]);
    assert_eq!(
        lines(Seen {
            plain_after: certain(LOAD),
            ..ran()
        }),
        [LOAD, STORE]
    );
    let reason = finding("membar.gl;", after_store()).reason;
    for part in [
        "st.global.u32 at k.cu:1",
        "allocation 1 + 4",
        "ld.global.u32 at k.cu:2",
    ] {
        assert!(reason.contains(part), "{reason}");
    }
}

#[test]
fn variant_1_says_that_it_is_not_guaranteed() {
    let reason = |first| finding("membar.gl;", between(certain(first), certain(EXCHANGE))).reason;
    assert!(reason(EXCHANGE).contains("the PTX memory model does not guarantee"));
    assert!(reason(ADD).contains("`red`") && !reason(EXCHANGE).contains("`red`"));
}

#[test]
fn a_doubt_withholds_all_advice_and_no_other_verdict() {
    let body = "membar.gl;\n.loc 1 11 1\nmembar.gl;\n.loc 1 12 1\nmembar.gl;";
    for doubt in [
        Doubt::UnknownTarget(LOAD),
        Doubt::ClusterMemory(LOAD),
        Doubt::OtherResults,
    ] {
        let found = findings(body, &[ran(), after_store(), Seen::default()], Some(doubt));
        let verdicts: Vec<_> = found.iter().map(|finding| finding.verdict).collect();
        assert_eq!(
            verdicts,
            [Verdict::Withheld, Verdict::Needed, Verdict::NotExercised]
        );
    }
}

#[test]
fn a_fence_that_may_pass_data_to_the_host_gets_no_advice() {
    let verdict =
        |seen| findings("membar.gl;\n.loc 1 11 1\nmembar.sys;", &[seen, ran()], None)[0].verdict;
    assert_eq!(verdict(between(None, certain(ADD))), Verdict::Withheld);
    assert_eq!(verdict(between(certain(ADD), None)), Verdict::Withheld);
    assert_eq!(verdict(ran()), Verdict::Narrow);
}

#[test]
fn advice_is_withheld_beside_a_fence_that_timing_may_have_kept_from_running() {
    let body = "membar.gl;\n.loc 1 11 1\nmembar.gl;";
    let withholds = |text: &str, fences: [Seen; 2]| {
        let evidence = Evidence {
            fences: fences.into(),
            doubt: None,
        };
        let found = judge(&Survey::new(text, "k").unwrap(), &evidence);
        found[0].verdict == Verdict::Withheld
            && found[0].reason.contains("the fence at k.cu:11 never ran")
    };
    let text = module(body);
    assert!(withholds(&text, [ran(), Seen::default()]));
    assert!(!withholds(&text, [ran(), ran()]));
    assert!(!withholds(&text, [after_store(), Seen::default()]));
    let without_atomics = text
        .replace("atom.global.exch.b32 %r1, [%a], 1;", "")
        .replace("atom.global.add.u32 %r2, [%a], 1;", "");
    assert!(!withholds(&without_atomics, [ran(), Seen::default()]));
}

#[test]
fn launches_add_up_to_the_stricter_verdict_in_any_order() {
    let launches = [
        Seen::default(),
        ran(),
        between(certain(ADD), certain(EXCHANGE)),
        Seen {
            store_before: untracked(STORE),
            ..ran()
        },
        after_store(),
    ];
    let verdict = |seen: &Seen| finding("membar.gl;", seen.clone()).verdict;
    for (index, strict) in launches.iter().enumerate() {
        for lax in &launches[..index] {
            for pair in [[strict, lax], [lax, strict]] {
                let mut sum = Evidence::default();
                pair.iter().for_each(|&seen| {
                    sum.add(&Evidence {
                        fences: vec![seen.clone()],
                        doubt: None,
                    })
                });
                assert_eq!(verdict(&sum.fences[0]), verdict(strict));
                assert_eq!(sum.fences[0].executions, strict.executions + lax.executions);
            }
        }
    }
}

#[test]
fn advice_stays_off_a_line_that_another_inlined_copy_needs() {
    let copy = |call| {
        format!(".loc 1 {call} 1\n.loc 1 5 1, function_name f, inlined_at 1 {call} 1\nmembar.gl;\n")
    };
    let lines = |fences: &[Seen]| -> Vec<_> {
        let found = findings(&(copy(20) + &copy(30)), fences, None);
        found
            .into_iter()
            .map(|finding| finding.line.unwrap().line)
            .collect()
    };
    assert_eq!(lines(&[ran(), ran()]), [5, 5]);
    assert_eq!(lines(&[after_store(), ran()]), [5, 30]);
    assert_eq!(
        lines(&[ran(), between(untracked(ADD), certain(EXCHANGE))]),
        [20, 5]
    );
}

#[test]
fn only_sure_advice_is_applied_unless_variant_1_is_asked_for() {
    let body = |fences: [&str; 6]| {
        let [a, b, c, d, e, f] = fences;
        format!(
            "{a}\n.loc 1 11 1\n{b}\nbar.sync 0;\nst.global.u32 [%a], 1;\n.loc 1 12 1\n{c}\n\
             .loc 1 13 1\n{d} {d}\n.loc 1 14 1\n{e}\n.loc 1 15 1\n{f}"
        )
    };
    let text = module(&body([
        "membar.gl;",
        "@%p\nmembar.gl;",
        "fence.sc.gpu;",
        "@!%p fence.acq_rel.gpu;",
        "membar.gl;",
        "fence.gpu;",
    ]));
    let survey = Survey::new(&text, "k").unwrap();
    let strong = between(certain(ADD), certain(EXCHANGE));
    let fences = vec![
        after_store(),
        ran(),
        strong,
        ran(),
        between(untracked(ADD), certain(EXCHANGE)),
        ran(),
    ];
    let found = judge(
        &survey,
        &Evidence {
            fences,
            doubt: None,
        },
    );
    for (variant_1, third, count) in [(false, "fence.sc.gpu;", 3), (true, "fence.sc.cta;", 4)] {
        let fences = [
            "membar.gl;",
            "\n",
            third,
            "@!%p fence.acq_rel.cta;",
            "membar.gl;",
            "fence.cta;",
        ];
        assert_eq!(
            apply(&survey, &found, variant_1),
            (module(&body(fences)), count)
        );
    }
}
