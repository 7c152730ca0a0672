//! Reads the instruction table. `table/README.md` gives its notation.

use std::sync::{LazyLock, OnceLock};

use foldhash::{HashMap, HashSet};

use super::value::ValueType;

const FILES: &[&str] = &[
    include_str!("table/sets.txt"),
    include_str!("table/integer.txt"),
    include_str!("table/float.txt"),
    include_str!("table/convert.txt"),
    include_str!("table/memory.txt"),
    include_str!("table/copy.txt"),
    include_str!("table/control.txt"),
    include_str!("table/texture.txt"),
    include_str!("table/matrix.txt"),
    include_str!("table/warpgroup.txt"),
];

/// One way to write an instruction.
pub(crate) struct Row {
    pub mnemonic: &'static str,
    pub slots: Vec<Slot>,
    /// The lists of operands, as the table writes them.
    pub operands: String,
    pub needs: String,
}

/// A choice of modifiers, of which an instruction has one at most.
pub(crate) struct Slot {
    pub words: Vec<Word>,
    pub optional: bool,
    /// Whether it is filled exactly when the slot before it is.
    pub tied: bool,
}

pub(crate) struct Word {
    pub text: String,
    pub needs: String,
}

/// The kinds of modifier whose order carries meaning.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ordered {
    Type,
    Space,
    Layout,
}

impl Ordered {
    pub fn of(word: &str) -> Option<Ordered> {
        match word.split(':').next() {
            Some("row" | "col") => Some(Ordered::Layout),
            Some("global" | "shared" | "local" | "const" | "param") => Some(Ordered::Space),
            _ => ValueType::from_name(word).map(|_| Ordered::Type),
        }
    }
}

impl Slot {
    pub fn find(&self, text: &str) -> Option<&Word> {
        self.words.iter().find(|word| word.text == text)
    }

    fn parse(text: &str) -> Slot {
        let choices = text.strip_suffix(['?', '&']).unwrap_or(text);
        let tied = text.ends_with('&');
        let mut words = Vec::new();
        for choice in choices.split('|') {
            let (text, needs) = choice.split_once('@').unwrap_or((choice, ""));
            let word = |text| Word {
                text,
                needs: needs.into(),
            };
            if text.contains(['*', '+']) {
                let sizes = (8..=256)
                    .step_by(8)
                    .filter(|n| text.contains('*') || *n <= 32 || n % 16 == 0);
                words.extend(sizes.map(|n: u32| word(text.replace(['*', '+'], &n.to_string()))));
            } else {
                words.push(word(text.into()));
            }
        }
        Slot {
            words,
            optional: choices.len() < text.len(),
            tied,
        }
    }
}

/// The rows of one opcode. They are read on first use, since a file uses few opcodes.
#[derive(Default)]
struct Opcode {
    lines: Vec<(&'static str, &'static str)>,
    rows: OnceLock<Vec<Row>>,
}

#[derive(Default)]
struct Table {
    definitions: HashMap<&'static str, &'static str>,
    opcodes: HashMap<&'static str, Opcode>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    for line in FILES.iter().flat_map(|file| file.lines()) {
        let Some((first, rest)) = line.split_once(' ').filter(|_| !line.starts_with('#')) else {
            continue;
        };
        if let Some(name) = first.strip_prefix('$') {
            let earlier = table.definitions.insert(name, &rest["= ".len()..]);
            debug_assert!(earlier.is_none(), "${name} is defined twice");
            continue;
        }
        for mnemonic in first.split('|') {
            let opcode = mnemonic.split('.').next().unwrap_or_default();
            table
                .opcodes
                .entry(opcode)
                .or_default()
                .lines
                .push((mnemonic, rest));
        }
    }
    table
});

fn expand(text: &str) -> String {
    let mut pieces = text.split('$');
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece
            .find(|c: char| !c.is_ascii_alphanumeric())
            .unwrap_or(piece.len());
        out.push_str(&expand(TABLE.definitions[&piece[..end]]));
        out.push_str(&piece[end..]);
    }
    out
}

fn parse_row(&(mnemonic, rest): &(&'static str, &'static str)) -> Row {
    let (mnemonic, own_needs) = mnemonic.split_once('@').unwrap_or((mnemonic, ""));
    let mut fields = rest.split(';').map(str::trim);
    let mut field = || fields.next().unwrap_or_default();
    Row {
        mnemonic,
        slots: expand(field())
            .split_whitespace()
            .map(Slot::parse)
            .collect(),
        operands: expand(field()),
        needs: format!("{} {own_needs}", field()),
    }
}

/// The rows of an opcode, or none if there is no such opcode.
pub(crate) fn rows(opcode: &str) -> &'static [Row] {
    TABLE.opcodes.get(opcode).map_or(&[], |opcode| {
        opcode
            .rows
            .get_or_init(|| opcode.lines.iter().map(parse_row).collect())
    })
}

/// Whether a word is among the choices that `$set` defines.
pub(crate) fn is_in(set: &str, word: &str) -> bool {
    TABLE.definitions[set]
        .split('|')
        .any(|member| member == word)
}

/// Whether ptxas lets a modifier stand in a form, though no row has it.
pub(crate) fn is_slip(form: &str, word: &str) -> bool {
    type Mnemonics = Vec<&'static str>;
    static SLIPS: LazyLock<HashMap<String, Mnemonics>> = LazyLock::new(|| {
        let mut slips = HashMap::<_, Mnemonics>::default();
        let lines = include_str!("table/slips.txt").lines();
        for (mnemonics, words) in lines.filter_map(|line| line.split_once(" ; ")) {
            for word in expand(words).split('|') {
                let known = slips.entry(word.to_owned()).or_default();
                known.extend(mnemonics.split('|'));
            }
        }
        slips
    });
    let mut mnemonics = SLIPS.get(word).into_iter().flatten();
    mnemonics.any(|&mnemonic| mnemonic == "*" || after_mnemonic(mnemonic, form).is_some())
}

/// The rest of a form that starts with a mnemonic.
pub(crate) fn after_mnemonic<'f>(mnemonic: &str, form: &'f str) -> Option<&'f str> {
    form.strip_prefix(mnemonic)
        .filter(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub(crate) fn is_opcode(word: &str) -> bool {
    TABLE.opcodes.contains_key(word)
}

pub(crate) fn opcodes() -> impl Iterator<Item = &'static str> {
    TABLE.opcodes.keys().copied()
}

/// Every modifier that some instruction takes.
pub(crate) static MODIFIERS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let words = |row: &'static Row| {
        let modifiers = row
            .slots
            .iter()
            .flat_map(|slot| &slot.words)
            .map(|word| &*word.text);
        modifiers.chain(row.mnemonic.split('.').skip(1))
    };
    opcodes().flat_map(rows).flat_map(words).collect()
});
