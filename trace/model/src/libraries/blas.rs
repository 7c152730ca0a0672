//! Words cuBLAS's and cuBLASLt's calls, and finds the flaws in their matrices.

use super::object::Object;
use super::types::{shape, short};

/// A matrix of a product.
struct Matrix {
    letter: char,
    kind: Option<String>,
    /// Rows and columns as it is multiplied.
    sizes: [i64; 2],
    /// What is done to it first: nothing, `ᵀ` or `ᴴ`.
    mark: &'static str,
    leading: Option<i64>,
    is_row_major: bool,
}

struct Product {
    /// A, B and the result.
    matrices: [Matrix; 3],
    batch: i64,
    epilogue: &'static str,
}

fn mark(operation: &str) -> &'static str {
    match operation {
        "CUBLAS_OP_T" => "ᵀ",
        "CUBLAS_OP_C" => "ᴴ",
        _ => "",
    }
}

/// The type that a function's name gives.
fn letters_type(function: &str) -> Option<&'static str> {
    let rest = function
        .strip_prefix("cublasXt")
        .or(function.strip_prefix("cublas"))?;
    let letters = [
        ("Scnrm", "complex f32"),
        ("Scasum", "complex f32"),
        ("Dz", "complex f64"),
        ("S", "f32"),
        ("D", "f64"),
        ("C", "complex f32"),
        ("Z", "complex f64"),
        ("H", "f16"),
        ("T", "bf16"),
    ];
    let kind = letters.iter().find(|(letter, _)| rest.starts_with(letter));
    kind.filter(|_| !rest.contains("Ex")).map(|(_, kind)| *kind)
}

fn gemm(call: &Object) -> Option<Product> {
    let [m, n, k] = ["m", "n", "k"].map(|name| call.number(&[name]));
    let matrix = |letter: char, sizes, operation| Matrix {
        letter,
        kind: (call.name(&[&format!("{letter}type")]).map(short))
            .or(letters_type(call.maker).map(str::to_owned)),
        sizes,
        mark: mark(operation),
        leading: call.number(&[&format!("ld{}", letter.to_ascii_lowercase())]),
        is_row_major: false,
    };
    Some(Product {
        matrices: [
            matrix('A', [m?, k?], call.name(&["transa"])?),
            matrix('B', [k?, n?], call.name(&["transb"])?),
            matrix('C', [m?, n?], call.name_or(&["transc"], "")?),
        ],
        batch: call.number(&["batchCount"]).unwrap_or(1),
        epilogue: "",
    })
}

fn matmul(call: &Object) -> Option<Product> {
    let settings = call.object(&["computeDesc", "operationDesc"])?;
    let matrix = |letter: char, operation: &str| {
        let layout = call.object(&[&format!("{letter}desc")])?;
        let mut sizes = [
            layout.number(&["rows", "_LAYOUT_ROWS"])?,
            layout.number(&["cols", "_LAYOUT_COLS"])?,
        ];
        let order = layout.name_or(&["_ORDER"], "CUBLASLT_ORDER_COL")?;
        sizes.rotate_left(usize::from(!mark(operation).is_empty()));
        Some(Matrix {
            letter,
            kind: layout.name(&["type", "_LAYOUT_TYPE"]).map(short),
            sizes,
            mark: mark(operation),
            // The other orders are tiles.
            leading: (layout.number(&["ld", "_LAYOUT_LD"]))
                .filter(|_| order.ends_with("_COL") || order.ends_with("_ROW")),
            is_row_major: order.ends_with("_ROW"),
        })
    };
    let result = call.object(&["Ddesc"])?;
    Some(Product {
        matrices: [
            matrix('A', settings.name_or(&["_TRANSA"], "")?)?,
            matrix('B', settings.name_or(&["_TRANSB"], "")?)?,
            matrix('D', "")?,
        ],
        batch: (result.get(&["_BATCH_COUNT"]))
            .map_or(Some(1), |_| result.number(&["_BATCH_COUNT"]))?,
        epilogue: (settings
            .name_or(&["_EPILOGUE"], "")?
            .trim_start_matches("CUBLASLT_EPILOGUE_"))
        .trim_start_matches("DEFAULT"),
    })
}

impl Product {
    fn text(&self) -> String {
        let [a, b, result] = &self.matrices;
        let typed = |matrix: &Matrix, is_named: bool| {
            let kind = matrix
                .kind
                .as_ref()
                .filter(|_| is_named)
                .map(|kind| format!("{kind} "));
            format!(
                "{}{}{}",
                kind.unwrap_or_default(),
                shape(&matrix.sizes),
                matrix.mark
            )
        };
        let mut text = format!("{} × {}", typed(a, true), typed(b, b.kind != a.kind));
        if self.epilogue.ends_with("BIAS") {
            text += " + bias";
        }
        if let rest @ [_, ..] = self
            .epilogue
            .trim_end_matches("BIAS")
            .trim_end_matches('_')
            .as_bytes()
        {
            text += &format!(", {}", String::from_utf8_lossy(rest).to_lowercase());
        }
        if let Some(kind) = result.kind.as_ref().filter(|_| result.kind != a.kind) {
            text += &format!(" → {kind}");
        }
        if self.batch != 1 {
            text += &format!(", batch {}", self.batch);
        }
        text
    }
}

pub fn operation(call: &Object) -> Option<String> {
    if let Some(product) = gemm(call).or_else(|| matmul(call)) {
        return Some(product.text());
    }
    let kind = call.name(&["Atype", "xType"]).map(short);
    let kind = kind.or(letters_type(call.maker).map(str::to_owned));
    let sizes = [
        ("m", "m"),
        ("n", "n"),
        ("k", "k"),
        ("nrhs", "nrhs"),
        ("batchCount", "batch"),
        ("batchSize", "batch"),
    ];
    let sizes = sizes
        .iter()
        .filter_map(|(name, label)| Some(format!("{label} {}", call.number(&[name])?)));
    let sizes: Vec<_> = sizes.collect();
    (!sizes.is_empty()).then(|| Vec::from_iter(kind.into_iter().chain(sizes)).join(", "))
}

/// What BLAS forbids in the matrices of a product.
pub fn flaw(call: &Object) -> Option<String> {
    let Product { matrices, .. } = gemm(call).or_else(|| matmul(call))?;
    let of_matrix = matrices.iter().find_map(|matrix| {
        let Matrix { letter, sizes, .. } = matrix;
        if sizes.iter().any(|size| *size < 0) {
            return Some(format!("{letter} has a negative size: {}.", shape(sizes)));
        }
        let is_transposed = !matrix.mark.is_empty();
        let least = sizes[usize::from(is_transposed != matrix.is_row_major)].max(1);
        let leading = matrix.leading.filter(|&leading| leading < least)?;
        let mut stored = *sizes;
        stored.rotate_left(is_transposed.into());
        Some(format!(
            "The leading dimension of {letter} is {leading}, and must be at least {least}: {letter} is stored as {}, by {}.",
            shape(&stored),
            if matrix.is_row_major { "rows" } else { "columns" }
        ))
    });
    let [a, b, result] = matrices.each_ref().map(|matrix| matrix.sizes);
    let fits = a[1] == b[0] && result == [a[0], b[1]];
    let [a, b, result] = [a, b, result].map(|sizes| shape(&sizes));
    of_matrix.or((!fits).then(|| format!("The shapes do not fit: {a} × {b} cannot give {result}.")))
}
