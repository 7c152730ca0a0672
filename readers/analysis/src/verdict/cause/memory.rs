//! Explains running out of memory: what was asked for, what was held, and by what.

use super::explanation::Explanation;
use crate::ending::Ending;
use crate::stacks::{self, Resolver};
use crate::summary::failure::Failure;
use crate::summary::holders::{Held, Holder, Shortage};
use crate::verdict::next::Next;
use crate::verdict::trouble::{Kind, Trouble, Weight, Witness};
use cuda_api::text::counted;
use cuda_types::CUresult;
use trace_format::catalog::Catalog;
use trace_format::size;

const HOLDERS: usize = 5;
/// A holder's stack is shown if it holds at least one part in this many.
const STACK_SHARE: u64 = 50;
const STACK_LINES: usize = 8;
/// A context and its modules take memory that no call allocates, but seldom this much.
const UNSEEN_BYTES: u64 = 2 << 30;

fn holder_lines(
    holder: &Holder,
    held: u64,
    catalog: &Catalog,
    resolver: &mut Resolver,
) -> Vec<String> {
    let (bytes, largest) = (size::format(holder.bytes), size::format(holder.largest));
    let each = match holder.count {
        1 => String::new(),
        count if holder.largest.saturating_mul(count) == holder.bytes => format!(" of {largest}"),
        _ => format!(" of up to {largest}"),
    };
    let piece = match holder.has_blocks {
        true => "block",
        false => "allocation",
    };
    let mut first = format!("    {bytes} in {}{each}", counted(holder.count, piece));
    if let Some(python) = &holder.python {
        first += &format!(", from {python}");
    }
    let frames = holder
        .stack
        .filter(|_| holder.bytes >= held / STACK_SHARE)
        .and_then(|id| resolver.frames(catalog, id));
    let stack = frames
        .iter()
        .flat_map(|frames| stacks::lines(frames))
        .take(STACK_LINES);
    [first]
        .into_iter()
        .chain(stack.map(|line| format!("        {line}")))
        .collect()
}

pub fn explain(witness: Witness, failure: &Failure) -> Option<Explanation> {
    (failure.call.returned(CUresult::CUDA_ERROR_OUT_OF_MEMORY)).then_some(())?;
    // An expandable segment grows page by page, so only PyTorch knows the size that was wanted.
    let last = witness.summary.memory.holding.out_of_memory.as_ref();
    let is_its = |last: &&Shortage| {
        let tries = last.driver_ns.map(|first_ns| first_ns..=last.at_ns);
        last.by_allocator && tries.is_some_and(|tries| tries.contains(&failure.call.wall_ns))
    };
    if let Some(last) = last.filter(is_its) {
        return Some(with_holders(
            witness,
            &request(last)?,
            &last.held,
            failure.free_and_total,
        ));
    }
    let asked = match failure.asked_bytes {
        Some(bytes) => format!("The program asked for {}", size::format(bytes)),
        None => "The driver ran out of memory for this call".to_owned(),
    };
    let Some(held) = &failure.held else {
        return Some(Explanation::new(format!(
            "{asked}. The trace does not show what the process held."
        )));
    };
    Some(with_holders(witness, &asked, held, failure.free_and_total))
}

fn request(shortage: &Shortage) -> Option<String> {
    let place = shortage.python.as_ref().map(|line| format!(" at {line}"));
    let (size, place) = (
        size::format(shortage.asked_bytes?),
        place.unwrap_or_default(),
    );
    Some(format!("The program asked for {size}{place}"))
}

/// The trouble of a program that failed after PyTorch had refused it memory without the driver.
pub fn refused_by_allocator(witness: Witness<'_>) -> Option<Trouble<'_>> {
    let holding = &witness.summary.memory.holding;
    let shortage = holding.out_of_memory.as_ref()?;
    let is_last = shortage.after_blocks == holding.blocks.map_or(0, |blocks| blocks.count)
        && witness.summary.course.acted_ns <= shortage.at_ns;
    let gave_up = matches!(witness.ending(), Some(Ending::ExitCode(code)) if code != 0);
    (gave_up && shortage.driver_ns.is_none()).then_some(())?;
    let mut found = with_holders(witness, &request(shortage)?, &shortage.held, None);
    found.cause += " It did not ask the driver, so look for a limit such as `torch.cuda.set_per_process_memory_fraction`.";
    let (title, weight) = match is_last {
        true => ("PyTorch's allocator ran out of memory", Weight::Fatal),
        false => (
            "PyTorch's allocator ran out of memory, and the program went on for a while",
            Weight::Incidental,
        ),
    };
    Some(Trouble {
        process: Some(witness.index),
        evidence: found.evidence,
        next: found.next,
        at_ns: shortage.at_ns,
        ..Trouble::new(Kind::FailedCall, weight, title.to_owned(), found.cause)
    })
}

fn with_holders(
    witness: Witness,
    asked: &str,
    held: &Held,
    free_and_total: Option<(u64, u64)>,
) -> Explanation {
    let kind = if held.is_host {
        "pinned host"
    } else {
        "device"
    };
    let mut cause = format!(
        "{asked} while the process held {} of {kind} memory.",
        size::format(held.bytes)
    );
    if held.reserved_bytes > 0 {
        cause += &format!(
            " Its caching allocator had reserved {}, of which {} was in use and {} was not.",
            size::format(held.reserved_bytes),
            size::format(held.block_bytes),
            size::format(held.reserved_bytes.saturating_sub(held.block_bytes))
        );
    }
    if let Some((free, total)) = free_and_total.filter(|_| !held.is_host) {
        cause += &format!(
            " The device had {} free, of {}.",
            size::format(free),
            size::format(total)
        );
        if let rest @ UNSEEN_BYTES.. = total.saturating_sub(free).saturating_sub(held.bytes) {
            cause += &format!(
                " Other processes, or the driver, held the other {}.",
                size::format(rest)
            );
        }
    }
    let (catalog, mut resolver) = (&witness.process.catalog, Resolver::default());
    let holders = held.holders.iter().take(HOLDERS);
    let mut evidence: Vec<_> = holders
        .flat_map(|one| holder_lines(one, held.bytes, catalog, &mut resolver))
        .collect();
    if !evidence.is_empty() {
        let may_be_pools =
            held.reserved_bytes == 0 && held.holders.iter().any(|one| one.python.is_some());
        evidence.insert(
            0,
            match may_be_pools {
                true => {
                    "The largest holders, whose memory a pool may since have given to other lines:"
                }
                false => "The largest holders:",
            }
            .to_owned(),
        );
    }
    let is_placed = |one: &Holder| one.stack.is_some() || one.python.is_some() || one.has_blocks;
    let next = match held.holders.iter().any(is_placed) {
        _ if evidence.is_empty() => Next::shell("see what else uses the GPU", "nvidia-smi"),
        true => Next::read("see memory over time", "report", &["--out", "report.html"]),
        false => Next::record(
            "see who made those allocations",
            &["--backtrace", "MemAlloc|MemMap|MemHost"],
        ),
    };
    Explanation {
        cause,
        evidence,
        next: Some(next),
    }
}
