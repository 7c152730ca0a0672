//! Checks kernels, functions and prototypes, and remembers their signatures for calls.

use super::Checker;
use super::declaration::{describe, type_fault};
use super::scope::{Role, Symbol, Variable};
use crate::ast::{Declaration, Function, FunctionKind, Linkage, Space, Text};
use crate::diagnostic::{Severity, quoted};

pub(super) struct Callee<'a> {
    pub name: Text<'a>,
    pub kind: FunctionKind,
    pub returns: Vec<Variable>,
    pub parameters: Vec<Variable>,
    linkage: Option<Linkage>,
    defined: bool,
    pub is_called: bool,
}

impl Callee<'_> {
    /// Whether it is called, and only another module can define it.
    pub fn needs_linking(&self) -> bool {
        let is_missing = !self.defined && self.linkage == Some(Linkage::Extern);
        is_missing && self.is_called && !is_built_in(&self.name)
    }
}

/// Each directive of a header: whether it is for kernels, and what it needs.
const DIRECTIVES: &[(&str, bool, &str)] = &[
    (".maxnreg", true, ""),
    (".maxntid", true, ""),
    (".reqntid", true, "2.1"),
    (".minnctapersm", true, ""),
    (".maxnctapersm", true, ""),
    (".reqnctapercluster", true, "7.8 90"),
    (".explicitcluster", true, "7.8 90"),
    (".maxclusterrank", true, "7.8 90"),
    (".blocksareclusters", true, "9.0 90"),
    (".minperctamemory", true, "9.4"),
    (".noreturn", false, "6.4 30"),
    (".abi_preserve", false, "9.0 80"),
    (".abi_preserve_control", false, "9.0 80"),
];

const CONFLICTS: &[[&str; 2]] = &[
    [".maxntid", ".reqntid"],
    [".maxclusterrank", ".reqnctapercluster"],
];

/// Whether the driver supplies this function.
fn is_built_in(name: &str) -> bool {
    const NAMES: [&str; 6] = [
        "vprintf",
        "vfprintf",
        "malloc",
        "free",
        "__assertfail",
        "__profile",
    ];
    const FAMILIES: [&str; 7] = [
        "__cuda_syscall",
        "cnp",
        "cudaGraph",
        "cudaFabric",
        "cudaSubgrid",
        "cudaDeviceMemcpy",
        "cudaResizeSharedMemory",
    ];
    NAMES.contains(&name) || FAMILIES.iter().any(|start| name.starts_with(start))
}

