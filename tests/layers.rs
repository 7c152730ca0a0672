//! Each layer of the recorder and of the offload library imports only the layers below it.
//!
//! The check reads tokens, so it also sees the paths inside macros.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

#[test]
fn the_recorder_keeps_to_its_layers() {
    let layers = ["os", "store", "track", "record", "fast", "hooks", "entry"];
    assert_layered("dump/src", &layers);
}

#[test]
fn the_offload_library_keeps_to_its_layers() {
    let layers = [
        "os",
        "settings",
        "counters",
        "call",
        "host_blas",
        "cost",
        "gpu",
        "objects",
        "offload",
        "entry",
    ];
    assert_layered("offload/library/src", &layers);
}

fn assert_layered(folder: &str, layers: &[&str]) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("..")
        .join(folder);
    let faults = faults(&source, layers);
    assert!(
        faults.is_empty(),
        "in {folder}, with the layers {layers:?}:\n{}",
        faults.join("\n")
    );
}

/// What is wrong with a crate's source folder. A layer is a folder or a file, the lowest first.
fn faults(source: &Path, layers: &[&str]) -> Vec<String> {
    let rank = |name: &str| layers.iter().position(|&layer| layer == name);
    let (mut faults, mut seen) = (Vec::new(), BTreeSet::new());
    for entry in walkdir::WalkDir::new(source).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        let file = path.strip_prefix(source).unwrap().to_str().unwrap();
        let Some(stem) = file.strip_suffix(".rs").filter(|&stem| stem != "lib") else {
            continue;
        };
        let module: Vec<_> = stem.trim_end_matches("/mod").split('/').collect();
        let Some(own) = rank(module[0]) else {
            faults.push(format!("{file} lies in no layer"));
            continue;
        };
        seen.insert(layers[own]);
        let mut imports = BTreeSet::new();
        let tokens = fs::read_to_string(&path).unwrap().parse().unwrap();
        find_imports(tokens, module.len(), &mut imports);
        for name in imports {
            match rank(&name) {
                Some(other) if other <= own => {}
                Some(_) => faults.push(format!("{file} imports {name}, a layer above it")),
                // Through a name of lib.rs, any layer could be reached.
                None => faults.push(format!("{file} imports crate::{name}, which is no layer")),
            }
        }
    }
    let absent = layers.iter().filter(|layer| !seen.contains(*layer));
    faults.extend(absent.map(|layer| format!("the layer {layer} has no file")));
    faults
}

/// Collects the names at the crate's root that are reached from a module `depth` below it.
fn find_imports(tokens: TokenStream, depth: usize, imports: &mut BTreeSet<String>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    for (at, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Group(group) => {
                let is_module = at >= 2 && is_word(&tokens[at - 2], "mod");
                find_imports(group.stream(), depth + usize::from(is_module), imports);
            }
            TokenTree::Ident(word) if word == "crate" || word == "super" => {
                follow(&tokens[at..], depth, imports);
            }
            _ => {}
        }
    }
}

/// Follows the path or `use` tree that `tokens` start with, for as long as it leads to the root.
fn follow(tokens: &[TokenTree], depth: usize, imports: &mut BTreeSet<String>) {
    let Some((first, rest)) = tokens.split_first() else {
        return;
    };
    let depth = match first {
        TokenTree::Ident(word) if word == "crate" => 0,
        TokenTree::Ident(word) if word == "super" => depth.saturating_sub(1),
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
            let inner: Vec<_> = group.stream().into_iter().collect();
            for branch in inner.split(|token| is_mark(token, ',')) {
                follow(branch, depth, imports);
            }
            return;
        }
        name => return imports.extend((depth == 0).then(|| name.to_string())),
    };
    match rest {
        [one, two, rest @ ..] if is_mark(one, ':') && is_mark(two, ':') => {
            follow(rest, depth, imports)
        }
        // The root under another name.
        [next, ..] if depth == 0 && (is_word(next, "as") || is_word(next, "self")) => {
            imports.insert("self".into());
        }
        _ => {}
    }
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(found) if found == word)
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(found) if found.as_char() == mark)
}

/// The faults of a crate with the layers `low`, `middle` and `high`, and this text in `file`.
fn planted(file: &str, text: &str) -> Vec<String> {
    let source = tempfile::tempdir().unwrap();
    let empty = ["lib.rs", "low.rs", "middle/mod.rs", "high/mod.rs"].map(|file| (file, ""));
    for (file, text) in empty.into_iter().chain([(file, text)]) {
        let path = source.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    faults(source.path(), &["low", "middle", "high"])
}

#[test]
fn an_import_from_above_is_found_however_it_is_written() {
    for (file, text) in [
        ("low.rs", "use super::high;"),
        ("middle/mod.rs", "use super::high::Thing;"),
        ("middle/a.rs", "use crate::high::Thing;"),
        ("middle/a.rs", "use crate::{low::{A, B}, high::{self, C}};"),
        ("middle/a.rs", "use crate::{{low, high as other}};"),
        ("middle/a.rs", "use super::super::high::*;"),
        ("middle/a.rs", "use self::super::super::high;"),
        ("middle/a.rs", "use super::{b, super::high};"),
        ("middle/a.rs", "fn f() -> Vec<crate::high::Thing> {}"),
        (
            "middle/a.rs",
            "fn f() { g!(S { field:crate::high::f() }); }",
        ),
        (
            "middle/a.rs",
            "macro_rules! m { () => { $crate::high::f() } }",
        ),
        (
            "middle/a/b.rs",
            "mod tests { use super::super::super::super::high; }",
        ),
    ] {
        let fault = format!("{file} imports high, a layer above it");
        assert_eq!(planted(file, text), [fault], "{text}");
    }
}

#[test]
fn a_way_round_the_layers_is_found() {
    for (text, name) in [
        ("use crate::*;", "*"),
        ("use crate::Exported;", "Exported"),
        ("use crate as root;", "self"),
        ("use super::{self as root};", "self"),
        ("extern crate self as root;", "self"),
    ] {
        let fault = format!("low.rs imports crate::{name}, which is no layer");
        assert_eq!(planted("low.rs", text), [fault], "{text}");
    }
    for file in ["loose.rs", "other/mod.rs"] {
        assert_eq!(planted(file, ""), [format!("{file} lies in no layer")]);
    }
    let empty = tempfile::tempdir().unwrap();
    assert_eq!(
        faults(empty.path(), &["low"]),
        ["the layer low has no file"]
    );
}

#[test]
fn imports_from_below_and_names_that_only_look_like_layers_pass() {
    for (file, text) in [
        ("middle/a.rs", "use crate::{low::high, middle::b,};"),
        ("middle/a.rs", "use super::high; use other::high;"),
        ("middle/mod.rs", "mod tests { use super::{high, *}; }"),
        ("low.rs", "pub(crate) struct S { pub(super) high: u8 }"),
        (
            "low.rs",
            "/// [`crate::high`]\nconst S: &str = \"crate::high\";",
        ),
    ] {
        assert_eq!(planted(file, text), [""; 0], "{text}");
    }
}
