//! Reads the types of a kernel's parameters from its demangled name.

/// Splits the last list in brackets. It is read from its end, as the name may hold any bracket.
pub fn parameter_types(demangled: &str) -> Option<Vec<&str>> {
    let list = demangled.strip_suffix(')')?;
    let (mut types, mut depth, mut end) = (Vec::new(), 0u32, list.len());
    for (at, byte) in list.bytes().enumerate().rev() {
        match byte {
            b'(' | b',' if depth == 0 => {
                types.push(list[at + 1..end].trim());
                end = at;
                if byte == b'(' {
                    types.retain(|name| !name.is_empty());
                    types.reverse();
                    return Some(types);
                }
            }
            b')' | b'>' | b'}' | b']' => depth += 1,
            b'(' | b'<' | b'{' | b'[' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// What a type points to, and whether that is `const`. Nothing unless it is a pointer.
pub fn pointee(type_name: &str) -> Option<(&str, bool)> {
    let (target, qualifiers) = type_name.rsplit_once('*')?;
    let is_qualifier = |word| matches!(word, "const" | "restrict");
    qualifiers
        .split_whitespace()
        .all(is_qualifier)
        .then_some(())?;
    let target = target.trim_end().trim_end_matches(" volatile");
    Some(
        target
            .strip_suffix(" const")
            .map_or((target, false), |plain| (plain, true)),
    )
}

#[cfg(test)]
mod tests {
    use super::pointee;

    #[test]
    fn only_the_target_of_the_outermost_pointer_counts() {
        assert_eq!(pointee("float const*"), Some(("float", true)));
        assert_eq!(pointee("float* const restrict"), Some(("float", false)));
        assert_eq!(pointee("float const**"), Some(("float const*", false)));
        assert_eq!(pointee("array<float const*, 2>"), None);
        assert_eq!(pointee("void (*)(int)"), None);
    }
}