fn described(declarations: &[Declaration<'_>], role: Role) -> Vec<Variable> {
    declarations
        .iter()
        .filter_map(|declaration| Some(describe(declaration, declaration.variables.first()?, role)))
        .collect()
}

fn same_types(a: &[Variable], b: &[Variable]) -> bool {
    let key = |variable: &Variable| (variable.ty, variable.vector, variable.size);
    a.iter().map(key).eq(b.iter().map(key))
}

impl<'a> Checker<'a> {
    pub(super) fn function(&mut self, function: &Function<'a>) {
        let (span, in_module) = (self.span, self.scopes.is_module());
        let parameters = function.parameters.as_deref().unwrap_or_default();
        if in_module {
            self.reported = Default::default();
        }
        match function.invalid_header {
            Some(header) => self.excuse_names_in(header),
            None => self.declare_function(function, parameters),
        }
        if in_module && let Some(&Symbol::Function(index)) = self.scopes.find(&function.name) {
            self.shared.current = Some(index);
        }
        if function.kind == FunctionKind::Kernel && function.body.is_some() {
            self.parameters_fit(&function.name, &described(parameters, Role::Input));
        }
        self.scopes.open();
        for (declarations, role) in [
            (&function.returns[..], Role::Result),
            (parameters, Role::Input),
        ] {
            declarations
                .iter()
                .for_each(|declaration| self.parameter(function, declaration, role));
        }
        self.directives(function);
        self.statements(function.body.as_deref().unwrap_or_default());
        self.scopes.close();
        if in_module {
            self.shared.current = None;
            self.debug.end_function(span.end);
        }
    }

    fn declare_function(&mut self, function: &Function<'a>, parameters: &[Declaration<'a>]) {
        let name = &function.name;
        let mut callee = Callee {
            name: name.clone(),
            kind: function.kind,
            returns: described(&function.returns, Role::Result),
            parameters: described(parameters, Role::Input),
            linkage: function.linkage,
            defined: function.body.is_some(),
            is_called: false,
        };
        let mut fault = (callee.defined && callee.linkage == Some(Linkage::Extern))
            .then_some("is `.extern`, so it cannot have a body");
        match self.scopes.find(name) {
            Some(&Symbol::Function(index)) if function.kind != FunctionKind::Prototype => {
                let earlier = &mut self.functions[index];
                if earlier.defined && self.scopes.is_module() {
                    fault = Some("is already defined");
                } else if earlier.kind != callee.kind
                    || !same_types(&earlier.returns, &callee.returns)
                    || !same_types(&earlier.parameters, &callee.parameters)
                {
                    fault = Some("was declared with other parameters");
                    self.scopes.declare(name, None, Symbol::Unknown);
                } else if callee.defined
                    && callee.linkage.is_some()
                    && callee.linkage != earlier.linkage
                {
                    fault = Some("was declared with another linkage");
                }
                callee.defined |= earlier.defined;
                callee.is_called = earlier.is_called;
                *earlier = callee;
            }
            _ => {
                let index = self.functions.len();
                self.functions.push(callee);
                let is_prototype = function.kind == FunctionKind::Prototype;
                self.declare(
                    name,
                    None,
                    if is_prototype {
                        Symbol::Callees(Some(index))
                    } else {
                        Symbol::Function(index)
                    },
                );
            }
        }
        if let Some(fault) = fault {
            self.error(name, format!("{} {fault}", quoted(name)));
        }
    }

    fn parameter(&mut self, function: &Function<'a>, declaration: &Declaration<'a>, role: Role) {
        let Some(variable) = declaration.variables.first() else {
            return;
        };
        let (name, is_kernel) = (&variable.name, function.kind == FunctionKind::Kernel);
        self.span = self.span_of(name);
        self.type_is_available(declaration);
        let fault = type_fault(declaration, variable).or(match declaration.space {
            Space::Param if is_kernel && variable.dimensions.contains(&None) => {
                Some("is a kernel parameter, so it needs a size")
            }
            Space::Param | Space::Reg if !is_kernel && declaration.pointee.ptr => {
                Some("cannot have `.ptr`, which is for kernel parameters")
            }
            Space::Param => None,
            _ if is_kernel => Some("is a kernel parameter, so it must be in `.param`"),
            Space::Reg => None,
            _ => Some("is a parameter, so it must be in `.param` or `.reg`"),
        });
        if let Some(fault) = fault {
            self.error(name, format!("{} {fault}", quoted(name)));
            self.scopes.declare(name, variable.count, Symbol::Unknown);
        } else if function.body.is_some() {
            self.declare(
                name,
                variable.count,
                Symbol::Variable(describe(declaration, variable, role)),
            );
        }
    }

    fn directives(&mut self, function: &Function<'a>) {
        let is_kernel = function.kind == FunctionKind::Kernel;
        for directive in &function.directives {
            let name = &directive.name;
            let Some(&(_, for_kernels, needs)) =
                DIRECTIVES.iter().find(|(known, ..)| name == *known)
            else {
                continue;
            };
            let zero = directive
                .values
                .iter()
                .find(|value| crate::constant::integer(value) == Some(0));
            if for_kernels != is_kernel {
                self.error(
                    name,
                    format!(
                        "`{name}` is only for `{}`",
                        if for_kernels { ".entry" } else { ".func" }
                    ),
                );
            } else if let Some(zero) = zero.filter(|_| {
                matches!(
                    &**name,
                    ".maxnreg" | ".maxntid" | ".reqntid" | ".minnctapersm"
                )
            }) {
                self.error(zero, format!("`{name}` must be at least 1"));
            } else if name == ".noreturn" && !function.returns.is_empty() {
                self.error(
                    name,
                    "a function with a result cannot be `.noreturn`".into(),
                );
            } else {
                self.require(name, needs);
            }
        }
        for pair in CONFLICTS {
            if let [Some(_), Some(second)] = pair.map(|name| {
                function
                    .directives
                    .iter()
                    .find(|directive| directive.name == *name)
            }) {
                self.error(
                    &second.name,
                    format!("`{}` conflicts with `{}`", pair[1], pair[0]),
                );
            }
        }
    }

    /// The index of the function with this name. Reports it if there is none.
    pub(super) fn function_named(&mut self, name: &str) -> Option<usize> {
        match self.scopes.find(name) {
            Some(Symbol::Function(index)) => return Some(*index),
            Some(Symbol::Unknown) => {}
            Some(_) => self.error(name, format!("{} is not a function", quoted(name))),
            None => self.report_undeclared(name),
        }
        None
    }

    pub(super) fn alias(&mut self, new: &str, existing: &str) {
        self.require(".alias", "6.3 30");
        self.function_named(existing);
        if let Some(index) = self.function_named(new)
            && std::mem::replace(&mut self.functions[index].defined, true)
        {
            self.error(new, format!("{} is already defined", quoted(new)));
        }
    }

    pub(super) fn declared_functions_are_defined(&mut self) {
        // Before PTX 3.1, compilers declared every function that they had inlined.
        if self.platform.lacks("<3.1").is_none() {
            return;
        }
        for callee in std::mem::take(&mut self.functions) {
            if !callee.defined
                && callee.kind != FunctionKind::Prototype
                && matches!(callee.linkage, None | Some(Linkage::Visible))
            {
                self.error(
                    &callee.name,
                    format!(
                        "{} is never defined; give it a body, or declare it `.extern`",
                        quoted(&callee.name)
                    ),
                );
            } else if callee.needs_linking() {
                let message = format!(
                    "{} is `.extern` and is not defined here, so this module loads only when linked with one that defines it",
                    quoted(&callee.name)
                );
                self.report(Severity::Warning, self.span_of(&callee.name), message);
            }
        }
    }
}
