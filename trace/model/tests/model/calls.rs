//! Builds calls as the recorder encodes them.

use cuda_api::{Call, id};
use trace_format::record::{Body, PieceKind, Spot};
use trace_model::{Allocation, Model, Moment};

/// A call that succeeded. `memory` is what the pointer at each index leads to.
pub struct Recorded(Body, Body);

pub fn recorded(function: u16, words: &[u64], memory: &[(usize, &[u8])]) -> Recorded {
    let (mut call, mut outcome) = (Body::default(), Body::default());
    call.start_call(function, words, 0);
    outcome.start_return(0);
    for (index, bytes) in memory {
        let piece = outcome.piece(PieceKind::Memory, Spot::argument(*index), bytes.len());
        piece.1.copy_from_slice(bytes);
    }
    Recorded(call, outcome)
}

impl Recorded {
    pub fn call(&self) -> Call<'_> {
        Call::decode(self.0.bytes(), Some(self.1.bytes())).unwrap()
    }

    pub fn records(&self) -> [&[u8]; 2] {
        [self.0.bytes(), self.1.bytes()]
    }

    pub fn on(&self, model: &mut Model) -> Option<Allocation> {
        assert!(Model::affects(self.call().function));
        model.apply(&self.call(), Moment::default())
    }
}

pub fn giving(function: u16, words: &[u64], output: u64) -> Recorded {
    recorded(function, words, &[(0, &output.to_le_bytes())])
}

pub fn allocate(address: u64, size: u64) -> Recorded {
    giving(id::cuMemAlloc_v2, &[1, size], address)
}

pub fn free(address: u64) -> Recorded {
    recorded(id::cuMemFree_v2, &[address], &[])
}

pub fn found(model: &Model, address: u64) -> Option<(u64, u64)> {
    model
        .find(address)
        .map(|(allocation, offset)| (allocation.id, offset))
}

pub fn plain(function: u16, words: &[u64]) -> Recorded {
    recorded(function, words, &[])
}

/// A struct of 128 bytes that starts with these `int` fields.
pub fn fields(values: &[u32]) -> Vec<u8> {
    let mut bytes: Vec<_> = values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect();
    bytes.resize(128, 0);
    bytes
}

/// `CUmemAllocationType`.
pub const PINNED: u32 = 1;
pub const MANAGED: u32 = 2;
/// `CUmemLocationType`.
pub const DEVICE: u32 = 1;
pub const HOST: u32 = 2;
pub const HOST_NUMA: u32 = 3;

pub fn create_pool(pool: u64, kind: u32, location: u32) -> Recorded {
    let memory = [
        (0, &pool.to_le_bytes()[..]),
        (1, &fields(&[kind, 0, location])),
    ];
    recorded(id::cuMemPoolCreate, &[1, 9], &memory)
}

pub fn create_block(handle: u64, size: u64, location: u32) -> Recorded {
    let memory = [
        (0, &handle.to_le_bytes()[..]),
        (2, &fields(&[PINNED, 0, location])),
    ];
    recorded(id::cuMemCreate, &[1, size, 9, 0], &memory)
}

pub fn map(address: u64, size: u64, handle: u64) -> Recorded {
    plain(id::cuMemMap, &[address, size, 0, handle, 0])
}
