//! Generates an exported stub and a table entry for every routine under every name.

use blas_shared::naming::{NAMINGS, Naming, Place};
use blas_shared::routines::{Argument, Operation, Routine, Storage};
use std::path::Path;

/// The arguments whose product is about the call's work. `Side` stands for the M or N that it picks.
fn factors(routine: Routine) -> &'static [Argument] {
    use {Argument::*, Operation::*};
    match routine.operation() {
        Gemm => &[M, N, K],
        Symm | Trmm | Trsm => &[M, N, Side],
        Syrk | Syr2k => &[N, N, K],
        Gemv(_) | Ger => &[M, N],
        Symv(Storage::Band) | Trmv(Storage::Band) => &[N, K],
        Symv(_) | Trmv(_) | Syr(_) => &[N, N],
        HostOnly => &[],
        Axpy | Copy | Scal | Rot | Dot | Nrm2 | Iamax => &[N],
    }
}

fn word_of(wanted: Argument, naming: &Naming, routine: Routine) -> usize {
    match naming.places(routine).find(|found| found.0 == wanted) {
        Some((_, Place::Word(word))) => word,
        _ => panic!("{} has no {wanted:?}", routine.name()),
    }
}

fn main() {
    let (mut entries, mut stubs, mut count) = (String::new(), String::new(), 0);
    let mut names = Vec::new();
    for (index, naming) in NAMINGS.iter().enumerate() {
        for routine in Routine::all() {
            let factors = factors(routine);
            let offsets = [0, 1, 2].map(|nth| {
                let word = factors
                    .get(nth)
                    .map_or(0, |it| word_of(*it, naming, routine));
                format!("Frame::offset({word}) as u16")
            });
            let (offsets, rank, words) = (offsets.join(", "), factors.len(), naming.words(routine));
            let (is_cblas, has_side) = (naming.is_cblas, factors.contains(&Argument::Side));
            entries += &format!(
                "Entry {{ routine: {routine:?}, naming: {index}, is_cblas: {is_cblas}, factors: [{offsets}], \
                 rank: {rank}, has_side: {has_side}, words: {words}, routes: List::new() }},\n"
            );
            stubs += &format!("stub!({}, {count});\n", naming.symbol(routine));
            names.push((naming.symbol(routine), routine, is_cblas));
            count += 1;
        }
    }
    names.sort_by(|one, other| one.0.cmp(&other.0));
    let entries = format!(
        "pub static ENTRIES: [Entry; {count}] = [\n{entries}];\n\
         /// Sorted, each with its routine and whether it is of CBLAS.\n\
         pub static NAMES: [(&str, Routine, bool); {count}] = {names:?};\n"
    );
    let folder = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    for (file, code) in [("entries.rs", entries), ("stubs.rs", stubs)] {
        std::fs::write(Path::new(&folder).join(file), code).expect("OUT_DIR is writable");
    }
    println!("cargo::rerun-if-changed=build.rs");
    // Lazy binding would run the loader from inside `malloc`.
    for flag in ["-Bsymbolic-functions", "-z,nodelete", "-z,now"] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{flag}");
    }
}
