//! The reasons for giving up the GPU, as the user reads them.

use crate::os::loader::LoadError;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no CUDA driver (libcuda.so.1)")]
    NoDriver,
    #[error(transparent)]
    Driver(#[from] cuda_driver::CallError),
    #[error(
        "cuBLAS was not found; `pip install nvidia-cublas`, or name it with --cublas or CUTAPE_OFFLOAD_CUBLAS"
    )]
    NoCublas,
    #[error("cuBLAS cannot be loaded: there is no file {}", .0.display())]
    NoCublasFile(std::path::PathBuf),
    #[error("cuBLAS cannot be loaded: {0}")]
    CublasUnloadable(LoadError),
    #[error("cuBLAS lacks {0}")]
    CublasLacks(String),
    /// The function and its status.
    #[error("{0} returned {name}", name = cublas_status(*.1))]
    Cublas(String, i32),
    #[error("the program has closed the driver's file descriptors")]
    DescriptorsClosed,
    /// It ends only this call's stay on the GPU: the program's BLAS raises the right flags for it.
    #[error("a result is not finite")]
    NotFinite,
    #[error("the host is out of memory")]
    HostMemory,
    #[error("the memory budget is too small")]
    Budget,
    #[error("{0}, and what managed memory held on the GPU may be lost")]
    ManagedMemoryLost(Box<Error>),
    #[error("cutape has a bug")]
    Panic,
}

fn cublas_status(status: i32) -> String {
    let name = match status {
        1 => "NOT_INITIALIZED",
        3 => "ALLOC_FAILED",
        7 => "INVALID_VALUE",
        8 => "ARCH_MISMATCH",
        11 => "MAPPING_ERROR",
        13 => "EXECUTION_FAILED",
        14 => "INTERNAL_ERROR",
        15 => "NOT_SUPPORTED",
        _ => return status.to_string(),
    };
    format!("CUBLAS_STATUS_{name}")
}
