//! The body of a [`GPU_TIME`](crate::record::GPU_TIME) record: when some work ran on the GPU.
//!
//! It is known only later, so it lies among the records of whichever thread learnt it.

use crate::varint;

/// What was timed, and how.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timed {
    /// A kernel or a whole graph, between two events.
    #[default]
    BetweenEvents,
    /// A kernel, by CUPTI.
    Kernel,
    /// A copy or a memset, by CUPTI.
    Transfer,
}

/// The time on the GPU of a call's work, or of one part of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuTime {
    /// The number of the thread that launched it.
    pub thread: u32,
    /// The launch's number among that thread's calls.
    pub call: u64,
    /// The kernel's id in the catalog, or 0. In a graph, it may be any kernel of the same name.
    pub kernel: u32,
    /// The device's ordinal.
    pub device: u32,
    /// The stream's handle. 0 with CUPTI.
    pub stream: u64,
    /// When it began, on the host's monotonic clock.
    pub start_ns: u64,
    /// How long it ran.
    pub duration_ns: u64,
    /// What it was.
    pub timed: Timed,
    /// Its node's place in a graph, counting from 1. Otherwise 0.
    pub node: u32,
}

impl GpuTime {
    /// The fields in order, each a varint. A later writer may add more.
    pub fn encode<'a>(&self, body: &'a mut Vec<u8>) -> &'a [u8] {
        body.clear();
        body.reserve(9 * varint::MAX_BYTES);
        let mut bytes = [0; varint::MAX_BYTES];
        for field in [
            self.thread.into(),
            self.call,
            self.kernel.into(),
            self.device.into(),
            self.stream,
            self.start_ns,
            self.duration_ns,
            self.timed as u64,
            self.node.into(),
        ] {
            let length = varint::write(&mut bytes, field);
            body.extend_from_slice(&bytes[..length]);
        }
        body
    }

    /// Gives nothing for a damaged body.
    pub fn decode(mut body: &[u8]) -> Option<Self> {
        let mut next = || varint::take(&mut body);
        Some(Self {
            thread: next()? as u32,
            call: next()?,
            kernel: next()? as u32,
            device: next()? as u32,
            stream: next()?,
            start_ns: next()?,
            duration_ns: next()?,
            timed: match next().unwrap_or(0) {
                0 => Timed::BetweenEvents,
                1 => Timed::Kernel,
                2 => Timed::Transfer,
                _ => return None,
            },
            node: next().unwrap_or(0) as u32,
        })
    }
}
