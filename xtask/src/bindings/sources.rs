//! Where each API's declarations come from.

pub struct Source {
    /// `driver`, or a folder in `cuda/libraries/declared`.
    pub name: &'static str,
    /// Beside [`TOOLKIT`].
    pub wheels: &'static [&'static str],
    /// Clang's input.
    pub text: &'static str,
    /// A regex.
    pub functions: &'static str,
    /// A regex for the types that are wanted although no function names them.
    pub types: &'static str,
}

/// The headers that all others include.
pub const TOOLKIT: [&str; 3] = [
    "nvidia-cuda-runtime==13.5.76",
    "nvidia-cuda-crt==13.5.37",
    "nvidia-cuda-cccl==13.3.5.0.6",
];

const CUBLAS: &[&str] = &["nvidia-cublas==13.11.0.59"];
const CUDNN_TYPES: &str = "cudnn(PointwiseMode|ReduceTensorOp|BackendHeurMode|BackendNorm.*)_t";

pub const ALL: &[Source] = &[
    Source {
        name: "driver",
        wheels: &["nvidia-cuda-profiler-api==13.5.76"],
        text: "#include <driver_api.h>",
        functions: "cu[A-Z].*",
        types: "(CU|cu|GL|EGL|Vdp).*",
    },
    Source {
        name: "cublas",
        wheels: CUBLAS,
        text: "#include <cublas_v2.h>\n#include <cublasXt.h>",
        functions: "cublas.*",
        types: "cublasStatus_t",
    },
    Source {
        name: "cublas_lt",
        wheels: CUBLAS,
        text: "#include <cublasLt.h>",
        functions: "cublasLt.*",
        types: "cublas(Lt(Epilogue|Order|PointerMode|MatmulMatrixScale)|Operation|FillMode)_t",
    },
    Source {
        name: "cudnn8",
        wheels: &["nvidia-cudnn-cu12==8.9.7.29"],
        text: "#include <cudnn.h>",
        functions: "cudnn.*",
        types: CUDNN_TYPES,
    },
    Source {
        name: "cudnn9",
        wheels: &["nvidia-cudnn-cu13==9.29.0.40"],
        text: "#include <cudnn.h>",
        functions: "cudnn.*",
        types: CUDNN_TYPES,
    },
    Source {
        name: "cufft",
        wheels: &["nvidia-cufft==12.5.0.65"],
        text: "#include <cufft.h>\n#include <cufftXt.h>",
        functions: "cufft.*",
        types: "cufftResult",
    },
    Source {
        name: "cusparse",
        wheels: &["nvidia-cusparse==12.9.8.2"],
        text: "#include <cusparse.h>",
        functions: "cusparse.*",
        types: "cusparseStatus_t",
    },
    Source {
        name: "nvml",
        wheels: &["nvidia-nvml-dev==13.5.79"],
        text: "#define NVML_NO_UNVERSIONED_FUNC_DEFS\n#include <nvml.h>",
        functions: "nvml.*",
        types: "nvmlReturn_t",
    },
    Source {
        name: "nccl",
        wheels: &["nvidia-nccl-cu13==2.32.7"],
        text: "#include <nccl.h>",
        functions: "nccl.*",
        types: "ncclResult_t",
    },
];
