//! Words cuDNN's calls, and its graphs of operations.

use super::object::Object;
use super::types::{joined, shape, short};
use std::sync::Arc;

/// The operations of a graph that are shown with their tensors. The others are counted.
const SHOWN_OPERATIONS: usize = 6;
const MINOR: [&str; 9] = [
    "POINTWISE",
    "REDUCTION",
    "RESHAPE",
    "RNG",
    "SIGNAL",
    "TRANSPOSE",
    "SLICE",
    "SOFTMAX",
    "BAND",
];

/// Such as `f16 [8×3×224×224]`.
fn tensor(object: &Object) -> Option<String> {
    let kind = short(object.name(&["dataType", "_TENSOR_DATA_TYPE"])?);
    let four = || {
        ["n", "c", "h", "w"]
            .map(|name| object.number(&[name, if name == "n" { "k" } else { name }]))
    };
    let sizes = match object.numbers(&["dimA", "filterDimA", "_TENSOR_DIMENSIONS"]) {
        Some(sizes) => sizes.to_vec(),
        None => four().into_iter().collect::<Option<_>>()?,
    };
    Some(format!("{kind} {}", shape(&sizes)))
}

/// The settings of a convolution that differ from the usual ones.
fn convolution(object: &Object) -> impl Iterator<Item = String> {
    let settings = [
        ("padding", 0, ["padA", "_PRE_PADDINGS"], ["pad_h", "pad_w"]),
        (
            "stride",
            1,
            ["filterStrideA", "_FILTER_STRIDES"],
            ["u", "v"],
        ),
        (
            "dilation",
            1,
            ["dilationA", "_DILATIONS"],
            ["dilation_h", "dilation_w"],
        ),
        ("groups", 1, ["groupCount", "groupCount"], ["", ""]),
    ];
    settings
        .into_iter()
        .filter_map(|(label, usual, names, pair)| {
            let of_pair = || {
                pair.iter()
                    .map(|name| object.number(&[name]))
                    .collect::<Option<Vec<_>>>()
            };
            let values = object
                .numbers(&names)
                .map(<[i64]>::to_vec)
                .or_else(of_pair)?;
            values
                .iter()
                .any(|value| *value != usual)
                .then(|| format!("{label} {}", joined(&values)))
        })
}

/// The tensors that a call or an operation names, and then the settings of its convolution.
fn operands(object: &Object) -> Vec<String> {
    let tensors = object.objects().filter_map(|(name, one)| {
        let name = name
            .trim_end_matches("Desc")
            .trim_end_matches("DESC")
            .trim_end_matches('_');
        let name = match name.rsplit_once('_') {
            Some((_, last)) => last.to_lowercase(),
            None => name.to_owned(),
        };
        Some(format!("{name} {}", tensor(one)?))
    });
    tensors
        .chain(object.objects().flat_map(|(_, one)| convolution(one)))
        .collect()
}

pub fn operation(call: &Object) -> Option<Arc<str>> {
    if let Some(graph) = call.objects().find_map(|(_, one)| one.graph.as_ref()) {
        return Some(graph.0.clone());
    }
    let operands = operands(call);
    (!operands.is_empty()).then(|| operands.join(", ").into())
}

/// What a graph does and the types in it, if this attribute gives a graph its operations.
pub fn graph(attribute: &str, operations: &[Arc<Object>]) -> Option<(Arc<str>, Vec<&'static str>)> {
    (attribute == "CUDNN_ATTR_OPERATIONGRAPH_OPS").then_some(())?;
    let kind = |one: &Object| {
        let name = one.name(&["descriptorType"]).unwrap_or("OPERATION");
        name.trim_start_matches("CUDNN_BACKEND_OPERATION_")
            .trim_end_matches("_DESCRIPTOR")
    };
    let is_major = |one: &&Arc<Object>| !MINOR.iter().any(|minor| kind(one).contains(minor));
    let mut shown: Vec<_> = operations
        .iter()
        .filter(is_major)
        .take(SHOWN_OPERATIONS)
        .collect();
    shown.extend(operations.first().filter(|_| shown.is_empty()));
    let mut parts = Vec::from_iter(shown.iter().map(|one| {
        let name = kind(one)
            .to_lowercase()
            .replace('_', " ")
            .replace("sdpa", "attention");
        format!("{name} {}", operands(one).join(", "))
            .trim_end()
            .to_owned()
    }));
    if let more @ 1.. = operations.len() - shown.len() {
        parts.push(cuda_api::text::counted(more as u64, "more operation"));
    }
    let mut types: Vec<_> = operations.iter().flat_map(|one| one.types()).collect();
    types.sort_unstable();
    types.dedup();
    Some((parts.join("; ").into(), types))
}
