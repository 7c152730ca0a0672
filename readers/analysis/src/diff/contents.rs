//! Compares the buffers that both runs saved.

use crate::diff::comparison::{Comparison, Difference, Field, Kind, excerpt};
use crate::diff::limits::DESCRIBED;
use foldhash::HashMap;
use std::collections::VecDeque;
use trace_format::buffers::{self, Buffer, ReadError, When};
use trace_format::read::Process;

/// The same words for the same moment of both runs.
fn moment(process: &Process, buffer: &Buffer) -> String {
    let kernel = buffer
        .kernel
        .and_then(|id| process.catalog.kernels.get(&id));
    let name = kernel.map_or(buffer.function.clone(), cuda_api::names::shown);
    let launch = buffer.launch.unwrap_or(0);
    match buffer.when {
        When::Before => format!("before launch {launch} of {name}"),
        When::After => format!("after launch {launch} of {name}"),
        When::Copy => format!("copied by {name}"),
    }
}

fn fields(processes: [&Process; 2], [a, b]: [&Buffer; 2]) -> Result<Option<Field>, ReadError> {
    if a.bytes != b.bytes {
        return Ok(Some(Field::new("size", [a.bytes, b.bytes])));
    }
    let (mut start, mut count, mut first) = (0, 0, None);
    buffers::read::<ReadError>(&processes[0].folder, a, 0..a.bytes, |one| {
        let range = start..start + one.len() as u64;
        buffers::read::<ReadError>(&processes[1].folder, b, range.clone(), |other| {
            if one != other {
                let differing = || one.iter().zip(other).map(|(one, other)| one != other);
                count += differing().filter(|differs| *differs).count();
                let at = differing().position(|differs| differs).unwrap_or(0) / 4 * 4;
                first.get_or_insert_with(|| {
                    (start + at as u64, [excerpt(one, at), excerpt(other, at)])
                });
            }
            Ok(())
        })?;
        start = range.end;
        Ok(())
    })?;
    let name = |at| format!("{count} of {} bytes, from byte {at}", a.bytes);
    Ok(first.map(|(at, values)| Field::new(name(at), values)))
}

/// `numbers` count the buffers of each run so far, as `cutape buffer` does.
pub fn compare(processes: [&Process; 2], mut numbers: [usize; 2], out: &mut Comparison) {
    let mut of_b: HashMap<String, VecDeque<(usize, Buffer)>> = HashMap::default();
    for buffer in buffers::list(&processes[1].folder) {
        numbers[1] += 1;
        match buffer {
            Ok(buffer) => of_b
                .entry(moment(processes[1], &buffer))
                .or_default()
                .push_back((numbers[1], buffer)),
            Err(error) => out.problems.push(error.to_string()),
        }
    }
    let (mut alone, mut described) = (0, 0);
    for buffer in buffers::list(&processes[0].folder) {
        numbers[0] += 1;
        let compared = buffer.and_then(|a| {
            let moment = moment(processes[0], &a);
            let Some((number, b)) = of_b.get_mut(&moment).and_then(VecDeque::pop_front) else {
                alone += 1;
                return Ok(None);
            };
            out.buffers += 1;
            let subject = format!("buffer {} of A and {number} of B, {moment}", numbers[0]);
            Ok(fields(processes, [&a, &b])?.map(|field| (subject, field)))
        });
        match compared {
            Ok(None) => {}
            Ok(Some((subject, field))) => {
                *out.counts.entry(Kind::Buffer).or_default() += 1;
                described += 1;
                let process = processes[0].name.clone();
                let found = Difference::in_field(Kind::Buffer, process, subject, field);
                out.differences
                    .extend((described <= DESCRIBED).then_some(found));
            }
            Err(error) => out.problems.push(error.to_string()),
        }
    }
    alone += of_b.values().map(VecDeque::len).sum::<usize>();
    if alone > 0 {
        out.notes.push(format!(
            "buffers that only one run saved, and that were not compared: {alone}"
        ));
    }
}
