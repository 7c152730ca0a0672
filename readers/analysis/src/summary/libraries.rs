//! Adds up a process's calls of libraries by function, and its launches by what the library computed.

use super::function_row::FunctionRow;
use super::places::Activity;
use cuda_api::library::{FAMILIES, Role};
use foldhash::HashMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use trace_model::{Event, LibraryCall};

/// Further operations share their function's row.
const OPERATIONS: usize = 1 << 16;

/// One function of a library: a line of the checklist for a port.
#[derive(Debug, Serialize)]
pub struct LibraryRow {
    /// Such as `cublasLt`.
    pub library: &'static str,
    /// The function.
    pub function: String,
    /// How often it was called.
    pub calls: u64,
    /// The constants for the types in its arguments and their descriptors.
    pub types: BTreeSet<&'static str>,
}

/// The calls of one function that computed the same.
#[derive(Debug, Serialize)]
pub struct OperationRow {
    /// The function.
    pub function: &'static str,
    /// What they computed, if the trace shows that.
    pub operation: Option<String>,
    /// How many there were.
    pub calls: u64,
    /// The launches that were made in them.
    pub launches: u64,
    /// Their time on the GPU, if any was measured.
    pub gpu_ns: Option<u64>,
}

/// A function, and what it computed.
type Operation = (&'static str, Option<Arc<str>>);

#[derive(Default)]
pub(super) struct LibraryTally {
    /// By function id.
    functions: BTreeMap<u16, (LibraryRow, FunctionRow)>,
    /// With the number of calls.
    operations: HashMap<Operation, (u64, Activity)>,
}

impl LibraryTally {
    /// Counts a call, and gives the row in which its time is added up.
    pub fn add_call(
        &mut self,
        event: &Event,
        own: Option<&LibraryCall>,
    ) -> Option<&mut FunctionRow> {
        let function = event.library?;
        if let Some(own) = own.filter(|_| function.does_work() || function.does(Role::Rendezvous)) {
            self.operation(own).0 += 1;
        }
        let new = || LibraryRow {
            library: function.family().name,
            function: function.signature.name.to_owned(),
            calls: 0,
            types: BTreeSet::new(),
        };
        let entry = self.functions.entry(function.signature.id);
        let (row, times) = entry.or_insert_with(|| (new(), FunctionRow::default()));
        row.calls += 1;
        row.types.extend(own.iter().flat_map(|own| &own.types));
        Some(times)
    }

    fn operation(&mut self, call: &LibraryCall) -> &mut (u64, Activity) {
        let mut key = (call.function.signature.name, call.operation.clone());
        if self.operations.len() >= OPERATIONS && !self.operations.contains_key(&key) {
            key.1 = None;
        }
        self.operations.entry(key).or_default()
    }

    pub fn add_launch(&mut self, parent: &LibraryCall, gpu_ns: Option<u64>) {
        self.operation(parent).1.add(&Activity {
            launches: 1,
            gpu_ns,
            ..Activity::default()
        });
    }

    /// The rows for the table of all functions, the checklist, and the operations by most GPU time.
    /// `undeclared` has the functions of which only the names were recorded.
    pub fn finish(
        self,
        undeclared: &BTreeMap<String, FunctionRow>,
    ) -> (
        Vec<(String, FunctionRow)>,
        Vec<LibraryRow>,
        Vec<OperationRow>,
    ) {
        let (mut rows, times): (Vec<LibraryRow>, Vec<_>) = self.functions.into_values().unzip();
        let named = rows
            .iter()
            .map(|row| row.function.to_owned())
            .zip(times)
            .collect();
        let calls_of = HashMap::from_iter(rows.iter().map(|row| (row.function.clone(), row.calls)));
        let mut operations = Vec::from_iter(self.operations);
        operations.sort_by_cached_key(|(key, (calls, done))| {
            (done.order(), u64::MAX - calls, key.clone())
        });
        let operation =
            |((function, operation), (calls, done)): ((_, Option<Arc<str>>), (_, Activity))| {
                OperationRow {
                    function,
                    operation: operation.as_deref().map(str::to_owned),
                    // Only the calls that do work were counted by operation.
                    calls: if calls > 0 { calls } else { calls_of[function] },
                    launches: done.launches,
                    gpu_ns: done.gpu_ns,
                }
            };
        rows.extend(undeclared.iter().filter_map(|(name, row)| {
            let families = FAMILIES.iter().filter(|one| name.starts_with(one.name));
            Some(LibraryRow {
                library: families.max_by_key(|one| one.name.len())?.name,
                function: name.clone(),
                calls: row.calls,
                types: BTreeSet::new(),
            })
        }));
        rows.sort_by(|a, b| (a.library, &a.function).cmp(&(b.library, &b.function)));
        (named, rows, operations.into_iter().map(operation).collect())
    }
}
