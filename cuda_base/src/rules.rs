//! Parses the annotations. `annotations/README.md` has their grammar.

use crate::shape::When;
use std::cell::Cell;
use std::collections::HashMap;

/// How to read a parameter or a field.
#[derive(Clone, Debug)]
pub enum Spec {
    Pointer {
        when: When,
        length: Option<Length>,
        item: Option<Box<Spec>>,
    },
    Text(Option<Length>),
    Bytes(Length),
    JitLog,
    Address,
    Nothing,
    Type(String),
    Flags(String),
    Member(String),
    Choice {
        tag: String,
        cases: Cases,
    },
    Kernel(Vec<String>),
    /// An input whose place the pointer mode gives.
    Scalar(Box<Spec>),
}

/// Patterns of a tag's names, and what each selects.
pub type Cases = Vec<(Vec<String>, Spec)>;

#[derive(Clone, Debug)]
pub struct Length {
    /// A sibling's name, or a number.
    pub source: String,
    pub minus: u64,
    pub divisor: u64,
}

#[derive(Debug)]
pub enum Fact {
    Member(String, Spec),
    Role(String, Vec<String>),
}

#[derive(Debug)]
pub struct Rule {
    pub owners: Vec<String>,
    pub fact: Fact,
    pub used: Cell<bool>,
}

/// Whether `name` fits a pattern in which `*` stands for anything.
pub fn fits(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == name,
        Some((head, tail)) => name
            .strip_prefix(head)
            .is_some_and(|rest| (0..=rest.len()).any(|skip| fits(tail, &rest[skip..]))),
    }
}

pub fn parse(text: &str) -> Result<Vec<Rule>, String> {
    let mut spaced = String::new();
    for character in text
        .lines()
        .flat_map(|line| line.chars().take_while(|&c| c != '#').chain([' ']))
    {
        match "{}[]():,|!.=".contains(character) {
            true => spaced.extend([' ', character, ' ']),
            false => spaced.push(character),
        }
    }
    let mut parser = Parser {
        tokens: spaced.split_whitespace().collect(),
        at: 0,
        shared: HashMap::new(),
    };
    let mut rules = Vec::new();
    while parser.at < parser.tokens.len() {
        parser.rule(&mut rules)?;
    }
    Ok(rules)
}

struct Parser<'a> {
    tokens: Vec<&'a str>,
    at: usize,
    shared: HashMap<String, Cases>,
}

impl Parser<'_> {
    fn peek(&self) -> &str {
        self.tokens.get(self.at).copied().unwrap_or("")
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.at += usize::from(found);
        found
    }

    fn fail<T>(&self, expected: &str) -> Result<T, String> {
        let before = self.tokens[self.at.saturating_sub(8)..self.at].join(" ");
        Err(format!(
            "annotations: expected {expected} after `{before}`, found `{}`",
            self.peek()
        ))
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) {
            Ok(())
        } else {
            self.fail(token)
        }
    }

    fn word(&mut self) -> Result<String, String> {
        let word = self.peek().to_owned();
        if !word.starts_with(|c: char| c.is_alphanumeric() || "_*".contains(c)) {
            return self.fail("a name");
        }
        self.at += 1;
        Ok(word)
    }

    fn words(&mut self, separator: &str) -> Result<Vec<String>, String> {
        let mut words = vec![self.word()?];
        while self.eat(separator) {
            words.push(self.word()?);
        }
        Ok(words)
    }

    fn operands(&mut self) -> Result<Vec<String>, String> {
        if !self.eat("(") || self.eat(")") {
            return Ok(Vec::new());
        }
        let operands = self.words(",")?;
        self.expect(")")?;
        Ok(operands)
    }

    fn rule(&mut self, rules: &mut Vec<Rule>) -> Result<(), String> {
        if self.eat("let") {
            let name = self.word()?;
            self.expect("=")?;
            let cases = self.cases()?;
            self.shared.insert(name, cases);
            return Ok(());
        }
        let owners = self.words("|")?;
        self.expect("{")?;
        loop {
            let name = self.word()?;
            self.expect(":")?;
            let fact = match name.as_str() {
                "does" => Fact::Role(self.word()?, self.operands()?),
                _ => Fact::Member(name, self.spec()?),
            };
            rules.push(Rule {
                owners: owners.clone(),
                fact,
                used: Cell::new(false),
            });
            if !self.eat(",") {
                return self.expect("}");
            }
        }
    }

    fn cases(&mut self) -> Result<Cases, String> {
        if !self.eat("{") {
            let name = self.word()?;
            return self
                .shared
                .get(&name)
                .cloned()
                .map_or_else(|| self.fail("the name of shared cases"), Ok);
        }
        let mut cases = Vec::new();
        loop {
            let names = self.words("|")?;
            self.expect(":")?;
            cases.push((names, self.spec()?));
            if !self.eat(",") {
                return self.expect("}").map(|()| cases);
            }
        }
    }

    fn length(&mut self) -> Result<Option<Length>, String> {
        if !self.eat("[") {
            return Ok(None);
        }
        let source = self.word()?;
        let mut number_after = |operator, default| match self.eat(operator) {
            true => self.word()?.parse().or_else(|_| self.fail("a number")),
            false => Ok(default),
        };
        let length = Length {
            source,
            minus: number_after("-", 0)?,
            divisor: number_after("/", 1)?,
        };
        self.expect("]").map(|()| Some(length))
    }

    fn spec(&mut self) -> Result<Spec, String> {
        if self.eat(".") {
            return self.word().map(Spec::Member);
        }
        let word = self.word()?;
        Ok(match word.as_str() {
            "in" | "out" | "inout" => Spec::Pointer {
                when: When {
                    before: word != "out",
                    after: word != "in",
                    on_failure: self.eat("!"),
                },
                length: self.length()?,
                item: match self.peek() {
                    "," | "}" => None,
                    _ => Some(Box::new(self.spec()?)),
                },
            },
            "text" => Spec::Text(self.length()?),
            "bytes" => Spec::Bytes(self.length()?.map_or_else(|| self.fail("a length"), Ok)?),
            "scalar" => Spec::Scalar(Box::new(self.spec()?)),
            "jit_log" => Spec::JitLog,
            "address" => Spec::Address,
            "nothing" => Spec::Nothing,
            "flags" => Spec::Flags(self.word()?),
            "by" => Spec::Choice {
                tag: self.word()?,
                cases: self.cases()?,
            },
            "kernel" => Spec::Kernel(self.operands()?),
            _ => Spec::Type(word),
        })
    }
}
