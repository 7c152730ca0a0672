//! Measures the GPU for the cost model.

use super::engine::Engine;
use super::error::Result;
use crate::call::{Call, Region};
use crate::cost::GpuSpeeds;
use crate::os::process::{now, seconds_since};
use blas_shared::routines::Routine;

const LARGEST: usize = 2048;

/// A product that takes this long says enough.
const ENOUGH_SECONDS: f64 = 1e-3;

/// The best of three.
fn time(engine: &mut Engine, work: impl Fn(&mut Engine) -> Result) -> Result<f64> {
    let mut best = f64::MAX;
    for _ in 0..3 {
        engine.begin_call();
        let start = now();
        work(engine)?;
        engine.compute_stream.synchronize()?;
        best = best.min(seconds_since(start));
    }
    Ok(best.max(1e-7))
}

/// Multiplies ever larger squares in the arena, and gives the last one's operations a second.
fn product_rate(engine: &mut Engine, routine: Routine) -> Result<f64> {
    let (start, half) = (engine.arena.address, engine.arena.bytes / 512 * 256);
    // SAFETY: it is the first half of the arena.
    unsafe { engine.compute_stream.fill(start, 0x3f, half) }?;
    let most = (half / routine.element()).isqrt().clamp(1, LARGEST);
    let mut n = most.min(128);
    loop {
        let call = Call::square(routine, n, [start, start, start + half]);
        // SAFETY: the inputs and the result each fit in a half of the arena.
        let seconds = time(engine, |engine| unsafe { engine.launch(&call) }.map(drop))?;
        if n == most || seconds > ENOUGH_SECONDS {
            return Ok(call.work() / seconds);
        }
        n = most.min(n * 4);
    }
}

pub fn measure(engine: &mut Engine) -> Result<GpuSpeeds> {
    let (stream, arena) = (engine.compute_stream, engine.arena);
    let source = vec![1u8; arena.bytes.min(64 << 20)];
    let upload = |engine: &mut Engine, rows| {
        let region = Region {
            address: source.as_ptr() as usize,
            rows,
            columns: 1,
            stride: rows,
            element: 1,
        };
        // SAFETY: the region is a part of `source`, which is no larger than the arena.
        unsafe { engine.upload(&region, arena.address, false, stream) }
    };
    // SAFETY: it is the arena.
    let fill = |_: &mut Engine| unsafe { stream.fill(arena.address, 0, arena.bytes) };
    let mut speeds = GpuSpeeds {
        // Three uploads, a kernel and a download, each about as slow to start as the others.
        latency: time(engine, |engine| (0..5).try_for_each(|_| upload(engine, 1)))?,
        copy: source.len() as f64 / time(engine, |engine| upload(engine, source.len()))?,
        memory: arena.bytes as f64 / time(engine, fill)?,
        ..GpuSpeeds::default()
    };
    // Complex products run at the rate of real ones, and each kernel takes long to load.
    let single = product_rate(engine, Routine(0))?;
    let double = product_rate(engine, Routine(1))?;
    speeds.products = [single, double, single, double];
    Ok(speeds)
}
