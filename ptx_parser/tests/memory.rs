//! What checking a large table of initial values costs in memory, and what it still finds there.

use ptx_parser::check;

fn table(declared: &str, values: &str) -> String {
    format!(".version 8.0\n.target sm_80\n.global {declared} = {{{values}}};\n")
}

#[cfg(target_os = "linux")]
#[test]
fn a_dense_table_takes_less_memory_than_its_text() {
    let high_water = || -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        1024 * line
            .unwrap()
            .replace("kB", "")
            .trim()
            .parse::<usize>()
            .unwrap()
    };
    let text = table(".s8 t[]", &format!("{}0", "0,-1,".repeat(400_000)));
    let before = high_water();
    assert_eq!(check(text.as_bytes()), []);
    assert!(high_water() - before < text.len());
}

#[test]
fn a_mistake_is_found_anywhere_in_a_table() {
    for (declared, values, column) in [
        (".u32 t[3]", "1, 2, 3", None),
        (".u32 t[2]", "1, 2, 3", Some(28)),
        (".u32 t[3]", "1, 2, 3.0", Some(28)),
        (".u32 t[3]", "1, 2, 1/0", Some(28)),
        (".u32 t[3]", "1, 2, x", Some(28)),
        (".u32 t[3]", "1, 2, {3}", Some(29)),
        (".u32 t[3]", "1, 2 3", Some(27)),
        (".f32 t[3]", "1, 2, 3", Some(22)),
        (".f32 t[3]", "1.0, 2, 3", Some(27)),
    ] {
        let found = check(table(declared, values).as_bytes());
        let columns: Vec<_> = found.iter().map(|found| found.column).collect();
        assert_eq!(columns, column.as_slice(), "{values}");
    }
}
