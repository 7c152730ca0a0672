//! Writes the code that goes around one instruction.

use crate::effect::{Address, Effect, Extent, Strength};
use crate::layout::*;
use crate::sites::Hook;
use ptx_parser::ast::{Instruction, Operand, UnaryOperator};

/// The register that holds the address of the thread's record.
pub const STATE: &str = "%cutape_state";
const REGISTERS: &str =
    ".reg .pred %cutape_p; .reg .b32 %cutape_r, %cutape_heard; .reg .b64 %cutape_a;";
const FACTS: u32 = ACTIVE | STORE | LOAD;

/// Sets `%cutape_r` to these of the thread's flags, and `%cutape_p` to whether any is set.
fn test_flags(mask: u32) -> String {
    format!(
        "ld.local.b32 %cutape_r, [{STATE}];\nand.b32 %cutape_r, %cutape_r, {mask};\n\
         setp.ne.u32 %cutape_p, %cutape_r, 0;\n"
    )
}

fn post(mask: u32) -> String {
    test_flags(mask) + &format!("@%cutape_p call __cutape_post, ({STATE}, %cutape_r);\n")
}

fn access(address: &Address, extent: &Extent, what: u32) -> String {
    let Address {
        conversion,
        base,
        offset,
    } = address;
    let start =
        format!("{conversion} %cutape_a, {base};\nadd.s64 %cutape_a, %cutape_a, {offset};\n");
    let size = match extent {
        Extent::Bytes(size) => format!("mov.b32 %cutape_r, {size};\n"),
        Extent::Unless(size, skip) => format!("selp.b32 %cutape_r, 0, {size}, {skip};\n"),
        // Each lane answers for one row.
        Extent::Rows {
            rows,
            length,
            bits,
            stride,
        } => format!(
            ".reg .b64 %cutape_row;\nmov.u32 %cutape_r, %laneid;\nrem.u32 %cutape_r, %cutape_r, {rows};\n\
             mul.lo.u32 %cutape_r, %cutape_r, {bits};\nmul.wide.u32 %cutape_row, %cutape_r, {stride};\n\
             shr.u64 %cutape_row, %cutape_row, 3;\nadd.u64 %cutape_a, %cutape_a, %cutape_row;\n\
             mov.b32 %cutape_r, {};\n",
            length * bits / 8
        ),
    };
    format!(
        "{start}{size}setp.ne.u32 %cutape_p, %cutape_r, 0;\n\
         @%cutape_p call (%cutape_heard), __cutape_access, ({STATE}, %cutape_a, %cutape_r, {what});\n"
    )
}

/// The threads agree on whether there is news, and read it before the kernel's own barrier lets
/// any of them go on to make more.
fn barrier(instruction: &Instruction, number: &str) -> String {
    let is_aligned = instruction.opcode() == "bar" || instruction.form.contains(".aligned");
    let vote = if is_aligned {
        "bar.red.or.pred"
    } else {
        "barrier.red.or.pred"
    };
    format!(
        "{}{}{vote} %cutape_p, {number}, %cutape_p;\n@%cutape_p call __cutape_listen, ({STATE}, 0);\n",
        post((NEWS * FOR_BLOCK) | SENT_BLOCK),
        test_flags(POSTED),
    )
}

fn before(hook: &Hook, instruction: &Instruction, table: &str) -> String {
    let number = hook.number;
    match &hook.effect {
        Effect::Fence(strength) => {
            let (sees, ends) = match strength {
                Strength::OneWay => (SINCE_FENCE, 0),
                Strength::AcquireRelease => (SINCE_FENCE, (FACTS * SINCE_FENCE) | HEARD),
                Strength::SequentiallyConsistent => (UNFENCED, (FACTS * UNFENCED) | HEARD),
            };
            let sees = (FACTS * (sees | LASTING)) | HEARD;
            format!("call __cutape_fence, ({STATE}, {number}, {sees}, {ends});\n")
        }
        Effect::Access {
            address,
            extent,
            kind,
        } => access(address, extent, number << SITE_SHIFT | kind),
        Effect::UnknownTarget => format!(
            "ld{table}.b64 %cutape_a, [__cutape_table+{RESULTS}];\n\
             ld.global.ca.b32 %cutape_r, [%cutape_a+{UNKNOWN_TARGET}];\nsetp.eq.u32 %cutape_p, %cutape_r, 0;\n\
             @%cutape_p st.global.b32 [%cutape_a+{UNKNOWN_TARGET}], {number};\n"
        ),
        Effect::Untracked(kind) => {
            let witness = u64::from(number) << WITNESS_SITE;
            format!("call __cutape_contested, ({STATE}, {kind}, {witness});\n")
        }
        Effect::Signal(kind) => {
            let news = (kind & POSTS_NEWS != 0).then(|| post(NEWS * FOR_BLOCK));
            news.unwrap_or_default() + "mov.b32 %cutape_heard, 1;\n"
        }
        Effect::Barrier(number) => barrier(instruction, number),
        Effect::WarpBarrier(lanes) => format!(
            "{}vote.sync.any.pred %cutape_p, %cutape_p, {lanes};\n\
             @%cutape_p call __cutape_exchange, ({STATE}, {lanes});\n",
            test_flags((NEWS * FOR_WARP) | SENT_WARP | RELAY),
        ),
        Effect::Private | Effect::Shared => String::new(),
    }
}

/// A block that does what `text` does, and tells the runtime. `table` is the table's state space.
///
/// Joining the lanes again is left to `ptxas`. With `activemask` and `bar.warp.sync` around each
/// hook, kernels in which one lane spins on a lock often hang.
pub fn around(hook: &Hook, instruction: &Instruction, text: &str, table: &str) -> String {
    let mut before = before(hook, instruction, table);
    if before.is_empty() {
        return text.into();
    }
    if let Some(guard) = &instruction.guard {
        let opposite = match &**guard {
            Operand::Unary(UnaryOperator::Not, predicate) => predicate.to_string(),
            predicate => format!("!{predicate}"),
        };
        before = format!("@{opposite} bra __cutape_skip;\n{before}__cutape_skip:\n");
    }
    let after = match hook.effect {
        Effect::Access { kind, .. } | Effect::Signal(kind) if kind & LISTENS != 0 => format!(
            "setp.ne.u32 %cutape_p, %cutape_heard, 0;\n\
             @%cutape_p call __cutape_listen, ({STATE}, {});\n",
            RELAY | POSTED
        ),
        _ => String::new(),
    };
    format!("{{\n{REGISTERS}\nmov.b32 %cutape_heard, 0;\n{before}{text}\n{after}}}")
}

/// The start of a kernel. With `is_open`, every fence counts as following some access.
pub fn kernel_entry(is_open: bool) -> String {
    let flags = if is_open { ACTIVE * LASTING } else { 0 };
    let wake = is_open.then(|| format!("call __cutape_wake, ({STATE});\n"));
    format!(
        ".local .align 16 .b8 __cutape_record[{RECORD_BYTES}];\n.reg .b64 {STATE};\n\
         mov.u64 {STATE}, __cutape_record;\nst.local.v2.b32 [{STATE}], {{{flags}, 0}};\n{}",
        wake.unwrap_or_default()
    )
}
