//! Writes the static tables of `cuda_api` and `cuda_libraries`.

use crate::shape::{Api, Count, Field, Function, Offset, Operand, Shape, Sibling, When};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

pub fn generate(api: &Api) -> TokenStream {
    let types = types(api, |name| !name.ends_with("_MASK"));
    let ids = api.functions.iter().zip(0u16..).map(|(function, id)| {
        let symbol = format_ident!("{}", function.symbol);
        quote!(pub const #symbol: u16 = #id;)
    });
    let functions = (api.functions.iter().zip(0u16..))
        .map(|(each, id)| function(api, each, quote!(#id), roles(each)));
    let count = api.functions.len();
    quote! {
        #types
        /// The id of each function.
        #[allow(missing_docs)]
        pub mod id { #(#ids)* }
        /// How many functions have an id.
        pub const FUNCTION_COUNT: usize = #count;
        /// Every function, by id.
        pub static FUNCTIONS: [Function; #count] = [#(#functions),*];
    }
}

/// `FAMILY`, the library's row in the table of families, must be in scope.
pub fn of_library(api: &Api) -> TokenStream {
    let types = types(api, |_| true);
    let functions = api.functions.iter().zip(0u16..).map(|(each, index)| {
        let (roles, returns) = (roles(each), format_ident!("{}", each.returns));
        let function = function(api, each, quote!(library::id(FAMILY, #index)), quote!());
        let scalars = mask(each.scalars.iter().copied());
        let narrow = each.parameters.iter().enumerate();
        let narrow = narrow.filter(|(_, one)| one.shape.scalar_size().is_some_and(|size| size < 8));
        let narrow: u64 = narrow.map(|(index, _)| 1 << index).sum();
        quote!(library::Function {
            signature: #function,
            statuses: &STATUSES,
            returns: library::Returns::#returns,
            scalars: #scalars,
            narrow: #narrow,
            roles: &[#roles],
        })
    });
    let names = names_table(&api.statuses);
    let pending = optional(
        api.pending
            .map(|value| value as u32)
            .map(|value| quote!(#value)),
    );
    let count = api.functions.len();
    quote! {
        #types
        static STATUSES: library::Statuses = library::Statuses { names: &#names, pending: #pending };
        pub(crate) static FUNCTIONS: [library::Function; #count] = [#(#functions),*];
    }
}

/// The tables of enums and structs. The module `types` must be in scope.
fn types(api: &Api, is_named: fn(&str) -> bool) -> TokenStream {
    let names = api.names.iter().map(|(name, values)| {
        let mut values: Vec<_> = values.iter().filter(|(name, _)| is_named(name)).collect();
        values.sort_by_key(|(_, value)| *value);
        values.dedup_by_key(|(_, value)| *value);
        let table = names_table(name);
        let values = values.iter().map(|(name, value)| quote!((#value, #name)));
        quote!(pub(crate) static #table: Names = Names(&[#(#values),*]);)
    });
    let structs = api.structs.iter().map(|(name, fields)| {
        let (table, size) = (struct_table(name), size_of(name));
        let fields = fields.iter().map(|each| field(api, each));
        quote!(static #table: Struct = Struct { size: #size, fields: &[#(#fields),*] };)
    });
    quote!(#(#names)* #(#structs)*)
}

/// No parameter after the first 32 can be followed.
fn mask(indexes: impl Iterator<Item = usize>) -> u32 {
    indexes
        .filter_map(|index| 1u32.checked_shl(index as u32))
        .sum()
}

/// Whether a parameter is followed at such a time.
fn is_followed(shape: &Shape, wanted: fn(When) -> bool) -> bool {
    match shape {
        Shape::Pointer { when, .. } => wanted(*when),
        Shape::Kernel(_) => wanted(When {
            before: true,
            after: false,
            on_failure: false,
        }),
        Shape::Choice { cases, .. } => cases
            .iter()
            .any(|(_, case)| is_followed(&case.shape, wanted)),
        _ => false,
    }
}

fn roles(function: &Function) -> TokenStream {
    let roles = function.roles.iter().map(|(role, operands)| {
        let role = format_ident!("{role}");
        let operands: Vec<_> = operands.iter().map(operand).collect();
        if operands.is_empty() {
            quote!(Role::#role)
        } else {
            quote!(Role::#role(#(#operands),*))
        }
    });
    quote!(#(#roles),*)
}

fn function(api: &Api, function: &Function, id: TokenStream, roles: TokenStream) -> TokenStream {
    let name = function.private_name().unwrap_or(function.symbol.clone());
    let parameters = function.parameters.iter().map(|each| field(api, each));
    let followed = |wanted: fn(When) -> bool| {
        let all = function.parameters.iter().enumerate();
        mask(all.filter_map(|(index, one)| is_followed(&one.shape, wanted).then_some(index)))
    };
    let (inputs, outputs) = (followed(|when| when.before), followed(|when| when.after));
    let failure_outputs = followed(|when| when.on_failure);
    quote!(Function {
        id: #id,
        name: #name,
        parameters: &[#(#parameters),*],
        inputs: #inputs,
        outputs: #outputs,
        failure_outputs: #failure_outputs,
        roles: &[#roles],
    })
}

fn operand(operand: &Operand) -> TokenStream {
    match operand {
        Operand::Argument(index) => quote!(Argument(#index)),
        Operand::Number(value) => quote!(#value),
        Operand::Constant(text) => text.parse().unwrap_or_default(),
    }
}

fn names_table(name: &str) -> Ident {
    format_ident!("NAMES_{name}")
}

fn struct_table(name: &str) -> Ident {
    format_ident!("STRUCT_{name}")
}

fn size_of(name: &str) -> TokenStream {
    let name = format_ident!("{name}");
    quote!(size_of::<types::#name>())
}

fn offset(offset: &Offset) -> TokenStream {
    match offset {
        Offset::Bytes(bytes) => quote!(#bytes),
        Offset::Field { record, field } => {
            let (record, field) = (format_ident!("{record}"), format_ident!("{field}"));
            quote!(core::mem::offset_of!(types::#record, #field))
        }
    }
}

fn sibling(
    Sibling {
        offset: at,
        size,
        indirect,
    }: &Sibling,
) -> TokenStream {
    let at = offset(at);
    quote!(Sibling { offset: #at, size: #size, indirect: #indirect })
}

fn optional(tokens: Option<TokenStream>) -> TokenStream {
    tokens.map_or(quote!(None), |tokens| quote!(Some(#tokens)))
}

fn field(api: &Api, field: &Field) -> TokenStream {
    let (name, at, leads_on) = (
        &field.name,
        offset(&field.offset),
        api.leads_on(&field.shape),
    );
    let shape = shape(api, &field.shape);
    quote!(Field { name: #name, offset: #at, leads_on: #leads_on, shape: #shape })
}

fn shape(api: &Api, of: &Shape) -> TokenStream {
    match of {
        Shape::Unsigned(size) => quote!(Shape::Unsigned(#size)),
        Shape::Signed(size) => quote!(Shape::Signed(#size)),
        Shape::Float(size) => quote!(Shape::Float(#size)),
        Shape::Address => quote!(Shape::Address),
        Shape::Device(size) => quote!(Shape::Device(#size)),
        Shape::Handle(name) => quote!(Shape::Handle(#name)),
        Shape::Uuid => quote!(Shape::Uuid),
        Shape::Text => quote!(Shape::Text),
        Shape::Nothing => quote!(Shape::Nothing),
        Shape::Named(size, names) => {
            let table = names_table(names);
            quote!(Shape::Named(#size, &#table))
        }
        Shape::Flags(size, names) => {
            let table = names_table(names);
            quote!(Shape::Flags(#size, &#table))
        }
        Shape::Bytes(like) => {
            let size = like.as_deref().map_or(quote!(1), size_of);
            quote!(Shape::Bytes(#size))
        }
        Shape::Array(item, count) => {
            let item = shape(api, item);
            quote!(Shape::Array(&#item, #count))
        }
        Shape::Struct(name) => {
            let table = struct_table(name);
            quote!(Shape::Struct(&#table))
        }
        Shape::Choice {
            union,
            tag,
            cases,
            otherwise,
        } => {
            // Values that are chosen by a tag but are no union lie in arrays of pointers.
            let size = union.as_deref().map_or(quote!(8), size_of);
            let tag = sibling(tag);
            let cases = cases.iter().map(|(value, case)| {
                let case = field(api, case);
                quote!((#value, #case))
            });
            let otherwise = optional(otherwise.as_ref().map(|case| field(api, case)));
            quote!(Shape::Choice(&Choice { size: #size, tag: #tag, cases: &[#(#cases),*], otherwise: #otherwise }))
        }
        Shape::Pointer {
            when: When { before, after, .. },
            by_value,
            count: how_many,
            item,
        } => {
            let (count, leads_on, item) = (count(how_many), api.leads_on(item), shape(api, item));
            quote!(Shape::Pointer(&Pointer {
                before: #before, after: #after, by_value: #by_value, count: #count, leads_on: #leads_on, item: #item,
            }))
        }
        Shape::Kernel(siblings) => {
            let [params, extra, other] =
                [0, 1, 2].map(|index| optional(siblings.get(index).map(|s| offset(&s.offset))));
            quote!(Shape::Kernel(&KernelUse { params: #params, extra: #extra, other_handle: #other }))
        }
    }
}

fn count(count: &Count) -> TokenStream {
    match count {
        Count::One => quote!(Count::One),
        Count::Fixed(count) => quote!(Count::Fixed(#count)),
        Count::By {
            sibling: by,
            minus,
            divisor,
        } => {
            let by = sibling(by);
            quote!(Count::By { sibling: #by, minus: #minus, divisor: #divisor })
        }
        Count::JitLog { options } => {
            let options = sibling(options);
            quote!(Count::JitLog { options: #options })
        }
    }
}
