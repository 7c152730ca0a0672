//! Gives every parameter and field a shape, from its annotation or from a safe default.

use super::pointers::Pointers;
use super::scope::{Result, Scope, spec_of};
use crate::header::{Header, Member, Type};
use crate::rules::{Cases, Length, Rule, Spec, fits};
use crate::shape::{Api, Count, Field, Offset, Shape, Sibling, When};

pub const IN: When = When {
    before: true,
    after: false,
    on_failure: false,
};
const OUT: When = When {
    before: false,
    after: true,
    on_failure: false,
};

/// Handles that the header declares as plain integers.
const INTEGER_HANDLES: [&str; 4] = [
    "CUtexObject",
    "CUsurfObject",
    "CUmemGenericAllocationHandle",
    "CUgraphConditionalHandle",
];

pub struct Resolver<'a> {
    pub header: &'a Header,
    pub rules: &'a [Rule],
    pub pointers: Pointers,
    pub api: Api,
    pub errors: Vec<String>,
}

fn is_padding(name: &str) -> bool {
    ["reserved*", "pad", "padding*", "_*"]
        .iter()
        .any(|pattern| fits(pattern, name))
}

impl Resolver<'_> {
    pub fn fields(&mut self, scope: Scope) -> Vec<Field> {
        let rules = scope.rules(self.rules);
        let mut fields = Vec::new();
        // Convolutions have padding of another kind.
        let may_pad = !scope.function || self.pointers == Pointers::Annotated;
        for (index, member) in scope.members.iter().enumerate() {
            let shape = match spec_of(&rules, &member.name) {
                Some(spec) => self.annotated(scope, &member.ty, spec),
                None if may_pad && is_padding(&member.name) => Ok(Shape::Nothing),
                None => self.by_default(scope, member),
            };
            match shape {
                Ok(Shape::Nothing) if !scope.function => {}
                Ok(shape) => fields.push(Field {
                    name: if member.name == "anonymous" {
                        String::new()
                    } else {
                        member.name.clone()
                    },
                    offset: scope.offset(index),
                    shape,
                }),
                Err(why) => self
                    .errors
                    .push(format!("{}.{}: {why}", scope.owner, member.name)),
            }
        }
        fields
    }

    fn by_default(&mut self, scope: Scope, member: &Member) -> Result<Shape> {
        let plain = self.plain(&member.ty);
        let (Err(_), Type::Pointer { constant, to }) = (&plain, self.header.underlying(&member.ty))
        else {
            return plain;
        };
        let plain = match self.pointers {
            Pointers::Annotated => plain,
            _ => Ok(Shape::Address),
        };
        if !self.pointers.follows(self.header, scope, member, to) {
            return plain;
        }
        let is_output = self.header.record(to).is_none() || scope.owner.contains("Get");
        let item = self.plain(to)?;
        let is_buffer = matches!(item, Shape::Address | Shape::Signed(1));
        if !scope.function
            || is_buffer
            || scope.has_count_for(&member.name)
            || !(*constant || is_output)
        {
            return plain;
        }
        let when = if *constant { IN } else { OUT };
        Ok(Shape::Pointer {
            when,
            by_value: false,
            count: Count::One,
            item: Box::new(item),
        })
    }

    /// The shape of a type that needs no annotation.
    fn plain(&mut self, ty: &Type) -> Result<Shape> {
        let header = self.header;
        let name = match ty {
            Type::Callback => return Ok(Shape::Address),
            Type::Array(item, count) => {
                return Ok(Shape::Array(Box::new(self.plain(item)?), *count));
            }
            Type::Pointer { constant, to } => {
                return match header.underlying(to) {
                    Type::Named(name) if name == "c_void" => Ok(Shape::Address),
                    Type::Named(name) if name == "c_char" && *constant => Ok(Shape::Pointer {
                        when: IN,
                        by_value: false,
                        count: Count::One,
                        item: Box::new(Shape::Text),
                    }),
                    _ => Err("this pointer has no safe default: annotate it".to_owned()),
                };
            }
            Type::Named(name) => name.as_str(),
        };
        let is_opaque = |to: &Type| {
            matches!(to, Type::Named(name) if header.records.contains_key(name))
                && header.record(to).is_none()
        };
        // A library may show the size of a descriptor, so that programs can keep one on the stack.
        let is_library = self.pointers != Pointers::Annotated;
        Ok(match name {
            "CUdeviceptr" => Shape::Device(8),
            "CUdeviceptr_v1" => Shape::Device(4),
            "CUuuid" => Shape::Uuid,
            "c_uchar" | "u8" => Shape::Unsigned(1),
            "c_ushort" | "u16" => Shape::Unsigned(2),
            "c_uint" | "u32" => Shape::Unsigned(4),
            "c_ulong" | "c_ulonglong" | "u64" | "usize" => Shape::Unsigned(8),
            "c_char" | "i8" => Shape::Signed(1),
            "i16" => Shape::Signed(2),
            "c_int" | "i32" => Shape::Signed(4),
            "c_long" | "c_longlong" | "i64" => Shape::Signed(8),
            "f32" => Shape::Float(4),
            "f64" => Shape::Float(8),
            _ if INTEGER_HANDLES.contains(&name) => Shape::Handle(name.to_owned()),
            _ if header.enums.contains_key(name) => Shape::Named(4, self.names(name)?),
            _ => match header.aliases.get(name) {
                Some(Type::Pointer { to, .. }) if is_library || is_opaque(to) => {
                    Shape::Handle(name.to_owned())
                }
                Some(alias) => self.plain(alias)?,
                None => self.record(name)?,
            },
        })
    }

    fn record(&mut self, name: &str) -> Result<Shape> {
        let record = self
            .header
            .records
            .get(name)
            .ok_or(format!("the type {name} is unknown"))?;
        if let [
            Member {
                ty: Type::Array(..),
                ..
            },
        ] = record.members.as_slice()
        {
            return Ok(Shape::Bytes(Some(name.to_owned())));
        }
        if record.union && self.pointers != Pointers::Annotated {
            return Ok(Shape::Bytes(Some(name.to_owned())));
        }
        if !self.api.structs.contains_key(name) {
            let scope = Scope {
                owner: name,
                members: &record.members,
                function: false,
            };
            let fields = if record.union {
                let spec = spec_of(&scope.rules(self.rules), "anonymous");
                let spec = spec.ok_or("this union needs a tag: annotate it")?;
                let shape = self.annotated(scope, &Type::Named(name.to_owned()), spec)?;
                vec![Field {
                    name: String::new(),
                    offset: Offset::Bytes(0),
                    shape,
                }]
            } else {
                self.fields(scope)
            };
            self.api.structs.insert(name.to_owned(), fields);
        }
        Ok(Shape::Struct(name.to_owned()))
    }

    /// Registers the names of an enum, or of the constants that fit a pattern.
    pub fn names(&mut self, source: &str) -> Result<String> {
        let ty = Type::Named(source.to_owned());
        let (key, values): (_, Vec<_>) = match self.header.enumeration(&ty) {
            Some((name, values)) => (name, values.to_vec()),
            None => (
                source.trim_end_matches('*'),
                self.header
                    .constants
                    .iter()
                    .filter(|(name, _)| fits(source, name))
                    .cloned()
                    .collect(),
            ),
        };
        if values.is_empty() {
            return Err(format!("{source} names no values"));
        }
        self.api.names.insert(key.to_owned(), values);
        Ok(key.to_owned())
    }

    /// A sibling, and the type of the value that it gives.
    fn sibling<'s>(&mut self, scope: Scope<'s>, name: &str) -> Result<(Sibling, &'s Type)> {
        let index = scope.index(name)?;
        let (indirect, ty) = match &scope.members[index].ty {
            Type::Pointer { to, .. } => (true, &**to),
            direct => (false, direct),
        };
        let size = self
            .plain(ty)?
            .scalar_size()
            .ok_or(format!("{name} is no number"))?;
        Ok((
            Sibling {
                offset: scope.offset(index),
                size,
                indirect,
            },
            ty,
        ))
    }

    fn count(&mut self, scope: Scope, length: Option<&Length>) -> Result<Count> {
        let Some(&Length {
            ref source,
            minus,
            divisor,
        }) = length
        else {
            return Ok(Count::One);
        };
        Ok(match source.parse() {
            Ok(fixed) => Count::Fixed(fixed),
            Err(_) => Count::By {
                sibling: self.sibling(scope, source)?.0,
                minus,
                divisor,
            },
        })
    }

    fn annotated(&mut self, scope: Scope, ty: &Type, spec: &Spec) -> Result<Shape> {
        let width = |this: &mut Self| {
            this.plain(ty)
                .ok()
                .filter(|shape| !matches!(shape, Shape::Address))?
                .scalar_size()
        };
        Ok(match spec {
            Spec::Address => Shape::Address,
            Spec::Nothing => Shape::Nothing,
            Spec::Text(_) | Spec::JitLog => Shape::Text,
            Spec::Bytes(_) => Shape::Bytes(None),
            Spec::Flags(source) => Shape::Flags(width(self).unwrap_or(4), self.names(source)?),
            Spec::Type(name) => match self.plain(&Type::Named(name.clone()))? {
                Shape::Named(size, names) => Shape::Named(width(self).unwrap_or(size), names),
                shape => shape,
            },
            Spec::Kernel(names) => {
                let siblings = names.iter().map(|name| Ok(self.sibling(scope, name)?.0));
                Shape::Kernel(siblings.collect::<Result<_>>()?)
            }
            Spec::Member(_) => Shape::Choice {
                union: self.header.record(ty).map(|(name, _)| name.to_owned()),
                tag: Sibling {
                    offset: Offset::Bytes(0),
                    size: 0,
                    indirect: false,
                },
                cases: Vec::new(),
                otherwise: Some(Box::new(self.case(scope, ty, spec)?)),
            },
            Spec::Scalar(spec) => self.annotated(scope, ty, spec)?,
            Spec::Choice { tag, cases } => self.choice(scope, ty, tag, cases)?,
            Spec::Pointer { when, length, item } => {
                let void = Type::Named("c_void".to_owned());
                let to = match self.header.underlying(ty) {
                    Type::Pointer { to, .. } => to,
                    _ => &void,
                };
                let count = match item.as_deref() {
                    Some(Spec::Text(length)) => self.count(scope, length.as_ref())?,
                    Some(Spec::Bytes(length)) => self.count(scope, Some(length))?,
                    Some(Spec::JitLog) => {
                        let options = self
                            .sibling(scope, "options")
                            .or_else(|_| self.sibling(scope, "jitOptions"))?;
                        Count::JitLog { options: options.0 }
                    }
                    _ => self.count(scope, length.as_ref())?,
                };
                let item = match item {
                    Some(spec) => self.annotated(scope, to, spec)?,
                    None => self.plain(to)?,
                };
                Shape::Pointer {
                    when: *when,
                    by_value: false,
                    count,
                    item: Box::new(item),
                }
            }
        })
    }

    fn choice(&mut self, scope: Scope, ty: &Type, tag: &str, written: &Cases) -> Result<Shape> {
        let (sibling, tag_type) = self.sibling(scope, tag)?;
        let (_, values) = self
            .header
            .enumeration(tag_type)
            .ok_or(format!("{tag} is no enum"))?;
        let union = self.header.record(ty).map(|(name, _)| name.to_owned());
        // A member of a later header is shown as the union's bytes.
        let raw = |name| Field {
            name: "bytes".to_owned(),
            offset: Offset::Bytes(0),
            shape: Shape::Bytes(Some(name)),
        };
        let mut otherwise = union.clone().map(raw);
        let mut cases = Vec::new();
        for (patterns, spec) in written {
            let field = self.case(scope, ty, spec)?;
            for pattern in patterns {
                let before = cases.len();
                let fitting = values.iter().filter(|(name, _)| fits(pattern, name));
                cases.extend(fitting.map(|(_, value)| (*value, field.clone())));
                if pattern == "_" {
                    otherwise = Some(field.clone());
                } else if cases.len() == before {
                    return Err(format!("no value of {tag} fits {pattern}"));
                }
            }
        }
        Ok(Shape::Choice {
            union,
            tag: sibling,
            cases,
            otherwise: otherwise.map(Box::new),
        })
    }

    fn case(&mut self, scope: Scope, ty: &Type, spec: &Spec) -> Result<Field> {
        let (name, shape) = match spec {
            Spec::Member(name) => {
                let members = self
                    .header
                    .record(ty)
                    .map_or(&[][..], |(_, union)| &union.members);
                let member = members.iter().find(|member| member.name == *name);
                (
                    name.clone(),
                    self.plain(&member.ok_or(format!("the union has no {name}"))?.ty)?,
                )
            }
            _ => (
                String::new(),
                self.annotated(scope, &Type::Named("c_void".to_owned()), spec)?,
            ),
        };
        Ok(Field {
            name,
            offset: Offset::Bytes(0),
            shape,
        })
    }
}
