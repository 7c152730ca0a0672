//! Lists the variables of a module, for which the driver has no call.

use cuda_image::{Member, MemberKind};
use ptx_parser::ast::{Linkage, Space, StatementKind};
use std::collections::BTreeSet;

/// The names of the `__device__`, `__constant__` and `__managed__` variables in an image, as a GPU
/// of this compute capability would load it. The driver may have dropped some that are not used.
pub fn variable_names(image: &[u8], capability: [u32; 2]) -> Vec<String> {
    let members = cuda_image::members(image).members;
    // What follows the first fatbin is the input from which it was linked.
    let members = || members.iter().filter(|member| member.fatbin == 0);
    let is_native = |member: &&Member| crate::code::is_native(member, capability);
    let mut chosen: Vec<_> = members().filter(is_native).collect();
    if chosen.is_empty() {
        chosen.extend(members().filter(|member| member.kind == MemberKind::Ptx));
    }
    let names: BTreeSet<_> = chosen.into_iter().flat_map(names_in).collect();
    names.into_iter().collect()
}

fn names_in(member: &Member) -> Vec<String> {
    match (member.kind, member.contents()) {
        (MemberKind::Elf, Ok(cubin)) => cuda_image::variables(&cubin).unwrap_or_default(),
        (MemberKind::Ptx, Ok(text)) => {
            let mut names = Vec::new();
            for statement in ptx_parser::parse(&ptx_parser::decode(&text)).0.statements {
                if let StatementKind::Declaration(declaration) = statement.kind
                    && matches!(declaration.space, Space::Global | Space::Const)
                    && declaration.linkage != Some(Linkage::Extern)
                {
                    names.extend(declaration.variables.iter().map(|v| v.name.to_string()));
                }
            }
            names
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::variable_names;

    #[test]
    fn ptx_gives_its_own_global_and_constant_variables() {
        let text = b".version 8.0\n.target sm_80\n.address_size 64\n\
            .const .u32 table[4];\n.visible .global .u32 a, b;\n\
            .extern .global .u32 elsewhere;\n.shared .u32 tile;\n";
        assert_eq!(variable_names(text, [9, 0]), ["a", "b", "table"]);
    }

    #[test]
    fn a_cubin_gives_what_readelf_lists_in_its_data_sections() {
        let cubin = include_bytes!("../tests/variables_sm_90.cubin");
        let expected = ["counter", "hidden", "shared_with_host", "table"];
        assert_eq!(variable_names(cubin, [9, 0]), expected);
    }
}
