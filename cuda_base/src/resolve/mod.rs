//! Joins the declarations, the annotations and the list of ids into the model of the API.

mod pointers;
mod scope;
mod shapes;

use crate::header::{Header, Member, Type};
use crate::rules::{self, Fact, Spec};
use crate::shape::{Api, Count, Field, Function, Operand, Shape};
use pointers::Pointers;
use scope::{Result, Scope, spec_of};
use shapes::{IN, Resolver};

/// Joins declarations, annotations and the list of ids. The error lists everything that is wrong.
pub fn api(declarations: &str, annotations: &str, ids: &str) -> Result<Api> {
    let header = Header::parse(declarations)?;
    let rules = rules::parse(annotations)?;
    let is_about_the_api = |rule: &&rules::Rule| rule.owners == ["api"];
    let about: Vec<_> = rules.iter().filter(is_about_the_api).collect();
    let setting = |name| match spec_of(&about, name) {
        Some(Spec::Type(word)) => Some(word.as_str()),
        _ => None,
    };
    let mut resolver = Resolver {
        header: &header,
        rules: &rules,
        pointers: Pointers::named(setting("pointers"))?,
        api: Api::default(),
        errors: Vec::new(),
    };
    if let Some(status) = setting("status") {
        resolver.api.statuses = resolver.names(status)?;
    }
    if let Some(name) = setting("pending") {
        resolver.api.pending = Some(header.value(name).ok_or(format!("{name} is unknown"))?);
    }
    for symbol in ids.lines() {
        match header.functions.get(symbol) {
            Some(declared) => add_function(&mut resolver, symbol, declared),
            None => resolver
                .errors
                .push(format!("{symbol} has an id, so it must stay declared")),
        }
    }
    let Resolver {
        api, mut errors, ..
    } = resolver;
    let new = header
        .functions
        .keys()
        .filter(|symbol| !ids.lines().any(|id| id == *symbol));
    errors.extend(new.map(|symbol| format!("{symbol} has no id: append it to function_ids.txt")));
    let unused = rules.iter().filter(|rule| !rule.used.get());
    errors.extend(unused.map(|rule| {
        format!(
            "{} has nothing for {:?}",
            rule.owners.join(" | "),
            rule.fact
        )
    }));
    if errors.is_empty() {
        Ok(api)
    } else {
        Err(errors.join("\n"))
    }
}

fn add_function(resolver: &mut Resolver, symbol: &str, declared: &[Member]) {
    let scope = Scope {
        owner: symbol,
        members: declared,
        function: true,
    };
    let mut parameters = resolver.fields(scope);
    for Field { shape, .. } in &mut parameters {
        // A struct passed by value is recorded through the address of the stub's copy.
        if matches!(shape, Shape::Struct(_) | Shape::Bytes(_) | Shape::Uuid) {
            *shape = Shape::Pointer {
                when: IN,
                by_value: true,
                count: Count::One,
                item: Box::new(shape.clone()),
            };
        }
    }
    let mut roles = Vec::new();
    for rule in scope.rules(resolver.rules) {
        let Fact::Role(role, names) = &rule.fact else {
            continue;
        };
        rule.used.set(true);
        let operand = |name: &String| match (scope.index(name), resolver.header.value(name)) {
            (Ok(index), _) => Operand::Argument(index),
            (_, Some(value)) => Operand::Number(value),
            _ if name == "first" => Operand::Argument(0),
            _ => Operand::Constant(name.clone()),
        };
        roles.push((role.clone(), names.iter().map(operand).collect()));
    }
    let rules = scope.rules(resolver.rules);
    let is_scalar = |&index: &usize| {
        matches!(
            spec_of(&rules, &declared[index].name),
            Some(Spec::Scalar(_))
        )
    };
    let result = resolver.header.results.get(symbol);
    let returns = match result.map(|ty| resolver.header.underlying(ty)) {
        Some(Type::Named(name)) if *name == resolver.api.statuses => "Status",
        Some(Type::Named(_)) => "Number",
        _ => "Other",
    };
    resolver.api.functions.push(Function {
        symbol: symbol.to_owned(),
        declared: declared.to_vec(),
        parameters,
        roles,
        returns,
        scalars: (0..declared.len()).filter(is_scalar).collect(),
    });
}

#[cfg(test)]
mod tests {
    fn errors(parameters: &str, annotations: &str) -> String {
        let header =
            format!("pub struct S {{ a: u32, b: u32 }} extern \"C\" {{ fn cuF({parameters}); }}");
        super::api(&header, annotations, "cuF")
            .err()
            .unwrap_or_default()
    }

    #[test]
    fn a_pointer_without_a_safe_default_fails_generation() {
        for parameters in [
            "p: *mut S",
            "p: *const u32, count: u32",
            "p: *mut *mut c_void",
            "p: *mut c_char",
        ] {
            assert!(
                errors(parameters, "").contains("cuF.p: this pointer has no safe default"),
                "{parameters}"
            );
            assert_eq!(errors(parameters, "cuF { p: address }"), "");
        }
        assert_eq!(
            errors(
                "a: *mut u32, b: *const S, c: *const c_char, d: *mut c_void",
                ""
            ),
            ""
        );
    }

    #[test]
    fn a_rule_that_matches_nothing_fails_generation() {
        assert!(errors("a: u32", "cuF { b: in }").contains("cuF has nothing for"));
        assert!(errors("a: *const u32", "cuF { a: in[n] }").contains("no sibling n"));
    }
}
