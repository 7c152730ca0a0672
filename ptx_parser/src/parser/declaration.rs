//! The grammar of variables, parameters and function headers.

use winnow::Parser;
use winnow::combinator::{delimited, opt, repeat, separated, terminated};
use winnow::stream::Stream;

use super::operand::{operand, operands_after};
use super::tokens::{Parsed, Stop, Tokens, expect};
use crate::ast::{
    Declaration, Directive, Function, FunctionKind, Linkage, Operand, Pointee, Space, Text, Type,
    Variable,
};
use crate::constant;
use crate::lexer::Kind;

/// What may stand between a function's parameters and its body, and the most values each takes.
const FUNCTION_DIRECTIVES: &[(&str, usize)] = &[
    (".abi_preserve", 1),
    (".abi_preserve_after", 1),
    (".abi_preserve_control", 1),
    (".blocksareclusters", 0),
    (".explicitcluster", 0),
    (".language", usize::MAX),
    (".local_maxnreg", 1),
    (".maxclusterrank", 1),
    (".maxnctapersm", 1),
    (".maxnreg", 1),
    (".maxntid", 3),
    (".minnctapersm", 1),
    (".minperctamemory", 1),
    (".noreturn", 0),
    (".pragma", usize::MAX),
    (".reqnctapercluster", 3),
    (".reqntid", 3),
];

pub(super) fn function_directive_names() -> impl Iterator<Item = &'static str> {
    FUNCTION_DIRECTIVES.iter().map(|(name, _)| *name)
}

pub(super) fn integer(input: &mut Tokens<'_>) -> Parsed<u64> {
    input
        .eat_with(constant::integer)
        .ok_or(Stop::Expected("an integer"))
}

pub(super) fn has_dot(word: &str) -> bool {
    memchr::memchr(b'.', word.as_bytes()).is_some()
}

/// A name with no dots in it.
#[inline]
pub(super) fn name<'a>(input: &mut Tokens<'a>) -> Parsed<Text<'a>> {
    let text = input.text();
    if !input.at(Kind::Word) || has_dot(text) || text == "WARP_SZ" {
        return Err(Stop::Expected("a name"));
    }
    input.advance();
    Ok(text.into())
}

pub(super) fn string<'a>(input: &mut Tokens<'a>) -> Parsed<Text<'a>> {
    let is_ascii = input.at(Kind::String) && input.text().bytes().all(|byte| byte < 0x7f);
    if is_ascii {
        Ok(input.take().into())
    } else {
        Err(Stop::Expected("a string in quotes"))
    }
}

pub(super) fn strings<'a>(input: &mut Tokens<'a>) -> Parsed<Vec<Text<'a>>> {
    separated(1.., string, Kind::Comma).parse_next(input)
}

fn attributes<'a>(input: &mut Tokens<'a>) -> Parsed<Vec<Operand<'a>>> {
    let attribute = |input: &mut Tokens<'a>| match input.text() {
        ".managed" => Ok(Operand::Name(input.take().into())),
        ".unified" => {
            let name = Operand::Name(input.take().into());
            expect(Kind::OpenParen, "`(`")(input)?;
            let ids = operands_after(input, input.previous_end)?;
            expect(Kind::CloseParen, "`)`")(input)?;
            Ok(Operand::Apply(Box::new([name, Operand::List(ids.into())])))
        }
        _ => Err(Stop::ExpectedOneOf(
            "`.managed` or `.unified`",
            &[".managed", ".unified"],
        )),
    };
    delimited(
        expect(Kind::OpenParen, "`(`"),
        separated(1.., attribute, Kind::Comma),
        expect(Kind::CloseParen, "`)`"),
    )
    .parse_next(input)
}

