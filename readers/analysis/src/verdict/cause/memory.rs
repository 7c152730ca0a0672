//! Explains running out of memory: what was asked for, what was held, and by what.

use super::explanation::Explanation;
use crate::stacks::{self, Resolver};
use crate::summary::failure::Failure;
use crate::summary::holders::Holder;
use crate::verdict::next::Next;
use crate::verdict::trouble::Witness;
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
    let first = format!(
        "    {bytes} in {}{each}",
        counted(holder.count, "allocation")
    );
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
    let asked = match failure.asked_bytes {
        Some(bytes) => format!("The program asked for {}", size::format(bytes)),
        None => "The driver ran out of memory for this call".to_owned(),
    };
    let Some(held) = &failure.held else {
        return Some(Explanation::new(format!(
            "{asked}. The trace does not show what the process held."
        )));
    };
    let kind = if held.is_host {
        "pinned host"
    } else {
        "device"
    };
    let mut cause = format!(
        "{asked} while the process held {} of {kind} memory.",
        size::format(held.bytes)
    );
    if let Some((free, total)) = failure.free_and_total.filter(|_| !held.is_host) {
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
        evidence.insert(0, "The largest holders:".to_owned());
    }
    let next = match held.holders.iter().any(|holder| holder.stack.is_some()) {
        _ if evidence.is_empty() => Next::shell("see what else uses the GPU", "nvidia-smi"),
        true => Next::read("see memory over time", "report", &["--out", "report.html"]),
        false => Next::record(
            "see who made those allocations",
            &["--backtrace", "MemAlloc|MemMap|MemHost"],
        ),
    };
    Some(Explanation {
        cause,
        evidence,
        next: Some(next),
    })
}
