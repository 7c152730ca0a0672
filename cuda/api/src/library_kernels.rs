//! Tells the kernels of well-known libraries from the program's own.

use crate::demangle;

const NAMESPACES: &[&str] = &[
    "at",
    "at_cuda_detail",
    "c10",
    "c10d",
    "caffe2",
    "pytorch_flash",
    "flash",
    "Eigen",
    "tensorflow",
    "stream_executor",
    "xla",
    "cub",
    "thrust",
    "cutlass",
];

const PREFIXES: &[&str] = &[
    "cublas",
    "cudnn",
    "cufft",
    "curand",
    "cusolver",
    "cusparse",
    "cutensor",
    "cupy_",
    "_5x_cudnn",
    "nccl",
    "nvjet_",
    "fmha_cutlass",
    "xmma_",
    "maxwell_",
    "volta_",
    "turing_",
    "ampere_",
    "hopper_",
    "gemvN",
    "gemvT",
    "gemv2N",
    "gemv2T",
    "gemvx",
    "gemmk1_",
    "gemmSN_",
    "splitKreduce_",
    "implicit_convolve",
    "convolve_common_engine",
    "nchwToNhwcKernel",
    "nhwcToNchwKernel",
    "RNN_blockPersist_",
    "LSTM_elementWise_",
    "GRU_elementWise_",
    "GENERIC_elementWise_",
    "vector_fft",
    "regular_fft",
    "getrf_pivot",
    // PyTorch has these outside its namespace.
    "softmax_warp_",
    "elementwise_kernel_with_index",
    "indexing_backward_kernel",
];

/// Goes by the kernel's outermost namespace, or by how the library starts its kernels' names.
pub fn is_of_a_library(symbol: &str) -> bool {
    let demangled = demangle(symbol);
    let name = demangled.trim_start_matches("void ");
    let name = name.trim_start_matches("(anonymous namespace)::");
    let end = name.find(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let (first, rest) = name.split_at(end.unwrap_or(name.len()));
    let after_architecture = (first.strip_prefix("sm"))
        .map(|rest| rest.trim_start_matches(|letter: char| letter.is_ascii_digit()));
    (rest.starts_with("::") && (NAMESPACES.contains(&first) || first.starts_with("magma")))
        || PREFIXES.iter().any(|prefix| first.starts_with(prefix))
        || (first.starts_with("cutlass") && first.contains('_'))
        || after_architecture.is_some_and(|rest| rest.starts_with("_xmma"))
}

#[cfg(test)]
mod tests {
    use super::is_of_a_library;

    #[test]
    fn a_kernel_that_only_takes_a_librarys_types_is_the_programs_own() {
        for library in [
            "void at::native::(anonymous namespace)::CatArrayBatchedCopy<float>(float*)",
            "nvjet_sm90_tst_64x8_64x16_4x1_v_bz_bias_TNT",
            "void cublasLt::splitKreduce_kernel<32, 16>(int)",
            "sm80_xmma_gemm_f32f32",
            "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgs)",
        ] {
            assert!(is_of_a_library(library), "{library}");
        }
        for own in [
            "scatter_stats",
            "void my_op<c10::Half>(at::PackedTensorAccessor32<c10::Half, 2>)",
            "attention",
            "cube::render(float*)",
        ] {
            assert!(!is_of_a_library(own), "{own}");
        }
    }
}
