//! What an error says about the program that got it.

use cuda_api::{Function, Role, Status, id};
use cuda_types::CUresult;

/// Whether an error arose while code ran on the GPU, so that any later call may return it.
pub fn is_fault(status: Status) -> bool {
    matches!(
        CUresult(status.0),
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
            | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT
            | CUresult::CUDA_ERROR_ASSERT
            | CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
            | CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUresult::CUDA_ERROR_INVALID_PC
            | CUresult::CUDA_ERROR_LAUNCH_FAILED
            | CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK
            | CUresult::CUDA_ERROR_CONTAINED
            | CUresult::CUDA_ERROR_ECC_UNCORRECTABLE
            | CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE
    )
}

/// Whether `--lean` leaves out its successful calls: it is a query from which readers learn nothing.
pub fn is_left_out_by_lean(function: &Function) -> bool {
    function.roles == [Role::Query] && function.id != id::cuDriverGetVersion
}

/// Whether programs that work get this error all the time: from polling, probing or exiting.
pub fn is_routine(function: &Function, status: Status) -> bool {
    let is_probe = |role: &Role| {
        matches!(
            role,
            Role::LookUp(..) | Role::ExportTable(..) | Role::DeviceAttribute(..)
        )
    };
    match CUresult(status.0) {
        CUresult::CUDA_ERROR_NOT_READY
        | CUresult::CUDA_ERROR_DEINITIALIZED
        | CUresult::CUDA_ERROR_NOT_FOUND => true,
        CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => true,
        // PyTorch and NCCL try fabric handles this way, and then do without.
        CUresult::CUDA_ERROR_NOT_PERMITTED | CUresult::CUDA_ERROR_NOT_SUPPORTED
            if function.id == id::cuMemCreate =>
        {
            true
        }
        CUresult::CUDA_ERROR_INVALID_CONTEXT | CUresult::CUDA_ERROR_NOT_INITIALIZED => {
            function.does(Role::Query)
        }
        CUresult::CUDA_ERROR_INVALID_VALUE | CUresult::CUDA_ERROR_NOT_SUPPORTED => {
            function.roles.iter().any(is_probe)
                || [
                    id::cuPointerGetAttribute,
                    id::cuFuncGetParamInfo,
                    id::cuKernelGetParamInfo,
                ]
                .contains(&function.id)
        }
        _ => false,
    }
}
