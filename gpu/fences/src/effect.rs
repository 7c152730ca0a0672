//! Says what one instruction means for the order of memory accesses.

use crate::layout::{
    ASYNC, GENERIC, LISTENS, LOAD, PLAIN, POSTS_NEWS, RESULT_UNUSED, STORE, WRITES,
};
use crate::names::{Name, Names};
use ptx_parser::Constant;
use ptx_parser::ast::{BinaryOperator, Instruction, Operand, Space};

const PLAIN_LOAD: u32 = LOAD | PLAIN;
const PLAIN_STORE: u32 = STORE | WRITES | PLAIN;
const ANYTHING: u32 = PLAIN_LOAD | PLAIN_STORE;

/// What the instrumentation must do about an instruction.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Nothing, and no other thread can see it.
    Private,
    /// Nothing, but it touches memory that the block shares.
    Shared,
    /// A fence at device or system scope.
    Fence(Strength),
    /// An access that is, or may be, to global memory.
    Access {
        address: Address,
        extent: Extent,
        kind: u32,
    },
    /// An access of this kind that cannot be followed, and cannot touch a tracked word.
    Untracked(u32),
    /// An access that may touch any word.
    UnknownTarget,
    /// It may order threads of the block. It has one or both of `POSTS_NEWS` and `LISTENS`.
    Signal(u32),
    /// A barrier of the whole block, with its number.
    Barrier(String),
    /// The lanes in this mask wait for one another.
    WarpBarrier(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strength {
    OneWay,
    AcquireRelease,
    SequentiallyConsistent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// The instruction that gives the base as a 64-bit generic address.
    pub conversion: &'static str,
    pub base: String,
    pub offset: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Extent {
    /// A 32-bit operand.
    Bytes(String),
    /// So many bytes, or none if the predicate holds.
    Unless(String, String),
    /// A matrix, whose stride is in elements.
    Rows {
        rows: u32,
        length: u32,
        bits: u32,
        stride: String,
    },
}

pub fn has(instruction: &Instruction, word: &str) -> bool {
    instruction.modifiers().any(|modifier| modifier == word)
}

fn has_prefix(instruction: &Instruction, prefix: &str) -> bool {
    instruction
        .modifiers()
        .any(|modifier| modifier.starts_with(prefix))
}

pub fn is_address(operand: &Operand) -> bool {
    matches!(operand, Operand::Address(_) | Operand::Unified(_))
}

pub fn integer(operand: &Operand) -> Option<i64> {
    match operand.constant() {
        Ok(Constant::Integer { value, .. }) => Some(value),
        _ => None,
    }
}

/// The strength of a fence of ordinary memory accesses, at any scope.
fn strength(instruction: &Instruction) -> Option<Strength> {
    let words = [
        "cta", "cluster", "gl", "gpu", "sys", "sc", "acq_rel", "acquire", "release",
    ];
    let has = |word| has(instruction, word);
    match instruction.opcode() {
        "membar" | "fence" if !instruction.modifiers().all(|m| words.contains(&m)) => None,
        "fence" if has("acquire") || has("release") => Some(Strength::OneWay),
        "fence" if !has("sc") => Some(Strength::AcquireRelease),
        "membar" | "fence" => Some(Strength::SequentiallyConsistent),
        _ => None,
    }
}

/// The strength of a fence at device or system scope.
pub fn wide_fence(instruction: &Instruction) -> Option<Strength> {
    strength(instruction).filter(|_| !has(instruction, "cta") && !has(instruction, "cluster"))
}

/// The operands of a block's barrier from its number on.
pub fn barrier_operands<'t, 'a>(instruction: &'t Instruction<'a>) -> Option<&'t [Operand<'a>]> {
    let is_barrier = matches!(instruction.opcode(), "bar" | "barrier");
    let operands = &instruction.operands[..];
    match is_barrier && !has(instruction, "warp") && !has(instruction, "cluster") {
        true if has(instruction, "red") => operands.get(1..operands.len().saturating_sub(1)),
        true => Some(operands),
        false => None,
    }
}

fn type_bits(modifier: &str) -> Option<u32> {
    let digits = ["bf", "tf", "b", "u", "s", "f"]
        .iter()
        .find_map(|p| modifier.strip_prefix(p))?;
    match digits.strip_suffix("x2") {
        Some(half) => half.parse::<u8>().ok().map(|bits| 2 * u32::from(bits)),
        None => digits.parse::<u8>().ok().map(u32::from),
    }
}

/// What the rest of the code tells about an instruction.
pub struct Context<'c> {
    pub names: &'c Names<'c>,
    /// Whether its result is never read.
    pub is_result_unused: bool,
    /// The barriers, as a mask, that some instruction uses with a count of threads.
    pub partial_barriers: u16,
}

