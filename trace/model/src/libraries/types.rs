//! Short names for the libraries' types of data, and shapes as text.

/// How the constants start that name a type.
const STARTS: [&str; 4] = ["CUDA_R_", "CUDA_C_", "CUDNN_DATA_", "CUBLAS_COMPUTE_"];
const NCCL: [&str; 4] = ["ncclInt", "ncclUint", "ncclFloat", "ncclBfloat"];

pub fn is_a_type(name: &str) -> bool {
    let is_a_transform = matches!(
        name.strip_prefix("CUFFT_").map(str::as_bytes),
        Some([_, b'2', _])
    );
    is_a_transform
        || STARTS
            .iter()
            .chain(&NCCL)
            .any(|start| name.starts_with(start))
}

/// Such as `bf16`, `i32`, `f8_e4m3` or `complex f32`.
pub fn short(name: &str) -> String {
    if let Some(real) = name.strip_prefix("CUDA_C_") {
        return format!("complex {}", short(&format!("CUDA_R_{real}")));
    }
    if let Some(rest) = name.strip_prefix("CUDA_R_") {
        let (main, format) = rest.split_at(rest.find('_').unwrap_or(rest.len()));
        let (bits, kind) = main.split_at(main.find(char::is_alphabetic).unwrap_or(0));
        return format!("{kind}{bits}{format}").to_lowercase();
    }
    let rest = name
        .strip_prefix("CUDNN_DATA_")
        .or(name.strip_prefix("nccl"));
    let rest = rest.unwrap_or(name).to_lowercase();
    let whole = [("float", "f32"), ("double", "f64"), ("half", "f16")];
    if let Some((_, short)) = whole.iter().find(|(long, _)| *long == rest) {
        return (*short).to_owned();
    }
    let starts = [
        ("bfloat", "bf"),
        ("float8", "f8_"),
        ("float", "f"),
        ("fp", "f"),
        ("uint", "u"),
        ("int", "i"),
    ];
    let shortened = starts
        .iter()
        .find_map(|(long, short)| Some(format!("{short}{}", rest.strip_prefix(long)?)));
    shortened.unwrap_or(rest)
}

/// Such as `[4096×1024]`.
pub fn shape(sizes: &[i64]) -> String {
    format!("[{}]", joined(sizes))
}

/// Such as `2×2`.
pub fn joined(sizes: &[i64]) -> String {
    Vec::from_iter(sizes.iter().map(i64::to_string)).join("×")
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_library_spells_a_type_alike() {
        for (short, names) in [
            (
                "bf16",
                ["CUDA_R_16BF", "CUDNN_DATA_BFLOAT16", "ncclBfloat16"],
            ),
            ("f16", ["CUDA_R_16F", "CUDNN_DATA_HALF", "ncclFloat16"]),
            ("f32", ["CUDA_R_32F", "CUDNN_DATA_FLOAT", "ncclFloat32"]),
            ("u8", ["CUDA_R_8U", "CUDNN_DATA_UINT8", "ncclUint8"]),
            ("i32", ["CUDA_R_32I", "CUDNN_DATA_INT32", "ncclInt32"]),
            (
                "f8_e4m3",
                ["CUDA_R_8F_E4M3", "CUDNN_DATA_FP8_E4M3", "ncclFloat8e4m3"],
            ),
        ] {
            assert_eq!(names.map(super::short), [short; 3]);
        }
        assert_eq!(super::short("CUDA_C_64F"), "complex f64");
    }
}