/// Whether a type and a `;` come next. ptxas asks no state space of a declaration of nothing.
#[cold]
pub(super) fn at_bare_type(input: &mut Tokens<'_>) -> bool {
    let mark = input.checkpoint();
    let _ = input.eat_text(".v2") || input.eat_text(".v4");
    let found = input.eat_with(Type::from_name).is_some() && input.at(Kind::Semicolon);
    input.reset(&mark);
    found
}

/// Everything up to and including the type.
#[inline(always)]
fn head<'a>(input: &mut Tokens<'a>, linkage: Option<Linkage>) -> Parsed<Declaration<'a>> {
    let (mut space, mut bank, mut align, mut listed) = (None, None, None, Vec::new());
    loop {
        if input.eat_text(".align") {
            align = Some(integer(input)?);
        } else if input.eat_text(".attribute") {
            listed.extend(attributes(input)?);
        } else if let Some(found) =
            input.eat_with(|text| Space::from_name(text).filter(|_| space.is_none()))
        {
            space = Some(found);
            if found == Space::Const {
                bank = opt(delimited(
                    Kind::OpenBracket,
                    integer,
                    expect(Kind::CloseBracket, "`]`"),
                ))
                .parse_next(input)?;
            }
        } else {
            break;
        }
    }
    let space = space.or_else(|| at_bare_type(input).then_some(Space::Reg));
    let space = space.ok_or(Stop::ExpectedOneOf(
        "a state space, such as `.reg` or `.param`",
        Space::NAMES,
    ))?;
    let vector = input.eat_with(|text| match text {
        ".v2" => Some(2),
        ".v4" => Some(4),

        _ => None,
    });
    let ty = input.eat_with(Type::from_name).ok_or(Stop::ExpectedOneOf(
        "a variable type, such as `.b32`",
        Type::NAMES,
    ))?;
    Ok(Declaration {
        linkage,
        space,
        bank,
        attributes: listed,
        align,
        vector,
        ty,
        pointee: Pointee::default(),
        variables: Vec::new(),
    })
}

/// A name with its range or dimensions.
#[inline(always)]
pub(super) fn variable<'a>(input: &mut Tokens<'a>) -> Parsed<Variable<'a>> {
    let name = name(input)?;
    let count =
        opt(delimited(Kind::Less, integer, expect(Kind::Greater, "`>`"))).parse_next(input)?;
    let mut dimensions = Vec::new();
    while input.eat(Kind::OpenBracket) {
        let is_open = input.at(Kind::CloseBracket);
        dimensions.push(if is_open { None } else { Some(integer(input)?) });
        expect(Kind::CloseBracket, "`]`")(input)?;
    }
    Ok(Variable {
        name,
        count,
        dimensions,
        initialiser: None,
    })
}

/// Passes over at most `length` integers in braces, and gives a list of the first alone: the checks
/// would say the same of each. Leaves anything else unread.
fn skim_table<'a>(input: &mut Tokens<'a>, length: Option<u64>) -> Option<Operand<'a>> {
    let mark = input.checkpoint();
    let mut skim = || {
        input.eat(Kind::OpenBrace).then_some(())?;
        let mut first = None;
        for _ in 0..length.unwrap_or(u64::MAX) {
            matches!(input.current.kind, Kind::Integer | Kind::Minus).then_some(())?;
            let value = operand(input).ok()?;
            value.integer()?;
            first.get_or_insert(value);
            if !input.eat(Kind::Comma) {
                let is_whole = input.eat(Kind::CloseBrace) && input.at(Kind::Semicolon);
                return is_whole.then_some(Operand::Vector(Box::new([first?])));
            }
        }
        None
    };
    let table = skim();
    if table.is_none() {
        input.reset(&mark);
        input.depth = 0;
    }
    table
}

