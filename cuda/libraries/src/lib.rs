//! The tables of the libraries above the driver.
//!
//! `declared/` holds what `cargo xtask bindgen` makes of their headers, and `annotations/` what the
//! headers do not say. To add a library, see `docs/development.md`.

#![forbid(unsafe_code)]

use cuda_api::library::{self, FAMILIES, Function};
use std::collections::HashMap;
use std::sync::LazyLock;

/// Calls a macro with each library's module, folder and annotations, in the order of [`FAMILIES`].
#[macro_export]
macro_rules! each_library {
    ($macro:ident) => {
        $macro! {
            0 cublas "../libraries/declared/cublas" "annotations/cublas.txt";
            1 cublas_lt "../libraries/declared/cublas_lt" "annotations/cublas_lt.txt";
            2 cudnn8 "../libraries/declared/cudnn8" "annotations/cudnn.txt";
            3 cudnn9 "../libraries/declared/cudnn9" "annotations/cudnn.txt";
            4 cufft "../libraries/declared/cufft" "annotations/cufft.txt";
            5 cusparse "../libraries/declared/cusparse" "annotations/cusparse.txt";
            6 nvml "../libraries/declared/nvml" "annotations/nvml.txt";
            7 nccl "../libraries/declared/nccl" "annotations/nccl.txt";
        }
    };
}

macro_rules! tables {
    ($($family:literal $module:ident $folder:literal $annotations:literal;)*) => {
        $(
            #[allow(missing_docs, non_upper_case_globals)]
            pub mod $module {
                use cuda_api::library::{self, Role};
                #[allow(unused_imports, reason = "not every library has a role with operands")]
                use cuda_api::{Argument, schema::*};

                #[allow(non_camel_case_types, non_snake_case, clippy::all)]
                pub mod types {
                    include!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $folder, "/types.rs"));
                }

                const FAMILY: usize = $family;
                cuda_base::library_tables!($folder, $annotations);
            }
        )*

        /// The functions of each row of [`FAMILIES`], in the order of their ids.
        pub static FUNCTIONS: [&[Function]; FAMILIES.len()] = [$(&$module::FUNCTIONS),*];
    };
}

each_library!(tables);

/// The library's function with this id.
#[inline]
pub fn function(id: u16) -> Option<&'static Function> {
    let (family, index) = library::place(id)?;
    FUNCTIONS.get(family)?.get(index)
}

/// All functions.
pub fn all() -> impl Iterator<Item = &'static Function> {
    FUNCTIONS.iter().copied().flatten()
}

/// The functions with this name: one for each version of its library's header, the newest first.
pub fn named(name: &str) -> &'static [&'static Function] {
    static ALL: LazyLock<HashMap<&str, Vec<&Function>>> = LazyLock::new(|| {
        let mut found = HashMap::<_, Vec<_>>::new();
        all().for_each(|one| found.entry(one.signature.name).or_default().insert(0, one));
        found
    });
    ALL.get(name).map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_table_is_in_the_row_of_its_family() {
        for (family, functions) in FAMILIES.iter().zip(FUNCTIONS) {
            for one in functions {
                let start = if family.name == "cublasLt" {
                    family.name
                } else {
                    family.prefix
                };
                assert!(
                    one.signature.name.starts_with(start),
                    "{}",
                    one.signature.name
                );
                assert!(std::ptr::eq(function(one.signature.id).unwrap(), one));
                assert!(one.signature.parameters.len() <= trace_format::limits::WORDS);
            }
        }
    }

    /// Traces hold these ids.
    #[test]
    fn ids_keep_their_functions() {
        let counts = [590, 54, 264, 243, 56, 465, 437, 72];
        let released = FUNCTIONS
            .iter()
            .zip(counts)
            .flat_map(|(all, count)| &all[..count]);
        let bytes = released.flat_map(|one| one.signature.name.bytes().chain([0]));
        let hash = bytes.fold(0u64, |hash, byte| {
            hash.wrapping_mul(131).wrapping_add(byte.into())
        });
        assert_eq!(hash, 0x43efcddfb71a715e);
    }
}
