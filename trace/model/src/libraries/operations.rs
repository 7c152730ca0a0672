//! Says in a line what a library's call computes.

use super::object::Object;
use super::types::{shape, short};
use super::{blas, cudnn};
use cuda_api::library::Function;
use std::sync::Arc;

pub fn of(function: &Function, call: &Object) -> Option<Arc<str>> {
    let text = match function.family().prefix {
        "cublas" => blas::operation(call),
        "cudnn" => return cudnn::operation(call),
        "cufft" => transform(call),
        "cusparse" => sparse(call),
        "nccl" => collective(call),
        _ => None,
    };
    text.map(Arc::from)
}

/// Such as `C2C [256×256], batch 4, forward`.
fn transform(call: &Object) -> Option<String> {
    let plan = call
        .object(&["plan"])
        .filter(|_| !call.maker.contains("Plan"))
        .unwrap_or(call);
    let each_axis = || {
        ["nx", "ny", "nz"]
            .iter()
            .filter_map(|name| plan.number(&[name]))
            .collect()
    };
    let sizes = plan.numbers(&["n"]).map_or_else(each_axis, <[i64]>::to_vec);
    let kind = match plan.name(&["type"]) {
        Some(kind) => kind.trim_start_matches("CUFFT_").to_owned(),
        None => format!(
            "{} → {}",
            short(plan.name(&["inputtype"])?),
            short(plan.name(&["outputtype"])?)
        ),
    };
    let batch = plan.number(&["batch"]).filter(|batch| *batch != 1);
    let direction = match call.number(&["direction"]) {
        Some(-1) => ", forward",
        Some(1) => ", inverse",
        _ => "",
    };
    let batch = batch
        .map(|batch| format!(", batch {batch}"))
        .unwrap_or_default();
    (!sizes.is_empty()).then(|| format!("{kind} {}{batch}{direction}", shape(&sizes)))
}

/// Such as `A csr f32 [4×4] with 9 stored, X f32 [4], Y f32 [4]`.
fn sparse(call: &Object) -> Option<String> {
    let operands = call.objects().filter_map(|(name, one)| {
        let letter = name.trim_start_matches("mat").trim_start_matches("vec");
        let form = one
            .maker
            .trim_start_matches("cusparseCreate")
            .trim_start_matches("Const");
        let form = if form.starts_with("Dn") {
            String::new()
        } else {
            format!("{} ", form.to_lowercase())
        };
        let sizes = ["size", "rows", "cols", "brows", "bcols"]
            .iter()
            .filter_map(|name| one.number(&[name]));
        let mut text = format!(
            "{letter} {form}{} {}",
            short(one.name(&["valueType"])?),
            shape(&Vec::from_iter(sizes))
        );
        if one.get(&["brows"]).is_some() {
            text += " in blocks";
        }
        if let Some(entries) = one.number(&["nnz", "bnnz"]) {
            text += &format!(" with {entries} stored");
        }
        if call
            .name(&[&format!("op{letter}")])
            .is_some_and(|name| !name.contains("NON_"))
        {
            text += " transposed";
        }
        Some(text)
    });
    let operands: Vec<_> = operands.collect();
    (!operands.is_empty()).then(|| operands.join(", "))
}

/// Such as `sum of 1024 f32`. Members of a communicator must agree on all of it.
fn collective(call: &Object) -> Option<String> {
    let count = call.number(&["count", "sendcount", "recvcount"])?;
    let mut text = format!("{count} {}", short(call.name(&["datatype"])?));
    if call.get(&["op"]).is_some() {
        // A program's own operation has another number in each rank.
        let name = call
            .name(&["op"])
            .filter(|name| !name.ends_with("Ops") && !name.ends_with("Op"));
        let name = name.map_or("own reduction".to_owned(), |name| {
            name["nccl".len()..].to_lowercase()
        });
        text = format!("{name} of {text}");
    }
    for name in ["root", "peer"] {
        text.extend(call.number(&[name]).map(|rank| format!(", {name} {rank}")));
    }
    Some(text)
}