/// The effect of anything but a call.
pub fn of(instruction: &Instruction, context: &Context) -> Effect {
    let has = |word| has(instruction, word);
    let operands = &instruction.operands;
    let lanes = || {
        operands
            .last()
            .map(|mask| Effect::WarpBarrier(mask.to_string()))
    };
    let found = match instruction.opcode() {
        "membar" | "fence" => Some(match (wide_fence(instruction), strength(instruction)) {
            (Some(strength), _) => Effect::Fence(strength),
            (None, Some(_)) => Effect::Signal(POSTS_NEWS | LISTENS),
            (None, None) => Effect::Shared,
        }),
        "bar" if has("warp") => lanes(),
        "barrier" if has("cluster") => Some(Effect::Untracked(ANYTHING)),
        "bar" | "barrier" => Some(match barrier_operands(instruction) {
            _ if has("arrive") => Effect::Signal(POSTS_NEWS),
            Some([number]) if numbers(number) & context.partial_barriers == 0 => {
                Effect::Barrier(number.to_string())
            }
            _ => Effect::Signal(POSTS_NEWS | LISTENS),
        }),
        "shfl" | "vote" | "match" | "redux" | "elect" if has("sync") => lanes(),
        "mbarrier" if has_prefix(instruction, "arrive") => Some(Effect::Signal(POSTS_NEWS)),
        "mbarrier" if has("test_wait") || has("try_wait") => Some(Effect::Signal(LISTENS)),
        "griddepcontrol" => Some(Effect::Untracked(ANYTHING)),
        "ld" | "ldu" | "st" | "atom" | "red" if !has("async") && !has("bulk") => {
            scalar(instruction, context)
        }
        "cp" => copy(instruction, context.names),
        "wmma" if has("load") || has("store") => matrix(instruction, context.names),
        "discard" => (operands.first())
            .and_then(|at| access(instruction, at, context.names, bytes(128), PLAIN_STORE)),
        "suld" => Some(Effect::Untracked(PLAIN_LOAD)),
        "sust" | "sured" => Some(Effect::Untracked(PLAIN_STORE)),
        "prefetch" | "prefetchu" | "applypriority" | "createpolicy" | "txq" | "suq" => {
            Some(Effect::Private)
        }
        "mbarrier" | "ldmatrix" | "stmatrix" | "wgmma" | "tcgen05" | "clusterlaunchcontrol" => {
            Some(Effect::Shared)
        }
        "st" | "tensormap" if has_prefix(instruction, "shared") && !has("global") => {
            Some(Effect::Shared)
        }
        _ if operands.iter().any(is_address) => None,
        _ => Some(Effect::Private),
    };
    found.unwrap_or(Effect::UnknownTarget)
}

/// The barriers that an operand may name, as a mask.
pub fn numbers(barrier: &Operand) -> u16 {
    integer(barrier).map_or(u16::MAX, |number| 1 << (number & 15))
}

fn bytes(count: u32) -> Extent {
    Extent::Bytes(count.to_string())
}

fn scalar(instruction: &Instruction, context: &Context) -> Option<Effect> {
    let has = |word| has(instruction, word);
    let opcode = instruction.opcode();
    let is_strong = matches!(opcode, "atom" | "red")
        || ["volatile", "relaxed", "acquire", "release"]
            .into_iter()
            .any(has);
    // A narrower scope makes it no better than a plain access for other blocks.
    let is_plain = !is_strong || has("cta") || has("cluster");
    let mut kind = match (opcode, is_plain) {
        ("ld" | "ldu", true) => PLAIN_LOAD,
        ("ld" | "ldu", false) => 0,
        ("atom", true) => ANYTHING,
        ("atom", false) => WRITES,
        (_, true) => PLAIN_STORE,
        (_, false) => STORE | WRITES,
    };
    if is_strong && kind & WRITES != 0 {
        kind |= POSTS_NEWS;
    }
    if is_strong && matches!(opcode, "ld" | "atom") && !context.is_result_unused {
        kind |= LISTENS;
    }
    if context.is_result_unused && !has("exch") && !has("cas") {
        kind |= RESULT_UNUSED;
    }
    if has("local") || has("const") || has_prefix(instruction, "param") {
        return Some(Effect::Private);
    }
    let lanes = instruction
        .modifiers()
        .find_map(|m| m.strip_prefix('v')?.parse::<u8>().ok());
    let size = instruction.modifiers().find_map(type_bits)? / 8 * u32::from(lanes.unwrap_or(1));
    let at = instruction
        .operands
        .get(usize::from(!matches!(opcode, "st" | "red")))?;
    access(instruction, at, context.names, bytes(size), kind)
}

