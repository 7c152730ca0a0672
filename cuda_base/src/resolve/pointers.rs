//! Decides whether a pointer that has no annotation is followed.

use super::scope::{Result, Scope};
use crate::header::{Header, Member, Type};

/// What an API's pointers are, unless a rule says otherwise.
#[derive(Clone, Copy, PartialEq)]
pub enum Pointers {
    /// Any that has no safe default needs a rule.
    Annotated,
    /// They lead to the host's memory.
    Host,
    /// Most lead to a device's memory, or to managed memory that a read would move.
    Device,
}

impl Pointers {
    pub fn named(name: Option<&str>) -> Result<Self> {
        match name {
            None => Ok(Self::Annotated),
            Some("host") => Ok(Self::Host),
            Some("device") => Ok(Self::Device),
            Some(other) => Err(format!("pointers are `host` or `device`, not `{other}`")),
        }
    }

    /// Whether a parameter that points to `to` may be taken for one input or output.
    pub fn follows(self, header: &Header, scope: Scope, member: &Member, to: &Type) -> bool {
        let is_output = matches!(
            member.ty,
            Type::Pointer {
                constant: false,
                ..
            }
        );
        match (self, header.underlying(to)) {
            (Self::Annotated, _) => true,
            (Self::Host, _) => is_flat(header, to),
            (Self::Device, Type::Pointer { .. }) => is_output && matches!(to, Type::Named(_)),
            (Self::Device, Type::Named(name)) => {
                let is_setting = name == "usize" || header.enums.contains_key(name);
                let is_answer = scope.owner.contains("Get") && header.record(to).is_none();
                is_output && (is_setting || is_answer)
            }
            (Self::Device, _) => false,
        }
    }
}

/// Whether a type is a number, a handle, or a struct of numbers whose size no `version` gives.
fn is_flat(header: &Header, ty: &Type) -> bool {
    let Some((_, record)) = header.record(ty) else {
        return !matches!(ty, Type::Pointer { .. } | Type::Array(..));
    };
    let is_fixed = |member: &Member| member.name != "version" && is_flat(header, &member.ty);
    !record.union && record.members.iter().all(is_fixed)
}
