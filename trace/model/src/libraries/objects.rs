//! What is known of each descriptor and plan, from the calls that made and changed it.

use super::cudnn;
use super::object::{Fact, Object};
use crate::Event;
use crate::limits::LIBRARY_OBJECTS;
use cuda_api::library::{Function, Role};
use cuda_api::schema::Shape;
use cuda_api::{Argument, Call, Value};
use foldhash::HashMap;
use std::sync::Arc;
use trace_format::UNREAD_ARGUMENT;

/// Objects inside objects, as tensors in the operations of a graph.
const DEPTH: u8 = 4;
/// More than any descriptor has attributes.
const FACTS: usize = 64;
/// A longer list is left unknown.
const ITEMS: usize = 1024;

impl Object {
    fn set(&mut self, name: &'static str, mut fact: Fact) {
        if let Fact::Objects(objects) = &fact {
            let depth = objects.iter().map(|one| one.depth + 1).max().unwrap_or(0);
            if let Some(graph) = cudnn::graph(name, objects) {
                self.graph = Some(Arc::new(graph));
            } else if let Some(graph) = objects.iter().find_map(|one| one.graph.clone()) {
                self.graph = Some(graph);
            }
            match depth < DEPTH && objects.iter().all(|one| one.graph.is_none()) {
                true => self.depth = self.depth.max(depth),
                false => fact = Fact::Unknown,
            }
        }
        self.facts.retain(|(own, _)| *own != name);
        if self.facts.len() < FACTS {
            self.facts.push((name, fact));
        }
    }
}

/// By the prefix of the library, and the handle.
#[derive(Default)]
pub struct Objects(HashMap<(&'static str, u64), Arc<Object>>);

/// What an argument leads to, whichever type a tag gives it.
fn target(value: Value<'_>) -> Option<Value<'_>> {
    match value.selected() {
        Some((_, case)) => target(case),
        None => value.resolved(),
    }
}

fn signed(value: &Value) -> Option<i64> {
    let unused = 64 - 8 * value.shape.size() as u32;
    match value.shape {
        Shape::Signed(_) => Some((value.number()? << unused) as i64 >> unused),
        Shape::Unsigned(_) => Some(value.number()? as i64),
        _ => None,
    }
}

impl Objects {
    /// Gives nothing for what describes no object, such as an address or a stream.
    fn fact(&self, prefix: &'static str, name: &str, value: Value) -> Option<Fact> {
        let Some(value) = target(value) else {
            return Some(Fact::Unknown);
        };
        let is_plan = name == "plan";
        if !(is_plan
            || matches!(
                value.shape,
                Shape::Signed(_) | Shape::Unsigned(_) | Shape::Named(..) | Shape::Handle(_)
            ))
        {
            return None;
        }
        let items = || {
            value
                .items()
                .chain((!value.is_list()).then_some(value))
                .take(ITEMS + 1)
        };
        let fact = match value.shape {
            _ if items().count() > ITEMS => None,
            Shape::Named(_, names) => (items().next())
                .and_then(|item| names.of(item.number()? as i64))
                .map(Fact::Name),
            shape if is_plan || matches!(shape, Shape::Handle(_)) => {
                let object = |item: Value| self.0.get(&(prefix, item.number()?)).cloned();
                items()
                    .map(object)
                    .collect::<Option<_>>()
                    .map(Fact::Objects)
            }
            _ if value.is_list() => items()
                .map(|item| signed(&item))
                .collect::<Option<_>>()
                .map(Fact::Numbers),
            _ => signed(&value).map(Fact::Number),
        };
        Some(fact.unwrap_or(Fact::Unknown))
    }

    /// A call's arguments.
    pub fn facts(&self, event: &Event, function: &Function, call: &Call) -> Object {
        let is_unread = |name: &str| {
            let mut unread = event
                .raw
                .remarks
                .iter()
                .filter_map(|one| one.strip_prefix(UNREAD_ARGUMENT));
            unread.any(|rest| rest.split(':').next() == Some(name))
        };
        let fact = |(name, value)| match is_unread(name) {
            true => Some((name, Fact::Unknown)),
            false => Some((name, self.fact(function.family().prefix, name, value)?)),
        };
        Object {
            maker: function.signature.name,
            facts: call.arguments().filter_map(fact).collect(),
            ..Object::default()
        }
    }

    /// Takes a call that has not failed, and its [facts](Self::facts).
    pub fn apply(&mut self, function: &Function, call: &Call, facts: &Object) {
        let name = |argument: Argument| function.signature.parameters[argument.0].name;
        let key = |handle| (function.family().prefix, handle);
        let own = |argument| Some(key(call.value(argument)?.number()?));
        let amend = |object: &mut Object, argument| {
            let others = facts
                .facts
                .iter()
                .filter(|(other, _)| *other != name(argument));
            others.for_each(|(name, fact)| object.set(name, fact.clone()));
        };
        for role in function.roles {
            match *role {
                Role::Create(argument) | Role::Define(argument) => {
                    let mut object = Object {
                        maker: facts.maker,
                        ..Object::default()
                    };
                    amend(&mut object, argument);
                    if let Some(key) = own(argument) {
                        self.0.remove(&key);
                        if self.0.len() < LIBRARY_OBJECTS {
                            self.0.insert(key, Arc::new(object));
                        }
                    }
                }
                Role::Amend(argument) => {
                    if let Some(object) = own(argument).and_then(|key| self.0.get_mut(&key)) {
                        amend(Arc::make_mut(object), argument);
                    }
                }
                Role::SetAttribute(argument, attribute, value) => {
                    let object = own(argument).and_then(|key| self.0.get_mut(&key));
                    if let Some((object, attribute)) = object.zip(facts.name(&[name(attribute)])) {
                        let fact = facts.get(&[name(value)]).cloned();
                        Arc::make_mut(object).set(attribute, fact.unwrap_or(Fact::Unknown));
                    }
                }
                Role::Derive(argument, list) => {
                    let graph = own(argument).and_then(|key| self.0.get(&key)?.graph.clone());
                    let list = call
                        .arguments()
                        .nth(list.0)
                        .and_then(|(_, value)| target(value));
                    for handle in list
                        .iter()
                        .flat_map(Value::items)
                        .filter_map(|item| item.number())
                    {
                        if let Some(object) = self.0.get_mut(&key(handle)) {
                            Arc::make_mut(object).graph.clone_from(&graph);
                        }
                    }
                }
                Role::Destroy(argument) => drop(own(argument).map(|key| self.0.remove(&key))),
                _ => {}
            }
        }
    }
}
