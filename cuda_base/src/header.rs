//! Reads bindgen's declarations into plain data.

use proc_macro2::TokenStream;
use quote::ToTokens;
use std::collections::HashMap;
use syn::{Expr, FnArg, ForeignItem, ImplItem, Item, UseTree};

/// A C type, with aliases not yet followed.
#[derive(Clone, Debug)]
pub enum Type {
    Named(String),
    Pointer { constant: bool, to: Box<Type> },
    Array(Box<Type>, usize),
    Callback,
}

/// A field or a parameter.
#[derive(Clone, Debug)]
pub struct Member {
    /// As bindgen spells it.
    pub rust_name: String,
    /// As the header spells it.
    pub name: String,
    pub ty: Type,
    pub rust_type: TokenStream,
}

#[derive(Debug)]
pub struct Record {
    pub union: bool,
    pub members: Vec<Member>,
}

#[derive(Default)]
pub struct Header {
    pub aliases: HashMap<String, Type>,
    pub records: HashMap<String, Record>,
    pub enums: HashMap<String, Vec<(String, i64)>>,
    pub constants: Vec<(String, i64)>,
    pub functions: HashMap<String, Vec<Member>>,
    /// Of the functions that return something.
    pub results: HashMap<String, Type>,
}

impl Header {
    pub fn parse(source: &str) -> Result<Self, String> {
        let mut header = Self::default();
        for item in syn::parse_file(source)
            .map_err(|error| error.to_string())?
            .items
        {
            header.add(item);
        }
        Ok(header)
    }

    fn add(&mut self, item: Item) {
        let record = |union, fields: &syn::FieldsNamed| Record {
            union,
            members: fields
                .named
                .iter()
                .map(|field| member(&field.ident, &field.ty))
                .collect(),
        };
        match item {
            Item::Type(alias) => drop(
                self.aliases
                    .insert(alias.ident.to_string(), read_type(&alias.ty)),
            ),
            Item::Use(import) => {
                if let UseTree::Path(path) = import.tree
                    && let UseTree::Rename(names) = *path.tree
                {
                    self.aliases.insert(
                        names.rename.to_string(),
                        Type::Named(names.ident.to_string()),
                    );
                }
            }
            Item::Struct(syn::ItemStruct {
                ident,
                fields: syn::Fields::Named(fields),
                ..
            }) => {
                self.records
                    .insert(ident.to_string(), record(false, &fields));
            }
            Item::Union(union) => drop(
                self.records
                    .insert(union.ident.to_string(), record(true, &union.fields)),
            ),
            Item::Impl(block) => {
                let values = block.items.iter().filter_map(|item| match item {
                    ImplItem::Const(value) => {
                        Some((value.ident.to_string(), integer(&value.expr)?))
                    }
                    _ => None,
                });
                self.enums
                    .entry(block.self_ty.to_token_stream().to_string())
                    .or_default()
                    .extend(values);
            }
            Item::Const(constant) => {
                self.constants.extend(
                    integer(&constant.expr).map(|value| (constant.ident.to_string(), value)),
                );
            }
            Item::ForeignMod(block) => {
                for item in block.items {
                    let ForeignItem::Fn(function) = item else {
                        continue;
                    };
                    let parameters = function.sig.inputs.iter().filter_map(|input| match input {
                        FnArg::Typed(typed) => Some(member(&typed.pat, &typed.ty)),
                        FnArg::Receiver(_) => None,
                    });
                    let name = function.sig.ident.to_string();
                    self.functions.insert(name.clone(), parameters.collect());
                    if let syn::ReturnType::Type(_, result) = &function.sig.output {
                        self.results.insert(name, read_type(result));
                    }
                }
            }
            _ => {}
        }
    }

    /// The type behind all aliases.
    pub fn underlying<'a>(&'a self, mut ty: &'a Type) -> &'a Type {
        while let Type::Named(name) = ty
            && let Some(next) = self.aliases.get(name)
        {
            ty = next;
        }
        ty
    }

    /// The struct or union that a type is, unless the header hides its contents.
    pub fn record<'a>(&'a self, ty: &'a Type) -> Option<(&'a str, &'a Record)> {
        let Type::Named(name) = self.underlying(ty) else {
            return None;
        };
        let record = self.records.get(name)?;
        (record.members.first()?.rust_name != "_unused").then_some((name, record))
    }

    /// The value of a constant of any enum.
    pub fn value(&self, name: &str) -> Option<i64> {
        let mut all = self.enums.values().flatten();
        all.find(|(known, _)| known == name)
            .map(|(_, value)| *value)
    }

    /// The enum that a type is.
    pub fn enumeration<'a>(&'a self, ty: &'a Type) -> Option<(&'a str, &'a [(String, i64)])> {
        let Type::Named(name) = self.underlying(ty) else {
            return None;
        };
        Some((name, self.enums.get(name)?))
    }
}

fn member(name: &impl ToTokens, ty: &syn::Type) -> Member {
    let rust_name = name.to_token_stream().to_string();
    let name = match rust_name.starts_with("__bindgen_anon") {
        true => "anonymous",
        // bindgen adds an underscore to Rust's keywords.
        false => rust_name.trim_end_matches('_'),
    };
    Member {
        name: name.to_owned(),
        ty: read_type(ty),
        rust_type: ty.to_token_stream(),
        rust_name,
    }
}

fn read_type(ty: &syn::Type) -> Type {
    match ty {
        syn::Type::Ptr(pointer) => Type::Pointer {
            constant: ty
                .to_token_stream()
                .into_iter()
                .nth(1)
                .is_some_and(|word| word.to_string() == "const"),
            to: Box::new(read_type(&pointer.elem)),
        },
        syn::Type::Array(array) => Type::Array(
            Box::new(read_type(&array.elem)),
            integer(&array.len).unwrap_or(0) as usize,
        ),
        syn::Type::Path(path) => match path.path.segments.last() {
            Some(last) if last.ident != "Option" => Type::Named(last.ident.to_string()),
            _ => Type::Callback,
        },
        _ => Type::Callback,
    }
}

fn integer(expression: &Expr) -> Option<i64> {
    match expression {
        Expr::Lit(syn::ExprLit {
            lit: syn::Lit::Int(number),
            ..
        }) => number.base10_parse().ok(),
        Expr::Unary(negated) => Some(-integer(&negated.expr)?),
        Expr::Call(newtype) => integer(newtype.args.first()?),
        _ => None,
    }
}
