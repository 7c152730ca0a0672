//! The formatter gives valid JSON and one harmless line for any bytes at all.

use cuda_api::schema::Shape;
use cuda_api::{Call, CudaDisplay, FUNCTIONS, Function, Style, id};
use fastrand::Rng;
use trace_format::record::{Body, PieceKind, Spot};

/// Small numbers are likely tags, and make pointers that are not null.
fn word(rng: &mut Rng) -> u64 {
    if rng.u8(..4) == 0 {
        rng.u64(..)
    } else {
        rng.u64(..20)
    }
}

fn add_pieces(body: &mut Body, function: &Function, rng: &mut Rng) {
    let is_pointer = |index: &usize| matches!(function.parameters[*index].shape, Shape::Pointer(_));
    let mut spots: Vec<_> = (0..function.parameters.len())
        .filter(is_pointer)
        .map(Spot::argument)
        .collect();
    for _ in 0..40 {
        let Some(spot) = (!spots.is_empty()).then(|| spots.remove(0)) else {
            break;
        };
        let (inner, bytes) = body.piece(PieceKind::Memory, spot, rng.usize(..300));
        for part in bytes.chunks_mut(4) {
            part.copy_from_slice(&word(rng).to_le_bytes()[..part.len()]);
        }
        spots.extend(
            (0..bytes.len())
                .step_by(8)
                .filter(|_| rng.bool())
                .map(|offset| inner.after(offset)),
        );
    }
}

#[test]
fn random_records_of_every_function_are_formatted() {
    let mut rng = Rng::with_seed(7);
    let (mut before, mut after) = (Body::default(), Body::default());
    for function in FUNCTIONS.iter().cycle().take(12 * FUNCTIONS.len()) {
        let words: Vec<_> = function.parameters.iter().map(|_| word(&mut rng)).collect();
        before.start_call(function.id, &words, 0);
        add_pieces(&mut before, function, &mut rng);
        after.start_return(0);
        add_pieces(&mut after, function, &mut rng);
        let cut = rng.usize(1..=after.bytes().len());
        let call = Call::decode(before.bytes(), Some(&after.bytes()[..cut])).unwrap();

        let mut json = Vec::new();
        call.write(&mut json, Style::JSON);
        let parsed = serde_json::from_slice::<serde_json::Value>(&json);
        assert!(
            parsed.is_ok(),
            "{}: {}",
            function.name,
            String::from_utf8_lossy(&json)
        );
        assert!(!call.text().contains(char::is_control), "{}", function.name);
    }
}

#[test]
fn flags_are_named_and_unknown_bits_kept() {
    let shown = |function, words: &[u64]| {
        let mut body = Body::default();
        body.start_call(function, words, 0);
        Call::decode(body.bytes(), None).unwrap().text()
    };
    assert_eq!(
        shown(id::cuEventCreate, &[0, 0]),
        "(phEvent: NULL, Flags: CU_EVENT_DEFAULT)"
    );
    assert_eq!(
        shown(id::cuEventCreate, &[1, 0x103]),
        "(phEvent: ?, Flags: CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | 0x100)"
    );
    assert!(
        shown(id::cuStreamWaitValue32_v2, &[0, 0, 0, 3])
            .ends_with("flags: CU_STREAM_WAIT_VALUE_NOR)")
    );
}

/// Traces of format version 1 rely on these ids. New functions come after them.
#[test]
fn function_ids_have_not_moved() {
    let names = FUNCTIONS[..726]
        .iter()
        .flat_map(|function| function.name.bytes().chain([b'\n']));
    let fnv = names.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    assert_eq!(fnv, 0x6661_4d43_4a1f_040b);
}
