//! Checks the PTX of a trace's modules, those that failed to load first.

use super::limits::PTX_BYTES;
use crate::ptx_errors::{Checked, check_image};
use crate::summary::Summary;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use trace_format::read::Process;

/// By process and module number. A module whose image is missing has no entry.
pub type Results = BTreeMap<(usize, u32), Rc<Checked>>;

pub fn check(processes: &[Process], summaries: &[Summary]) -> Results {
    let mut modules: Vec<_> = (summaries.iter().enumerate())
        .flat_map(|(index, summary)| summary.modules.iter().map(move |row| (index, row)))
        .map(|(index, row)| {
            (
                row.status.as_deref() == Some("CUDA_SUCCESS"),
                index,
                row.number,
            )
        })
        .collect();
    modules.sort_unstable();
    let (mut results, mut by_image, mut budget) = (Results::new(), HashMap::new(), PTX_BYTES);
    for (loaded, index, number) in modules {
        let process = &processes[index];
        let module = process.catalog.modules.get(&number);
        let Some(path) = module.and_then(|module| process.image_path(module)) else {
            continue;
        };
        // An image is named by the hash of its contents.
        let checked = by_image
            .entry(path.file_name().map(ToOwned::to_owned))
            .or_insert_with(|| {
                let mut own_budget = PTX_BYTES;
                check_image(&path, if loaded { &mut budget } else { &mut own_budget }).map(Rc::new)
            });
        results.extend(checked.clone().map(|checked| ((index, number), checked)));
    }
    results
}
