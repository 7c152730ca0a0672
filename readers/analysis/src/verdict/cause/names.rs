//! Explains a kernel or variable that a module lacks, with the nearest names that it has.

use super::explanation::{Explanation, listed};
use crate::verdict::next::Next;
use cuda_api::text::{clipped, counted};
use cuda_image::{Member, MemberKind};
use std::collections::BTreeSet;

const NEAREST: usize = 3;
/// Comparing names takes the product of their lengths.
const COMPARED_CHARACTERS: usize = 200;
const SHOWN_CHARACTERS: usize = 300;

/// The symbol, which the program must match exactly, and its name in the source.
fn quoted(symbol: &str) -> String {
    let (name, clip) = (cuda_api::demangle(symbol), |text| {
        clipped(text, SHOWN_CHARACTERS)
    });
    match name == symbol {
        true => format!("`{}`", clip(symbol)),
        false => format!("`{}` ({})", clip(symbol), clip(&name)),
    }
}

fn symbols(member: &Member) -> Vec<String> {
    let kernels = member.kernel_params().into_iter().map(|(name, _)| name);
    let cubin = member
        .contents()
        .ok()
        .filter(|_| member.kind == MemberKind::Elf);
    let variables = cubin.and_then(|cubin| cuda_image::variables(&cubin).ok());
    kernels.chain(variables.unwrap_or_default()).collect()
}

/// Whether a symbol is the C++ form of a plain name.
fn is_mangled_form(symbol: &str, name: &str) -> bool {
    symbol.starts_with("_Z") && symbol.contains(&format!("{}{name}", name.len()))
}

/// `members` are in the driver's order of preference.
pub fn explain(module: &str, sought: &str, members: &[Member]) -> Explanation {
    let lacks = format!("{module} has no kernel or variable {}.", quoted(sought));
    let Some(first) = members.first() else {
        return Explanation::new(format!("{lacks} The trace does not hold its code."));
    };
    let alike =
        |member: &&Member| member.kind == first.kind && member.architecture == first.architecture;
    let names: BTreeSet<_> = members.iter().filter(alike).flat_map(symbols).collect();
    let next = Next::read(
        "write out the module's code",
        "extract",
        &["--out", "modules"],
    );
    if names.contains(sought) {
        let cause = format!(
            "{module} defines {}, but the driver did not find it as what the call asks for.",
            quoted(sought)
        );
        return Explanation::new(cause).then(next);
    }
    let start = clipped(sought, COMPARED_CHARACTERS);
    let mut nearest: Vec<_> = names.iter().collect();
    nearest.sort_by_cached_key(|name| {
        let distance = strsim::osa_distance(&start, &clipped(name, COMPARED_CHARACTERS));
        (!is_mangled_form(name, sought), distance)
    });
    let shown: Vec<_> = nearest
        .iter()
        .take(NEAREST)
        .map(|name| quoted(name))
        .collect();
    let mut cause = match names.len() {
        0 => format!("{lacks} It has no kernels at all."),
        1..=NEAREST => format!("{lacks} It has {}.", listed(&shown)),
        count => format!(
            "{lacks} The nearest of its {} are {}.",
            counted(count as u64, "name"),
            listed(&shown)
        ),
    };
    if nearest
        .first()
        .is_some_and(|name| is_mangled_form(name, sought))
    {
        cause += " Ask for the mangled name, or declare the kernel extern \"C\".";
    }
    Explanation::new(cause).then(next)
}
