//! Replaces the paths and names in Python stacks by numbers. Lines stay, and so does which leads.

use std::collections::{BTreeMap, HashMap};
use trace_format::python::Function;
use trace_model::Author;

pub fn functions(all: &BTreeMap<u32, Function>) -> BTreeMap<u32, Function> {
    let (mut files, mut copies) = (HashMap::<&str, usize>::new(), BTreeMap::new());
    for (&id, function) in all {
        let next = files.len() + 1;
        let number = files.entry(&function.file).or_insert(next);
        let file = match Author::of(&function.file) {
            Author::User => format!("file_{number}.py"),
            Author::Typed => "<string>".to_owned(),
            Author::Package => format!("site-packages/file_{number}.py"),
            Author::Python => format!("<frozen file_{number}>"),
        };
        let name = format!("function_{id}");
        copies.insert(id, Function { id, file, name });
    }
    copies
}
