//! Puts the body of each function of `scan.ptx` in place of its calls, which the JIT does not do.

use regex::{Captures, Regex};
use std::collections::HashMap;

struct Inliner<'a> {
    call: Regex,
    functions: HashMap<&'a str, Captures<'a>>,
}

/// The type and the name in `.reg .v4 .b32 row`.
fn declared(declaration: &str) -> (String, &str) {
    let mut words: Vec<_> = declaration.split_whitespace().skip(1).collect();
    let name = words.pop().unwrap_or_default();
    (words.concat(), name)
}

impl Inliner<'_> {
    fn text(&self, text: &str) -> String {
        let replaced = self
            .call
            .replace_all(text, |call: &Captures| self.body(call));
        replaced.into_owned()
    }

    /// The outer scope passes the values, so that the function's names hide none of the caller's.
    fn body(&self, call: &Captures) -> String {
        let function = &self.functions[&call["name"]];
        let (mut outer, mut inner) = (String::new(), String::new());
        let pairs = (function["parameters"].split(',')).zip(call["arguments"].split(','));
        for (index, (parameter, argument)) in pairs.enumerate() {
            let (kind, name) = declared(parameter);
            outer += &format!(".reg {kind} given{index}; mov{kind} given{index}, {argument}; ");
            inner += &format!(".reg {kind} {name}; mov{kind} {name}, given{index}; ");
        }
        let body = self.text(&function["body"].replace("ret;", "bra RETURN;"));
        let Some((result, target)) = function.name("result").zip(call.name("target")) else {
            return format!("{{ {outer}{{ {inner}{body}RETURN: }} }}");
        };
        let ((kind, name), target) = (declared(result.as_str()), target.as_str());
        format!(
            "{{ {outer}.reg {kind} returned; {{ {inner}.reg {kind} {name}; {body}\
             RETURN: mov{kind} returned, {name}; }} mov{kind} {target}, returned; }}"
        )
    }
}

/// The scan kernel, with a NUL at its end.
pub fn scan_kernel() -> String {
    const SOURCE: &str = include_str!("scan.ptx");
    let [function, call] = [
        r"(?ms)^\.func (\((?<result>.*?)\) )?(?<name>[a-z_]+)\((?<parameters>.*?)\)\n\{(?<body>.*?)^\}",
        r"call (\((?<target>[a-z_0-9]+)\), )?(?<name>[a-z_]+), \((?<arguments>.*?)\);",
    ]
    .map(|pattern| Regex::new(pattern).expect("a valid pattern"));
    let functions = function.captures_iter(SOURCE);
    let functions = functions.filter_map(|found| Some((found.name("name")?.as_str(), found)));
    let functions = functions.collect();
    Inliner { call, functions }.text(&function.replace_all(SOURCE, "")) + "\0"
}
