//! A verdict as the one object of `why --json`.

use super::next::Audience;
use super::trouble::Trouble;
use super::whole::Verdict;
use crate::suspects::Suspect;
use serde_json::{Value, json};
use trace_model::PythonStack;

/// Leaves out the keys that do not apply.
fn pruned(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !(value.is_null() || value.as_array().is_some_and(Vec::is_empty)));
    }
    object
}

fn with_python(stack: Option<&PythonStack>, mut object: Value) -> Value {
    stack.inspect(|stack| stack.add_to(&mut object));
    object
}

fn suspect(one: &Suspect) -> Value {
    let object = pruned(json!({
        "call": one.call, "kernel": one.name, "demangled": one.demangled, "launch": one.launch,
        "node": one.node, "launches": one.launches, "module": one.module, "own": one.own,
        "library_call": one.library_call, "added_by": one.added_by, "conditional": one.conditional.then_some(true),
    }));
    with_python(one.python.as_ref(), object)
}

impl Verdict<'_> {
    /// It always has every suspect.
    pub fn json(&self, audience: &Audience) -> Value {
        let mut troubles = self
            .troubles
            .iter()
            .map(|one| self.trouble_json(one, audience));
        let all_clear = || json!({"kind": self.kind, "title": self.title, "cause": self.cause});
        let mut object = troubles.next().unwrap_or_else(all_clear);
        object["others"] = troubles.collect();
        object["survived"] = json!(self.survived.map(|call| {
            json!({"call": call.id, "function": call.function, "status": call.status_name})
        }));
        object["ranks"] = json!(self.ranks);
        object["notes"] = json!(self.notes);
        object["incomplete"] = json!(self.shortfalls);
        pruned(object)
    }

    fn trouble_json(&self, trouble: &Trouble, audience: &Audience) -> Value {
        let process = trouble.process.map(|index| &self.processes[index]);
        let suspects = trouble.suspects.into_iter().flat_map(|all| &all.suspects);
        let mut object = pruned(json!({
            "kind": trouble.kind,
            "process": process.map(|one| &one.name),
            "rank": process.and_then(|one| one.meta.rank),
            "call": trouble.call.map(|call| &call.id),
            "function": trouble.call.map(|call| &call.function),
            "status": trouble.status,
            "time_ns": trouble.call.map(|call| call.wall_ns),
            "module": trouble.module,
            "title": trouble.title,
            "cause": trouble.cause,
            "evidence": trouble.evidence_lines(true),
            "suspects": suspects.map(suspect).collect::<Value>(),
            "unnamed_suspects": trouble.suspects.map(|all| all.unnamed_suspects).filter(|count| *count > 0),
            "streams": trouble.streams,
            "next": trouble.next.as_ref().and_then(|next| next.command(audience)),
        }));
        if let Some(core) = trouble.core {
            super::cores::add_json(core, &mut object);
        }
        with_python(trouble.call.and_then(|call| call.python.as_ref()), object)
    }
}
