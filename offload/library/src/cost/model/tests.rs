//! Drives the model with made-up times, against the rules that `docs/offload.md` states.

use super::*;

const BLAS: Blas = (0x1000, 4);
const READY: Circumstances = Circumstances {
    phase: Phase::Ready,
    is_eager: false,
    budget: None,
    backlog: 0.0,
};
const COLD: Circumstances = Circumstances {
    phase: Phase::Cold,
    ..READY
};
const EAGER: Circumstances = Circumstances {
    is_eager: true,
    ..COLD
};

fn dgemm(n: usize) -> Call {
    Call::square(Routine::named("dgemm").unwrap(), n, [0; 3])
}

/// A program that repeats one product.
struct Program {
    model: Model,
    call: Call,
    estimate: Estimate,
    /// The seconds that it takes on each side.
    on_cpu: f64,
    on_gpu: f64,
}

impl Program {
    /// The GPU is as fast as predicted, and the CPU has been probed to take `ratio` times as long.
    fn new(n: usize, ratio: f64) -> Self {
        let (mut model, call) = (Model::default(), dgemm(n));
        let estimate = Estimate::new(&call, [false; 3], BLAS).unwrap();
        let on_gpu = model.speeds.predict(&call, estimate.copied, None);
        let on_cpu = ratio * on_gpu;
        model
            .cpu_rates
            .entry(BLAS)
            .or_default()
            .learn(1, estimate.work, on_cpu);
        Self {
            model,
            call,
            estimate,
            on_cpu,
            on_gpu,
        }
    }

    fn run(&mut self, now: Circumstances) -> Decision {
        let decision = self
            .model
            .decide(&self.call, &mut self.estimate, now)
            .unwrap();
        match decision {
            Gpu => self.model.ran_on_gpu(&self.estimate, self.on_gpu, true),
            _ => self.model.ran_on_cpu(&self.estimate, self.on_cpu),
        }
        decision
    }

    /// How many of so many calls go to the GPU.
    fn gpu_calls(&mut self, calls: usize, now: Circumstances) -> usize {
        (0..calls).filter(|_| self.run(now) == Gpu).count()
    }

    /// The gain that is forgone before the GPU is first used.
    fn forgone(&mut self, now: Circumstances) -> f64 {
        let calls = (0..100_000).position(|_| self.run(now) == Gpu).unwrap();
        calls as f64 * (self.on_cpu - self.on_gpu)
    }
}

#[test]
fn the_gpu_must_promise_a_quarter_more() {
    assert_eq!(Program::new(2048, 1.2).run(EAGER), Cpu);
    assert_eq!(Program::new(2048, 1.3).run(EAGER), Gpu);
}

#[test]
fn a_narrow_gain_counts_only_once_the_cpu_has_been_timed() {
    let mut program = Program::new(8192, 2.0);
    assert_eq!([(); 4].map(|()| program.run(READY)), [Cpu, Cpu, Cpu, Gpu]);
}

#[test]
fn the_start_waits_until_its_cost_has_been_forgone() {
    let start = GpuSpeeds::default().start;
    assert_eq!(Program::new(512, 5.0).run(COLD), TooEarly);
    assert_eq!(Program::new(512, 0.5).run(COLD), Cpu);
    // Gains of about 2 ms, 17 ms and 8 s a call.
    assert!((start..start * 1.01).contains(&Program::new(512, 5.0).forgone(COLD)));
    assert!((start / 5.0..start / 4.0).contains(&Program::new(2048, 4.5).forgone(COLD)));
    assert_eq!(Program::new(8192, 100.0).run(COLD), Gpu);
    let starting = Circumstances {
        phase: Phase::Starting,
        ..COLD
    };
    assert_eq!(Program::new(8192, 100.0).run(starting), TooEarly);
}

#[test]
fn loading_a_kernel_must_pay_off_too() {
    assert!((0.04..0.05).contains(&Program::new(512, 5.0).forgone(READY)));
}

#[test]
fn a_long_line_for_the_gpu_sends_a_call_to_the_cpu() {
    let mut program = Program::new(8192, 10.0);
    let backlog = program.on_cpu;
    assert_eq!(program.run(Circumstances { backlog, ..READY }), Cpu);
    assert_eq!(program.run(READY), Gpu);
}

#[test]
fn measured_times_overrule_the_prediction_but_one_stall_does_not() {
    let mut program = Program::new(8192, 5.0);
    assert_eq!(program.gpu_calls(3, READY), 3);
    program
        .model
        .ran_on_gpu(&program.estimate, 1000.0 * program.on_gpu, true);
    assert_eq!(program.gpu_calls(3, READY), 3);
    program.on_gpu = 10.0 * program.on_cpu;
    assert!(program.gpu_calls(10, READY) < 10);
    assert_eq!(program.gpu_calls(10, READY), 0);
}

#[test]
fn the_slower_side_is_retried_for_at_most_one_percent_of_the_time() {
    let mut program = Program::new(8192, 2.0);
    program.gpu_calls(10, READY);
    let retries = 10_000 - program.gpu_calls(10_000, READY);
    let lost = retries as f64 * (program.on_cpu - program.on_gpu);
    assert!(
        retries > 0 && lost <= 0.01 * 10_000.0 * program.on_gpu,
        "{retries}"
    );
    // A retry is how a CPU that has become idle is noticed.
    program.on_cpu = program.on_gpu / 4.0;
    program.gpu_calls(200, READY);
    assert_eq!(program.gpu_calls(100, READY), 0);
}

#[test]
fn the_cpu_is_not_retried_on_managed_memory() {
    let mut program = Program::new(8192, 2.0);
    program.gpu_calls(10, READY);
    program.estimate.has_residents = true;
    assert_eq!(program.gpu_calls(1000, READY), 1000);
}

#[test]
fn a_small_measurement_does_not_predict_a_large_call() {
    let (mut model, call) = (Program::new(64, 10.0).model, dgemm(8192));
    let mut estimate = Estimate::new(&call, [false; 3], BLAS).unwrap();
    assert_eq!(model.decide(&call, &mut estimate, READY), None);
}

#[test]
fn a_budget_that_fits_nothing_keeps_the_call_on_the_cpu() {
    let budget = Some(1);
    assert_eq!(
        Program::new(8192, 100.0).run(Circumstances { budget, ..EAGER }),
        Cpu
    );
}

#[test]
fn level_2_is_considered_only_if_its_matrix_is_in_managed_memory() {
    let routine = Routine::named("dgemv").unwrap();
    let mut call = Call::new(routine);
    (call.m, call.n, call.arrays[0].stride) = (4096, 4096, 4096);
    assert!(Estimate::new(&call, [false; 3], BLAS).is_none());
    assert!(Estimate::new(&call, [true, false, false], BLAS).is_some());
}
