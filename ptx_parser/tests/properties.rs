//! What holds for any text, tried on seeded damage to a file that has the whole grammar.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use ptx_parser::{check, decode, parse, render};

const GRAMMAR: &str = include_str!("data/grammar.ptx");

/// The file with some stretches replaced by other stretches of it, or by any bytes.
fn damaged() -> impl Strategy<Value = Vec<u8>> {
    let copied = (0..GRAMMAR.len() - 12, 0..12usize)
        .prop_map(|(start, length)| GRAMMAR.as_bytes()[start..start + length].to_vec());
    let patch = prop_oneof![3 => copied, 1 => prop::collection::vec(any::<u8>(), 0..3)];
    prop::collection::vec((any::<Index>(), 0..8usize, patch), 1..4).prop_map(|edits| {
        let mut text = GRAMMAR.as_bytes().to_vec();
        for (place, length, patch) in edits {
            let start = place.index(text.len() - length);
            text.splice(start..start + length, patch);
        }
        text
    })
}

fn printed(text: &str) -> String {
    let (module, errors) = parse(text);
    assert_eq!(errors, []);
    module.to_string()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 400, ..ProptestConfig::default() })]

    #[test]
    fn findings_are_placed_rightly_and_are_safe_to_show(text in damaged()) {
        let diagnostics = check(&text);
        for found in &diagnostics {
            let before = &text[..found.span.start as usize];
            prop_assert_eq!(found.line as usize, before.split(|&byte| byte == b'\n').count());
            prop_assert_eq!(found.column as usize, before.rsplit(|&byte| byte == b'\n').next().unwrap().len() + 1);
        }
        let report = render("a", &text, &diagnostics, false);
        prop_assert!(!report.contains(|character: char| character.is_control() && character != '\n'));
    }

    #[test]
    fn printing_keeps_the_findings_and_changes_nothing_the_second_time(text in damaged()) {
        let source = decode(&text);
        let (module, errors) = parse(&source);
        let once = module.to_string();
        if errors.is_empty() {
            prop_assert_eq!(&printed(&once), &once);
            prop_assert_eq!(check(once.as_bytes()).len(), check(source.as_bytes()).len());
        }
    }

    /// A form feed is a space that none of the parser's short cuts knows.
    #[test]
    fn the_short_cuts_read_what_the_full_grammar_reads(text in damaged()) {
        let read = |space: &str| {
            let source = decode(&text).replace('#', "//").replace(' ', space);
            let (module, errors) = parse(&source);
            let places: Vec<_> = errors.iter().map(|error| error.span).collect();
            (format!("{:?} {:?}", module.statements, module.comments).replace("\\u{c}", " "), places)
        };
        prop_assert_eq!(read(" "), read("\x0c"));
    }

    #[test]
    fn white_space_does_not_change_what_is_printed(gaps in prop::collection::vec("[ \t\n]{1,3}|\r\n", 50)) {
        let code = &GRAMMAR[GRAMMAR.find(".pragma").unwrap()..GRAMMAR.find(".section").unwrap()].replace("/* a comment among the parameters */", "/*c*/");
        let spaced: String = code.split_whitespace().zip(gaps.iter().cycle()).flat_map(|(word, gap)| [word, gap]).collect();
        prop_assert_eq!(printed(&spaced), printed(code));
    }
}

#[test]
fn printing_keeps_every_character_but_white_space() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    // Two spellings have another canonical one.
    let expected = squeezed(
        &GRAMMAR
            .replace("[WARP_SZ]", "[32]")
            .replace("102, 103", "102 .b8 103"),
    );
    assert_eq!(squeezed(&printed(GRAMMAR)), expected);
}
