//! Finds the events that a launch records through its attributes.

use cuda_api::{Call, StreamOperand};

/// The programmatic and the launch completion events. Either may fire before the kernel ends.
pub fn launch_events<'a>(call: &'a Call) -> impl Iterator<Item = u64> + 'a {
    let config = match call.function.stream_operand() {
        StreamOperand::InStruct(argument, _) => call.value(argument),
        _ => None,
    };
    let attributes = config.and_then(|config| config.field("attrs"));
    let attributes = attributes.into_iter().flat_map(|list| list.items());
    attributes.filter_map(|attribute| {
        let value = attribute.field("value")?;
        let member = (value.field("programmaticEvent")).or(value.field("launchCompletionEvent"))?;
        member.field("event")?.number()
    })
}