/// A declaration up to its `;`.
pub(super) fn declaration<'a>(
    input: &mut Tokens<'a>,
    linkage: Option<Linkage>,
) -> Parsed<Declaration<'a>> {
    let mut declaration = head(input, linkage)?;
    if input.at(Kind::Semicolon) {
        // ptxas takes a declaration of nothing.
        return Ok(declaration);
    }
    // Nearly every declaration has one name.
    declaration.variables = Vec::with_capacity(1);
    loop {
        let mut variable = variable(input)?;
        if input.eat(Kind::Assign) {
            let skimmed = match (&variable.dimensions[..], declaration.vector) {
                (&[length], None) if input.skims_tables => skim_table(input, length),
                _ => None,
            };
            variable.initialiser = Some(skimmed.map_or_else(|| operand(input), Ok)?);
        }
        declaration.variables.push(variable);
        if !input.eat(Kind::Comma) {
            break;
        }
    }
    declaration.variables.shrink_to_fit();
    Ok(declaration)
}

fn parameter<'a>(input: &mut Tokens<'a>) -> Parsed<Declaration<'a>> {
    let mut declaration = head(input, None)?;
    let pointee = &mut declaration.pointee;
    pointee.ptr = input.eat_text(".ptr");
    if pointee.ptr {
        pointee.space = input.eat_with(Space::from_name);
    }
    if input.eat_text(".align") {
        pointee.align = Some(integer(input)?);
    }
    declaration.variables = vec![variable(input)?];
    Ok(declaration)
}

fn parameters<'a>(input: &mut Tokens<'a>) -> Parsed<Option<Vec<Declaration<'a>>>> {
    if !input.eat(Kind::OpenParen) {
        return Ok(None);
    }
    if input.eat(Kind::CloseParen) {
        return Ok(Some(Vec::new()));
    }
    terminated(
        separated(1.., parameter, Kind::Comma),
        expect(Kind::CloseParen, "`,` or `)`"),
    )
    .map(|mut list: Vec<_>| {
        list.shrink_to_fit();
        Some(list)
    })
    .parse_next(input)
}

fn directive<'a>(input: &mut Tokens<'a>) -> Parsed<Directive<'a>> {
    let known = FUNCTION_DIRECTIVES
        .iter()
        .find(|(name, _)| *name == input.text());
    let &(_, most) = known.ok_or(Stop::Absent)?;
    let name = input.take();
    let value = |input: &mut Tokens<'a>| {
        let fits = constant::integer(input.text()).is_some()
            || (name == ".language" && input.at(Kind::String));
        if fits {
            Ok(Text::from(input.take()))
        } else {
            Err(Stop::Expected("an integer"))
        }
    };
    let values = match most {
        0 => Vec::new(),
        _ if name == ".pragma" => {
            terminated(strings, expect(Kind::Semicolon, "`;`")).parse_next(input)?
        }
        _ => separated(1..=most, value, Kind::Comma).parse_next(input)?,
    };
    Ok(Directive {
        name: name.into(),
        values,
    })
}

pub(super) fn empty_function<'a>(
    kind: FunctionKind,
    linkage: Option<Linkage>,
    name: Text<'a>,
) -> Box<Function<'a>> {
    Box::new(Function {
        linkage,
        kind,
        attributes: Vec::new(),
        returns: Vec::new(),
        name,
        parameters: None,
        directives: Vec::new(),
        body: None,
        invalid_header: None,
    })
}

/// What follows `.entry`, `.func` or `.callprototype`. After an error `function` holds what was read.
pub(super) fn header<'a>(input: &mut Tokens<'a>, function: &mut Function<'a>) -> Parsed<()> {
    if input.eat_text(".attribute") {
        function.attributes = attributes(input)?;
    }
    if function.kind != FunctionKind::Kernel {
        function.returns = parameters(input)?.unwrap_or_default();
    }
    if function.kind != FunctionKind::Prototype {
        function.name = name(input)?;
    } else if !input.eat_text("_") {
        return Err(Stop::Expected("`_`"));
    }
    function.parameters = parameters(input)?;
    function.directives = repeat(0.., directive).parse_next(input)?;
    Ok(())
}