fn copy(instruction: &Instruction, names: &Names) -> Option<Effect> {
    let has = |word| has(instruction, word);
    if has("mbarrier") && has("arrive") {
        return Some(Effect::Signal(POSTS_NEWS));
    }
    if has("prefetch") || !has("global") {
        return Some(Effect::Shared);
    }
    let [to, from, size, rest @ ..] = &instruction.operands[..] else {
        return None;
    };
    if has("tensor") {
        return None;
    }
    let rest = &rest[..rest.len().saturating_sub(has("L2::cache_hint").into())];
    let extent = match rest.first().filter(|_| !has("bulk")) {
        None => Extent::Bytes(size.to_string()),
        Some(used) => match used.first_text().and_then(|name| names.find(name)) {
            Some(Name::Register(1)) => Extent::Unless(size.to_string(), used.to_string()),
            _ => Extent::Bytes(used.to_string()),
        },
    };
    let mut spaces = instruction
        .modifiers()
        .filter(|m| *m == "global" || m.starts_with("shared"));
    match spaces.next() == Some("global") {
        true => access(instruction, to, names, extent, PLAIN_STORE | ASYNC),
        false => access(instruction, from, names, extent, PLAIN_LOAD | ASYNC),
    }
}

fn matrix(instruction: &Instruction, names: &Names) -> Option<Effect> {
    let has = |word| has(instruction, word);
    let (m, n, k) = instruction.modifiers().find_map(|shape| {
        let (m, rest) = shape.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some((m.parse::<u8>().ok()?, n.parse().ok()?, k.parse().ok()?))
    })?;
    let sides = match (has("a"), has("b")) {
        (true, _) => (m, k),
        (_, true) => (k, n),
        _ => (m, n),
    };
    let (rows, length) = if has("row") {
        sides
    } else {
        (sides.1, sides.0)
    };
    let stride = instruction.operands.get(2).map(ToString::to_string);
    let extent = Extent::Rows {
        rows: Some(rows.into()).filter(|rows| (1..=32).contains(rows))?,
        length: length.into(),
        bits: instruction.modifiers().find_map(type_bits)?,
        stride: stride.unwrap_or_else(|| length.to_string()),
    };
    let at = instruction.operands.get(usize::from(has("load")))?;
    access(
        instruction,
        at,
        names,
        extent,
        if has("load") { PLAIN_LOAD } else { PLAIN_STORE },
    )
}

fn access(
    instruction: &Instruction,
    at: &Operand,
    names: &Names,
    extent: Extent,
    kind: u32,
) -> Option<Effect> {
    let within_block = match kind & (POSTS_NEWS | LISTENS) {
        0 => Effect::Shared,
        signal => Effect::Signal(signal),
    };
    let is_global = has(instruction, "global");
    if !is_global && has_prefix(instruction, "shared") {
        return Some(within_block);
    }
    let inner = match at {
        Operand::Unified(inner) => inner,
        _ => at,
    };
    let Operand::Address(parts) = inner else {
        return None;
    };
    let (base, offset) = split(parts.first()?)?;
    let conversion = match names.find(base) {
        Some(Name::Register(64)) => "mov.b64",
        Some(Name::Register(32)) => "cvt.u64.u32",
        Some(Name::Variable(Space::Global)) => "cvta.global.u64",
        Some(Name::Variable(Space::Shared)) => return Some(within_block),
        Some(Name::Variable(_)) => return Some(Effect::Private),
        _ => return None,
    };
    Some(Effect::Access {
        address: Address {
            conversion,
            base: base.into(),
            offset,
        },
        extent,
        kind: if is_global { kind } else { kind | GENERIC },
    })
}

/// An address as a name and a constant.
fn split<'t>(address: &'t Operand) -> Option<(&'t str, i64)> {
    match address {
        Operand::Name(name) => Some((name, 0)),
        Operand::Binary(operator, pair) => {
            let ((base, first), second) = (split(&pair[0])?, integer(&pair[1])?);
            match operator {
                BinaryOperator::Add => Some((base, first.wrapping_add(second))),
                BinaryOperator::Subtract => Some((base, first.wrapping_sub(second))),
                _ => None,
            }
        }
        _ => None,
    }
}
