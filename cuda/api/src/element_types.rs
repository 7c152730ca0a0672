//! Finds the floating-point types that a kernel's name, or its PTX, speaks of.

use trace_format::checksums::Float::{self, *};
use trace_format::checksums::Floats;

/// Whole words: the types of C++, CUDA, PyTorch and CuPy.
const WORDS: [(Float, &[&str]); 4] = [
    (F64, &["double", "double2", "float64", "complex128"]),
    (F32, &["float", "float2", "float4", "float32", "complex64"]),
    (F16, &["half", "half2", "float16"]),
    (Bf16, &["bfloat16", "bfloat162"]),
];

/// Parts of words, as cuBLAS, cuDNN and CUTLASS join them. Each is taken out once it is found.
const PARTS: [(Float, &[&str]); 5] = [
    (Bf16, &["bf16"]),
    (F16, &["f16", "fp16", "hgemm"]),
    (F32, &["f32", "fp32", "sgemm"]),
    (F64, &["f64", "fp64", "dgemm"]),
    (Fp8, &["e4m3", "e5m2", "fp8", "float8"]),
];

/// The type that a word names by itself, such as `double` or `c10::BFloat16`.
pub fn exactly(type_name: &str) -> Option<Float> {
    let name = type_name.rsplit("::").next()?.to_ascii_lowercase();
    let name = name.trim_start_matches("__nv_").trim_start_matches("__");
    let is_fp8 = name.starts_with("float8_") || name.starts_with("fp8_");
    let found = WORDS.iter().find(|(_, words)| words.contains(&name));
    found.map(|(float, _)| *float).or(is_fp8.then_some(Fp8))
}

/// The types that a demangled name, or some PTX, mentions.
pub fn mentioned(text: &str) -> Floats {
    let mut text = text.to_ascii_lowercase();
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
    let mut found: Vec<_> = words.filter_map(exactly).collect();
    // cuBLAS's `nvjet_sm90_tst_…` has a letter for the type of each matrix.
    if let Some(rest) = text.strip_prefix("nvjet_") {
        let letters = rest.split('_').find(|part| !part.starts_with("sm"));
        found.extend(letters.unwrap_or_default().chars().filter_map(|letter| {
            let known = [
                ('d', F64),
                ('s', F32),
                ('h', F16),
                ('t', Bf16),
                ('q', Fp8),
                ('r', Fp8),
            ];
            Some(known.iter().find(|one| one.0 == letter)?.1)
        }));
    }
    // cuDNN's attention kernels say f16 for both 16-bit types.
    if text.starts_with("cudnn_generated") && text.contains("_f16") {
        found.push(Bf16);
    }
    for (float, parts) in PARTS {
        for part in parts
            .iter()
            .filter(|part| text.contains(**part))
            .collect::<Vec<_>>()
        {
            found.push(float);
            text = text.replace(part, " ");
        }
    }
    found.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_real_kernels_give_their_types() {
        for (name, floats) in [
            (
                "void softmax_warp_forward<c10::Half, c10::Half, float, 8>(int)",
                &[F32, F16][..],
            ),
            ("void k<FillFunctor<c10::BFloat16> >(int)", &[Bf16]),
            ("void nchwToNhwcKernel<__nv_bfloat16>(int)", &[Bf16]),
            (
                "sm80_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_nhwc",
                &[F32, Bf16],
            ),
            ("nvjet_sm90_hsh_24x64_64x16_4x2_h_bz_TNN", &[F32, F16]),
            (
                "nvjet_sm90_qqtst_24x64_128x16_4x2_h_bz_TNN",
                &[F32, Bf16, Fp8],
            ),
            ("cupy_true_divide__float64_float64_float64", &[F64]),
            ("void k<c10::Float8_e4m3fn>(int)", &[Fp8]),
            ("void vectorized_gather_kernel<16, long>(char*, long*)", &[]),
        ] {
            assert_eq!(Vec::from_iter(mentioned(name).iter()), floats, "{name}");
        }
    }
}
