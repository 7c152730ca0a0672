//! Writes the stubs of a library. All functions whose arguments travel alike share one.
//!
//! An integer or a pointer takes one register or stack slot whatever its width, so it is passed on
//! as the word that it came in.

use crate::header::{Header, Type};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

#[derive(Clone, Copy, PartialEq)]
enum Class<'a> {
    Word,
    Float(&'a str),
    Struct(&'a str),
}

fn class<'a>(header: &'a Header, ty: &'a Type) -> Class<'a> {
    match (header.record(ty), header.underlying(ty)) {
        (Some((name, _)), _) => Class::Struct(name),
        (None, Type::Named(name)) if name == "f32" || name == "f64" => Class::Float(name),
        _ => Class::Word,
    }
}

pub fn stubs(header: &Header, ids: &str) -> Result<TokenStream, String> {
    let (mut signatures, mut table) = (Vec::new(), Vec::new());
    for symbol in ids.lines() {
        let declared = (header.functions.get(symbol)).ok_or(format!("{symbol} is not declared"))?;
        if (header.results.get(symbol)).is_some_and(|ty| class(header, ty) != Class::Word) {
            return Err(format!("{symbol} returns what is no integer or pointer"));
        }
        let signature: Vec<_> = declared.iter().map(|one| class(header, &one.ty)).collect();
        let index = signatures.iter().position(|known| *known == signature);
        table.push(format_ident!("stub_{}", index.unwrap_or(signatures.len())));
        signatures.extend(index.is_none().then_some(signature));
    }
    let stubs = signatures
        .iter()
        .enumerate()
        .map(|(index, one)| stub(index, one));
    Ok(quote! {
        #(#stubs)*
        pub static STUBS: &[Stub] = &[#(Stub(#table as *const ())),*];
    })
}

fn stub(index: usize, signature: &[Class]) -> TokenStream {
    let stub = format_ident!("stub_{index}");
    let names: Vec<_> = (0..signature.len())
        .map(|index| format_ident!("argument_{index}"))
        .collect();
    let types: Vec<_> = (signature.iter())
        .map(|class| match class {
            Class::Word => format_ident!("u64"),
            Class::Float(name) | Class::Struct(name) => format_ident!("{name}"),
        })
        .collect();
    let words = signature
        .iter()
        .zip(&names)
        .map(|(class, name)| match class {
            Class::Word => quote!(#name),
            Class::Float(_) => quote!(u64::from(#name.to_bits())),
            Class::Struct(_) => quote!(&raw const #name as u64),
        });
    quote! {
        unsafe extern "C-unwind" fn #stub(#(#names: #types),*) -> u64 {
            unsafe {
                forward(&mut [#(#words),*], &|real| {
                    core::mem::transmute::<usize, unsafe extern "C-unwind" fn(#(#types),*) -> u64>(real)(#(#names),*)
                })
            }
        }
    }
}
