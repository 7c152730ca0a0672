//! Compares the buffers that both runs saved.

use crate::diff::limits::DESCRIBED;
use crate::diff::{Comparison, Difference, Field, Kind};
use foldhash::HashMap;
use std::collections::VecDeque;
use trace_format::buffers::{Buffer, ReadError, When};
use trace_format::read::Process;

/// The same words for the same moment of both runs.
fn moment(process: &Process, buffer: &Buffer) -> String {
    let kernel = buffer
        .kernel
        .and_then(|id| process.catalog.kernels.get(&id));
    let name = kernel.map_or(buffer.function.clone(), |kernel| {
        cuda_api::demangle(&kernel.name).to_string()
    });
    let launch = buffer.launch.unwrap_or(0);
    match buffer.when {
        When::Before => format!("before launch {launch} of {name}"),
        When::After => format!("after launch {launch} of {name}"),
        When::Copy => format!("copied by {name}"),
    }
}

fn fields(processes: [&Process; 2], [a, b]: [&Buffer; 2]) -> Result<Option<Field>, ReadError> {
    if a.bytes != b.bytes {
        return Ok(Some(Field {
            name: "size".to_owned(),
            a: a.bytes.to_string(),
            b: b.bytes.to_string(),
        }));
    }
    let (mut start, mut count, mut first) = (0, 0, None);
    trace_format::buffers::read::<ReadError>(&processes[0].folder, a, 0..a.bytes, |one| {
        let range = start..start + one.len() as u64;
        trace_format::buffers::read::<ReadError>(
            &processes[1].folder,
            b,
            range.clone(),
            |other| {
                if one != other {
                    let differing = || one.iter().zip(other).map(|(one, other)| one != other);
                    count += differing().filter(|differs| *differs).count();
                    let at = differing().position(|differs| differs).unwrap_or(0) / 4 * 4;
                    let hex = |bytes: &[u8]| {
                        bytes
                            .iter()
                            .skip(at)
                            .take(8)
                            .map(|byte| format!("{byte:02x}"))
                            .collect()
                    };
                    first.get_or_insert_with(|| (start + at as u64, hex(one), hex(other)));
                }
                Ok(())
            },
        )?;
        start = range.end;
        Ok(())
    })?;
    let bytes = a.bytes;
    Ok(first.map(|(at, a, b)| Field {
        name: format!("{count} of {bytes} bytes, from byte {at}"),
        a,
        b,
    }))
}

/// `numbers` count the buffers of each run so far, as `cutape buffer` does.
pub fn compare(processes: [&Process; 2], mut numbers: [usize; 2], out: &mut Comparison) {
    let mut of_b: HashMap<String, VecDeque<(usize, Buffer)>> = HashMap::default();
    for buffer in trace_format::buffers::list(&processes[1].folder) {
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
    for buffer in trace_format::buffers::list(&processes[0].folder) {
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
                out.differences
                    .extend((described <= DESCRIBED).then(|| Difference {
                        kind: Kind::Buffer,
                        process: processes[0].name.clone(),
                        subject,
                        fields: vec![field],
                        a: None,
                        b: None,
                    }));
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
