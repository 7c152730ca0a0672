//! Reads the files that the macros for a library are given.

use crate::header::Header;
use crate::{resolve, signatures, tables};
use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::Parser;
use syn::punctuated::Punctuated;

struct Files {
    declarations: String,
    ids: String,
    annotations: String,
    /// Has the compiler expand the macro again when a file changes.
    watch: TokenStream,
}

fn read(paths: TokenStream) -> Result<Files, String> {
    let paths = Punctuated::<syn::LitStr, syn::Token![,]>::parse_terminated.parse2(paths);
    let paths = paths.map_err(|error| error.to_string())?;
    let mut paths = paths.iter().map(syn::LitStr::value);
    let folder = paths.next().ok_or("name the library's folder")?;
    let root = std::env::var("CARGO_MANIFEST_DIR").map_err(|error| error.to_string())?;
    let mut watch = TokenStream::new();
    let mut text = |path: String| {
        let path = format!("{root}/{path}");
        watch.extend(quote!(
            const _: &[u8] = include_bytes!(#path);
        ));
        std::fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))
    };
    Ok(Files {
        declarations: text(format!("{folder}/types.rs"))?
            + &text(format!("{folder}/functions.rs"))?,
        ids: text(format!("{folder}/function_ids.txt"))?,
        annotations: paths.map(text).collect::<Result<_, _>>()?,
        watch,
    })
}

pub fn tables(paths: TokenStream) -> Result<TokenStream, String> {
    let files = read(paths)?;
    let api = resolve::api(&files.declarations, &files.annotations, &files.ids)?;
    let (watch, tables) = (files.watch, tables::of_library(&api));
    Ok(quote!(#watch #tables))
}

pub fn stubs(folder: TokenStream) -> Result<TokenStream, String> {
    let files = read(folder)?;
    let stubs = signatures::stubs(&Header::parse(&files.declarations)?, &files.ids)?;
    let watch = files.watch;
    Ok(quote!(#watch #stubs))
}
