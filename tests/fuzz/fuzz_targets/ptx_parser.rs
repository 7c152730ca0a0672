//! Any bytes get an answer from the PTX front end, and what parses prints to a fixed point.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let diagnostics = ptx_parser::check(bytes);
    let report = ptx_parser::render("a.ptx", bytes, &diagnostics, false);
    assert!(!report.contains(|character: char| character.is_control() && character != '\n'));
    ptx_parser::kernel_signatures(bytes);

    let source = ptx_parser::decode(bytes);
    let (module, errors) = ptx_parser::parse(&source);
    ptx_parser::usage(&module);
    let printed = module.to_string();
    if errors.is_empty() {
        let (again, errors) = ptx_parser::parse(&printed);
        assert_eq!(errors, []);
        assert_eq!(again.to_string(), printed);
    }
});
