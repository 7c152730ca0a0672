//! Writes the typed methods of `cuda_driver::DriverApi`, and the symbols that they call.

use crate::shape::Api;
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};
use std::ffi::CString;

pub fn generate(api: &Api) -> TokenStream {
    let exported = (api.functions.iter().zip(0u16..))
        .filter(|(function, _)| function.private_name().is_none());
    let methods = exported.map(|(function, id)| {
        let symbol = format_ident!("{}", function.symbol);
        let names: Vec<_> = (function.declared.iter())
            .map(|member| format_ident!("{}", member.rust_name))
            .collect();
        let types: Vec<_> = (function.declared.iter())
            .map(|member| &member.rust_type)
            .collect();
        quote! {
            unsafe fn #symbol(&self, #(#names: #types),*) -> Result<(), CallError> {
                call(self, #id, |real| unsafe {
                    transmute::<usize, unsafe extern "C" fn(#(#types),*) -> CUresult>(real)(#(#names),*)
                })
            }
        }
    });
    quote!(#(#methods)*)
}

pub fn symbols(api: &Api) -> TokenStream {
    let symbols = (api.functions.iter())
        .map(|function| Literal::c_string(&CString::new(&*function.symbol).unwrap_or_default()));
    quote!([#(#symbols),*])
}
