//! Long C++ kernels go by short names in text, and by their full names in JSON.

use crate::harness::*;

const SYMBOL: &str = "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_16tanh_kernel_cudaERNS_18TensorIteratorBaseEENKUlvE0_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EEEEviT0_T1_";
const SHORT: &str = "vectorized_elementwise_kernel<tanh>";
const FULL: &str = "at::native::tanh_kernel_cuda(at::TensorIteratorBase&)";

fn record(flags: &[&str]) -> Case {
    let case = Case::new("launches", "named").arg(SYMBOL);
    case.driver("renaming").flags(flags).record()
}

#[test]
fn text_has_the_short_name_unless_the_full_one_is_asked_for() {
    let case = record(&[]);
    for command in ["show", "summary", "check"] {
        let text = case.cutape(&[command, "trace"]).stdout;
        assert_has!(text, SHORT);
        assert_lacks!(text, FULL);
        assert_has!(
            case.cutape(&[command, "trace", "--full-names"]).stdout,
            FULL
        );
    }
    for kernel in [only(case.kernels()), case.summary()["kernels"][0].clone()] {
        assert_eq!(kernel["name"], SYMBOL);
        assert_has!(kernel["demangled"], FULL);
    }
}

#[test]
fn regexes_match_the_short_name() {
    let regex = format!("^{SHORT}$");
    let shown = record(&[]).json(&["show", "trace", "--only", &regex]);
    assert_eq!(column(&shown, "function"), ["cuLaunchKernel"]);
    assert_eq!(record(&["--kernels", &regex]).summary()["launches"], 1);
    assert_eq!(record(&["--skip-kernels", &regex]).summary()["launches"], 0);
}
