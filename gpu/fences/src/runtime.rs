//! Fits the device functions that instrumented code calls to one module and one launch.

use crate::layout::{self, REGION_BYTES, REGIONS, SITE_BITS};
use crate::survey::Survey;

/// The module's variable that the host fills.
pub const TABLE: &str = "__cutape_table";
/// The kernel that resets shadow words. It takes their address, their count and a value.
pub const SWEEP: &str = "__cutape_sweep";
/// The block's and the instruction's number share these bits of a shadow word.
const OWNER_BITS: u32 = 29;
const CONSTANT_BANK_BYTES: u64 = 60 << 10;

/// What instrumented code must know of its launch.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// In blocks.
    pub grid: [u32; 3],
    /// In threads.
    pub block: [u32; 3],
    /// How many blocks must fit on a multiprocessor together.
    pub resident_blocks: u32,
    /// How many ranges of memory are tracked, at most.
    pub regions: usize,
}

impl Shape {
    pub(crate) fn blocks(&self) -> u64 {
        self.grid
            .into_iter()
            .map(u64::from)
            .fold(1, u64::saturating_mul)
    }

    pub(crate) fn table_entries(&self) -> usize {
        self.regions.next_power_of_two()
    }

    /// The most registers with which the blocks still fit. A multiprocessor has four files of
    /// 16,384, and gives them to warps in units of 8 a thread.
    pub(crate) fn registers(&self) -> u32 {
        let threads = self.block.into_iter().fold(1, u32::saturating_mul);
        let warps = threads
            .div_ceil(32)
            .saturating_mul(self.resident_blocks.max(1));
        (512 / warps.div_ceil(4).max(1) / 8 * 8).clamp(24, 255)
    }
}

/// Replaces each `$NAME` that `value` knows.
fn expand(text: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('$');
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_uppercase() && c != '_');
        let (name, rest) = piece.split_at(end.unwrap_or(piece.len()));
        let known = value(name).or_else(|| layout::constant(name).map(|v| v.to_string()));
        out += &known.unwrap_or_else(|| format!("${name}"));
        out += rest;
    }
    out
}

/// The space that holds the table. Constant memory is quicker, since fences do not flush its cache.
pub fn table_space(survey: &Survey, shape: &Shape) -> &'static str {
    match survey.constant_bytes.saturating_add(table_bytes(shape)) <= CONSTANT_BANK_BYTES {
        true => ".const",
        false => ".global",
    }
}

fn table_bytes(shape: &Shape) -> u64 {
    u64::from(REGIONS) + shape.table_entries() as u64 * u64::from(REGION_BYTES)
}

/// Code that puts the index of the block or the thread into `t`.
fn linear_index(register: &str, [x, y, z]: [u32; 3]) -> String {
    let term = |axis, stride| {
        format!(
            "\n    {{ .reg .b32 i; mov.u32 i, {register}.{axis}; mad.lo.u32 t, i, {stride}, t; }}"
        )
    };
    let further = [
        (y > 1).then(|| term('y', x)),
        (z > 1).then(|| term('z', x.wrapping_mul(y))),
    ];
    format!("mov.u32 t, {register}.x;") + &further.into_iter().flatten().collect::<String>()
}

/// The table and the functions, as PTX.
pub fn text(survey: &Survey, shape: &Shape) -> String {
    let space = table_space(survey, shape);
    let block_bits = (u64::BITS - shape.blocks().leading_zeros()).min(OWNER_BITS);
    let has_scopes = survey.target >= 70;
    let search = (0..shape.table_entries().ilog2()).rev().map(|level| {
        let step = u64::from(REGION_BYTES) << level;
        format!(
            "ld{space}.b64 start, [entry+{step}];\n    setp.le.u64 p, start, address;\n    \
             @p add.u64 entry, entry, {step};\n    "
        )
    });
    let spaces = [
        ("const", survey.version >= (3, 1)),
        ("param", survey.uses.parameter_addresses),
    ];
    let spaces = (spaces.iter().filter(|space| space.1))
        .map(|(space, _)| format!("isspacep.{space} p, address;\n    @p ret;\n    "));
    let values = [
        ("TABLE", space.to_owned()),
        ("SEARCH", search.collect()),
        ("CONSTANT_SPACES", spaces.collect()),
        (
            "NEAR",
            if has_scopes {
                ".relaxed.cta"
            } else {
                ".volatile"
            }
            .into(),
        ),
        (
            "NEAR_FENCE",
            if has_scopes {
                "fence.acq_rel.cta"
            } else {
                "membar.cta"
            }
            .into(),
        ),
        ("BLOCK_INTO_T", linear_index("%ctaid", shape.grid)),
        ("THREAD_INTO_T", linear_index("%tid", shape.block)),
        ("BLOCK_BITS", block_bits.to_string()),
        (
            "SITE_MASK",
            ((1 << (OWNER_BITS - block_bits).min(SITE_BITS)) - 1_u32).to_string(),
        ),
    ];
    let warp = survey
        .uses
        .warp_barriers
        .then_some(include_str!("runtime/warp.ptx"));
    let parts = [
        &format!(
            ".visible {space} .align 16 .b8 {TABLE}[{}];\n",
            table_bytes(shape)
        ),
        include_str!("runtime/order.ptx"),
        include_str!("runtime/block.ptx"),
        include_str!("runtime/shadow.ptx"),
        warp.unwrap_or_default(),
    ];
    let value = |name: &str| values.iter().find(|v| v.0 == name).map(|v| v.1.clone());
    expand(&parts.concat(), value)
}
