//! A receiver that may have missed its flag in every run costs the sender's fence its advice.

use fences::{Evidence, Seen, Survey, Verdict, judge};

/// The verdict on a sender's fence that no run saw order anything. `ran` is about the receiver's fences.
fn sender(receiver: &str, ran: &[bool]) -> Verdict {
    let text = format!(
        ".version 8.6\n.target sm_90\n.address_size 64\n{FUNCTIONS}\n.entry k() {{\n\
         .reg .b64 %data, %flag;\n.reg .b32 %r<3>;\n.reg .pred %p, %q;\n.shared .b32 told;\n\
         @%q bra RECEIVE;\nst.global.u32 [%data], 1;\nmembar.gl;\nst.volatile.global.u32 [%flag], 1;\nret;\n\
         RECEIVE:\nld.volatile.global.u32 %r0, [%flag];\n{receiver}\nEND:\nret;\n}}\n"
    );
    let seen = |ran: &bool| Seen {
        executions: (*ran).into(),
        ..Seen::default()
    };
    let evidence = Evidence {
        fences: [true].iter().chain(ran).map(seen).collect(),
        doubt: None,
    };
    judge(&Survey::new(&text, "k").unwrap(), &evidence)[0].verdict
}

const FUNCTIONS: &str = "
    .func (.param .b32 value) poll() {
        .reg .b64 %flag; .reg .b32 %r;
        atom.global.add.u32 %r, [%flag], 0; st.param.b32 [value], %r; ret;
    }
    .func consume(.param .b32 seen) {
        .reg .b64 %data; .reg .b32 %r; .reg .pred %p;
        ld.param.b32 %r, [seen]; setp.ne.u32 %p, %r, 0; @%p ld.global.u32 %r, [%data]; ret;
    }
    .func take() { .reg .b64 %data; .reg .b32 %r; ld.global.u32 %r, [%data]; ret; }";
const CALLED: &str =
    "{ .param .b32 got; call (got), poll, (); ld.param.b32 %r2, [got]; } setp.eq.u32 %p, %r2, 0;";
const MISSED: &str = "setp.eq.u32 %p, %r0, 0;";
const READ: &str = "ld.global.u32 %r1, [%data];";

#[test]
fn an_access_that_a_missed_flag_skips_withholds_advice() {
    let told = "st.shared.u32 [told], %r0; bar.sync 0; ld.shared.u32 %r2, [told];";
    for (receiver, ran) in [
        (
            format!("{MISSED} @%p bra END; membar.gl; {READ}"),
            &[false][..],
        ),
        (format!("{MISSED} membar.gl; @%p bra END; {READ}"), &[true]),
        (format!("{MISSED} @!%p {READ}"), &[]),
        (format!("{MISSED} @!%p st.global.u32 [%data], 2;"), &[]),
        (format!("{MISSED} @%p bra END; call take, ();"), &[]),
        (
            "{ .param .b32 it; st.param.b32 [it], %r0; call consume, (it); }".to_owned(),
            &[],
        ),
        (format!("{CALLED} @%p bra END; {READ}"), &[]),
        (
            format!("{MISSED} @%p ret; ld.volatile.global.u32 %r1, [%data];"),
            &[],
        ),
        (
            format!("{told} setp.eq.u32 %p, %r2, 0; @%p bra END; {READ}"),
            &[],
        ),
        (
            format!("{MISSED} @!%p bra SEEN; @%q bra RECEIVE; ret; SEEN: {READ}"),
            &[],
        ),
    ] {
        assert_eq!(sender(&receiver, ran), Verdict::Withheld, "{receiver}");
    }
}

#[test]
fn a_receiver_that_waits_or_was_seen_to_read_does_not() {
    for (receiver, ran) in [
        (
            format!("{MISSED} @%p bra RECEIVE; @%q bra END; {READ}"),
            &[][..],
        ),
        (
            format!("{MISSED} @!%p bra SEEN; @%q bra RECEIVE; trap; SEEN: {READ}"),
            &[],
        ),
        (format!("{MISSED} @%p bra END; membar.gl; {READ}"), &[true]),
        (format!("@%q bra END; {READ}"), &[]),
        (format!("AGAIN: {CALLED} @%p bra AGAIN; {READ}"), &[]),
    ] {
        assert_eq!(sender(&receiver, ran), Verdict::Narrow, "{receiver}");
    }
}
