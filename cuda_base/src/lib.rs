//! Procedural macros that turn an API's declarations and their annotations into code.
//!
//! `header` reads the declarations and `rules` the annotations. `resolve` joins them into the
//! model of `shape`, from which `tables`, `stubs` and `methods` write code.

mod header;
mod library;
mod methods;
mod resolve;
mod rules;
mod shape;
mod signatures;
mod stubs;
mod tables;

use proc_macro::TokenStream;

/// Expands to the tables that drive the encoder and the `CudaDisplay` formatter of every function.
#[proc_macro]
pub fn api_tables(_: TokenStream) -> TokenStream {
    expand(tables::generate)
}

/// Expands to one exported, forwarding stub for every function, and the table of their addresses.
#[proc_macro]
pub fn forwarding_stubs(_: TokenStream) -> TokenStream {
    expand(stubs::generate)
}

/// Expands to one typed trait method for every exported function.
#[proc_macro]
pub fn driver_methods(_: TokenStream) -> TokenStream {
    expand(methods::generate)
}

/// Expands to an array of every function's symbol as a C string, by id.
#[proc_macro]
pub fn driver_symbols(_: TokenStream) -> TokenStream {
    expand(methods::symbols)
}

/// Expands to the tables of a library. It takes the folder with the library's declarations and ids,
/// and then its files of annotations. The paths start at the calling crate.
#[proc_macro]
pub fn library_tables(paths: TokenStream) -> TokenStream {
    or_error(library::tables(paths.into()))
}

/// Expands to a stub for each way in which a library's functions take their arguments, and the table
/// of each function's stub. It takes the same folder.
#[proc_macro]
pub fn library_stubs(folder: TokenStream) -> TokenStream {
    or_error(library::stubs(folder.into()))
}

fn expand(generate: fn(&shape::Api) -> proc_macro2::TokenStream) -> TokenStream {
    let declarations = concat!(
        include_str!("../../cuda_types/src/generated/types.rs"),
        include_str!("../../cuda_types/src/generated/functions.rs"),
        include_str!("../annotations/private.rs"),
    );
    let annotations = concat!(
        include_str!("../annotations/types.txt"),
        include_str!("../annotations/parameters.txt"),
        include_str!("../annotations/roles.txt"),
    );
    let ids = include_str!("../function_ids.txt");
    or_error(resolve::api(declarations, annotations, ids).map(|api| generate(&api)))
}

fn or_error(code: Result<proc_macro2::TokenStream, String>) -> TokenStream {
    code.unwrap_or_else(|message| quote::quote!(compile_error!(#message);))
        .into()
}
