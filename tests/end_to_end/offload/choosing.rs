//! The choice between the CPU and the GPU. Where it follows from measured times, the clock is simulated.

use super::*;

#[test]
fn small_calls_and_vectors_never_start_the_gpu() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    // A start would fail, and say so.
    offload.set("STANDIN_INIT", 100);
    for (name, n, calls) in [
        ("level3", 20, 240),
        ("vectors", 300, 72),
        ("threads", 20, 40),
    ] {
        let ran = offload.play("--eager", name, n);
        assert_eq!((ran.calls(), ran.outcome.warnings().len()), ((calls, 0), 0));
        assert!(ran.total("cpu_ns") > 0);
    }
}

#[test]
fn one_short_product_does_not_wait_for_the_gpu_to_start() {
    let Some(offload) = Offload::new() else {
        return;
    };
    assert_eq!(offload.play("", "product", 300).calls(), (1, 0));
    assert_eq!(
        files_under(&offload.case.path("cache/cutape/offload")).len(),
        1,
        "only the BLAS was measured"
    );
}

#[test]
fn the_faster_side_is_chosen_whatever_became_of_the_cache() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    offload.simulate_cpu_time(200);
    let cache = offload.case.path("cache/cutape/offload");
    let mut whole = Vec::new();
    for damage in ["", "1e-9 1e9 1e0 1e0 1e0 1e0 1e0 1e0\n"] {
        for file in &whole {
            let text = std::fs::read_to_string(file).unwrap();
            std::fs::write(
                file,
                format!("{damage}{}", text.split_once('\n').unwrap().1),
            )
            .unwrap();
        }
        assert_eq!(offload.play("--eager", "product", 300).calls(), (0, 1));
        whole = files_under(&cache);
        assert_eq!(whole.len(), 2, "one for the GPU and one for the BLAS");
    }
    std::fs::remove_dir_all(&cache).unwrap();
    let ran = offload
        .simulate_cpu_time(1)
        .play("--eager", "products", 300);
    assert_eq!(ran.calls(), (10, 0));
    assert_eq!(files_under(&cache).len(), 2, "the GPU was measured first");
}

#[test]
fn a_missing_gpu_is_named_in_place_of_advice_to_wait_for_it() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    offload
        .simulate_cpu_time(5)
        .set("CUDA_VISIBLE_DEVICES", "")
        .set("STANDIN_INIT", 100);
    let outcome = offload.play("", "products", 200).outcome;
    assert_has!(only(outcome.warnings()), "stay on the CPU");
    assert_lacks!(outcome.stderr, "--eager");
}

#[test]
fn a_thread_with_a_small_stack_stays_out_of_the_driver() {
    let Some(offload) = Offload::new() else {
        return;
    };
    for flags in ["--force gpu", "--force gpu --managed true"] {
        assert_eq!(offload.play(flags, "small-stack", 100).calls(), (10, 1));
    }
}
