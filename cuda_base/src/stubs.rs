//! Writes the exported stubs of `dump`.
//!
//! A stub turns its arguments into words, and hands them to one of the fast paths. Unless the words
//! will do for the real call, it also gives a closure that makes that with the very same arguments.

use crate::shape::{Api, Count, Function, Shape};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

pub fn generate(api: &Api) -> TokenStream {
    let stubs = api
        .functions
        .iter()
        .zip(0..)
        .map(|(function, id)| stub(function, id));
    let symbols = api
        .functions
        .iter()
        .map(|function| format_ident!("{}", function.symbol));
    let count = api.functions.len();
    quote! {
        #(#stubs)*
        /// The address of each stub, by function id.
        pub static STUBS: [Stub; #count] = [#(Stub(#symbols as *const ())),*];
    }
}

/// The fast path that was written for this one's signature.
fn path(symbol: &str) -> Option<TokenStream> {
    match symbol.trim_end_matches("_ptsz") {
        "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Some(quote!(launch)),
        "cuLaunchKernelEx" => Some(quote!(launch_ex)),
        "cuKernelGetName" | "cuFuncGetName" => Some(quote!(text::<0>)),
        "cuGetErrorName" | "cuGetErrorString" => Some(quote!(text::<1>)),
        "cuKernelGetFunction" => Some(quote!(function_of_kernel)),
        _ => None,
    }
}

/// Whether a function's arguments all travel in integer registers, as their words.
fn takes_six_words(function: &Function) -> bool {
    let is_word = |shape: &Shape| match *shape {
        Shape::Unsigned(_)
        | Shape::Pointer {
            by_value: false, ..
        } => true,
        Shape::Float(_) => false,
        // A narrower one would have to be extended with its sign.
        _ => shape.scalar_size().is_some_and(|size| size >= 4),
    };
    function.parameters.len() <= 6 && function.parameters.iter().all(|one| is_word(&one.shape))
}

/// What the runtime, cuBLAS, cuDNN and NCCL call around launches. These stubs lie side by side.
const FREQUENT: &[&str] = &[
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuCtxGetDevice_v2",
    "cuCtxGetLimit",
    "cuDeviceGet",
    "cuDevicePrimaryCtxGetState",
    "cuDriverGetVersion",
    "cuEventRecord",
    "cuGetErrorString",
    "cuKernelGetAttribute",
    "cuKernelGetFunction",
    "cuKernelSetAttribute",
    "cuLaunchKernel",
    "cuLaunchKernelEx",
    "cuMemcpyDtoDAsync_v2",
    "cuMemsetD8Async",
    "cuStreamIsCapturing",
    "cuStreamWaitEvent",
];

fn stub(function: &Function, id: u16) -> TokenStream {
    let symbol = format_ident!("{}", function.symbol);
    let export = function
        .private_name()
        .is_none()
        .then_some(quote!(#[unsafe(no_mangle)]));
    let names: Vec<_> = (0..function.declared.len())
        .map(|index| format_ident!("argument_{index}"))
        .collect();
    let types: Vec<TokenStream> = function
        .declared
        .iter()
        .map(|member| member.rust_type.clone())
        .collect();
    let words = function
        .parameters
        .iter()
        .zip(&names)
        .map(|(parameter, name)| match parameter.shape {
            Shape::Pointer { by_value: true, .. } => quote!(&raw const #name as u64),
            _ => quote!(word(#name)),
        });
    let invoke = quote!(|real: usize| {
        core::mem::transmute::<usize, unsafe extern "C-unwind" fn(#(#types),*) -> CUresult>(real)(#(#names),*).0
    });
    let call = if function.is_query() {
        let sizes = function
            .parameters
            .iter()
            .map(|parameter| match &parameter.shape {
                Shape::Pointer {
                    when,
                    count: Count::One,
                    item,
                    ..
                } if !when.before => item.scalar_size(),
                shape => shape.scalar_size().map(|_| 0),
            });
        let Some(sizes) = sizes.collect::<Option<Vec<_>>>() else {
            let message =
                format!("{symbol} cannot be a query: it takes more than numbers and their outputs");
            return quote!(compile_error!(#message););
        };
        quote!(fast::query(start, #id, [#(#words),*], &[#(#sizes),*], move #invoke))
    } else if let Some(path) = path(&function.symbol) {
        quote!(fast::#path(start, #id, &[#(#words),*]))
    } else if takes_six_words(function) {
        let count = names.len();
        let spare = (count..6).map(|_| quote!(0));
        quote!(fast::integers(start, #id, &[#(#words,)* #(#spare),*], #count))
    } else {
        quote!(fast::any(start, #id, &[#(#words),*], &#invoke))
    };
    let section = (FREQUENT.contains(&function.symbol.as_str()))
        .then_some(quote!(#[unsafe(link_section = "cutape_hot")]));
    quote! {
        #export
        #section
        unsafe extern "C-unwind" fn #symbol(#(#names: #types),*) -> CUresult {
            CUresult(unsafe { #call })
        }
    }
}
