//! Finds which bytes of its parameters a kernel's machine code loads.
//!
//! From sm_70 on, an instruction is 16 bytes and the parameters lie in constant bank 0. The fields
//! used here are as `nvdisasm` decodes them for sm_75 to sm_120.

use crate::cubin::{Cubin, architecture};
use crate::memory::{array, field};
use crate::nv_info;
use std::ops::{Range, RangeInclusive};

/// The architectures whose encoding is known.
const KNOWN: RangeInclusive<u16> = 70..=121;
/// The attribute that says where the parameters begin in the bank.
const PARAM_BANK: u8 = 0x0a;
/// Loads into a register, a uniform register, the same with an index, and either from sm_100 on.
const LDC: usize = 0xb82;
const ULDC: usize = 0xab9;
const ULDC_INDEXED: usize = 0xabb;
const LDCU: usize = 0x7ac;
const MOV: usize = 0x002;
const FMNMX: usize = 0x009;
const FSETP: usize = 0x00b;
const FMUL: usize = 0x020;
const FADD: usize = 0x021;
const FFMA: usize = 0x023;
const DMUL: usize = 0x028;
const DADD: usize = 0x029;
const DSETP: usize = 0x02a;
const DFMA: usize = 0x02b;
/// Logic and shifts, plain and uniform. Like 32-bit float arithmetic, they write one register.
const NARROW: [usize; 7] = [0x012, 0x019, 0x092, 0x099, FMUL, FADD, FFMA];
/// Comparisons, branches, exits, barriers and stores, which write no register.
const WITHOUT_RESULT: [usize; 12] = [
    0x00c, FSETP, DSETP, 0x118, 0x11d, 0x141, 0x145, 0x147, 0x14d, 0x186, 0x187, 0x188,
];
/// Those that write uniform registers.
const UNIFORM_OPERATIONS: [Range<usize>; 2] = [0x080..0x100, 0x1c2..0x1cc];
/// Below this are arithmetic and conversions, which may take a constant as an operand.
const FIRST_OTHER_OPERATION: usize = 0x118;
/// The register that reads as zero.
const ZERO_REGISTER: usize = 0xff;
/// What the driver puts before the parameters, other than their address: dimensions, the stack,
/// and the descriptor of global memory.
const HARMLESS: [Range<usize>; 4] = [0..0x30, 0x118..0x120, 0x208..0x210, 0x358..0x380];

/// What a kernel reads of its parameters. Offsets count from the first parameter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ParameterLoads {
    /// Bytes that an instruction names.
    pub named: Vec<Range<usize>>,
    /// Those of them that floating-point arithmetic is seen to use.
    pub floats: Vec<Range<usize>>,
    /// All other bytes that it may read, unless it indexes its parameters or takes their address.
    pub others: Option<Vec<Range<usize>>>,
}

impl ParameterLoads {
    /// Gives nothing if the cubin lacks the kernel, is damaged, or is for an unknown architecture.
    pub fn of(cubin: &[u8], kernel: &str) -> Option<Self> {
        let target = ptx_parser::isa::Target::parse(&architecture(cubin)?)?;
        KNOWN.contains(&target.number).then_some(())?;
        let cubin = Cubin::parse(cubin).ok()?;
        let info = cubin.data_by_name(&format!(".nv.info.{kernel}")).ok()?;
        let bank = (nv_info::records(info).flatten()).find(|one| one.attribute == PARAM_BANK)?;
        let bank = array::<8>(bank.value, 0, "the parameters' bank").ok()?;
        let start = u16::from_le_bytes(field::<4, 2, 8>(&bank)).into();
        let code = cubin.data_by_name(&format!(".text.{kernel}")).ok()?;
        let mut scan = Scan {
            start,
            loads: Self {
                others: Some(Vec::new()),
                ..Self::default()
            },
            held: [[None; 256]; 2],
        };
        for instruction in code.as_chunks().0 {
            scan.step(Instruction(u128::from_le_bytes(*instruction)));
        }
        let Self {
            named,
            floats,
            others,
        } = &mut scan.loads;
        for ranges in [named, floats].into_iter().chain(others) {
            ranges.sort_unstable_by_key(|range| (range.start, range.end));
            ranges.dedup();
        }
        (!code.is_empty()).then_some(scan.loads)
    }
}

#[derive(Clone, Copy)]
struct Instruction(u128);

impl Instruction {
    fn bits(self, first: u32, count: u32) -> usize {
        (self.0 >> first) as usize & ((1 << count) - 1)
    }

    fn opcode(self) -> usize {
        self.bits(0, 12)
    }

    /// The opcode without the form of its operands.
    fn operation(self) -> usize {
        self.bits(0, 9)
    }

    fn is_load(self) -> bool {
        matches!(self.opcode(), LDC | LDCU | ULDC | ULDC_INDEXED)
    }

    /// The bytes of bank 0 that it names, and whether it adds a register to their offset.
    fn constant(self) -> Option<(Range<usize>, bool)> {
        let loaded_bytes = [1, 1, 2, 2, 4, 8, 16, 16][self.bits(73, 3)];
        let has_index = self.bits(24, 8) != ZERO_REGISTER;
        let (offset, bytes, is_indexed) = match self.opcode() {
            LDC => (self.bits(38, 16), loaded_bytes, has_index),
            LDCU => (self.bits(37, 17), loaded_bytes, has_index),
            opcode @ (ULDC | ULDC_INDEXED) => (self.bits(38, 16), loaded_bytes, opcode != ULDC),
            _ if matches!(self.bits(9, 3), 3 | 5) && self.operation() < FIRST_OTHER_OPERATION => {
                (self.bits(38, 16), 4, self.bits(91, 1) == 1)
            }
            _ => return None,
        };
        (self.bits(54, 5) == 0).then_some((offset..offset + bytes, is_indexed))
    }

    /// For floating-point arithmetic, the size of its operands and whether there are three.
    fn float_operands(self) -> Option<(usize, bool)> {
        match self.operation() {
            FMNMX | FSETP | FMUL | FADD => Some((4, false)),
            FFMA => Some((4, true)),
            DMUL | DADD | DSETP => Some((8, false)),
            DFMA => Some((8, true)),
            _ => None,
        }
    }

    /// The registers that such arithmetic reads, each with whether it is uniform.
    fn sources(self, has_third: bool) -> impl Iterator<Item = (bool, usize)> {
        let second = match self.bits(9, 3) {
            1 => Some((false, self.bits(32, 8))),
            6 | 7 => Some((true, self.bits(32, 8))),
            _ => None,
        };
        let third = has_third.then(|| (false, self.bits(64, 8)));
        [(false, self.bits(24, 8))]
            .into_iter()
            .chain(second)
            .chain(third)
    }
}

/// Reads instructions in the order in which they are stored.
struct Scan {
    start: usize,
    loads: ParameterLoads,
    /// The offset of the parameter bytes in each plain and each uniform register.
    held: [[Option<usize>; 256]; 2],
}

impl Scan {
    fn step(&mut self, instruction: Instruction) {
        let named = self.name(instruction);
        if let Some((bytes, has_third)) = instruction.float_operands() {
            let sources = instruction.sources(has_third);
            let held = sources.filter_map(|(uniform, at)| self.held[usize::from(uniform)][at]);
            let starts = held.chain(named.as_ref().map(|range| range.start));
            self.loads.floats.extend(starts.map(|at| at..at + bytes));
        }
        let operation = instruction.operation();
        let is_uniform = instruction.opcode() == LDCU
            || UNIFORM_OPERATIONS
                .iter()
                .any(|range| range.contains(&operation));
        let registers = &mut self.held[usize::from(is_uniform)];
        let first = instruction.bits(16, 8);
        match named.filter(|_| instruction.is_load() || operation == MOV) {
            Some(range) => {
                let written = registers[..ZERO_REGISTER].iter_mut().skip(first);
                (written.zip(range.step_by(4))).for_each(|(held, at)| *held = Some(at));
            }
            None if WITHOUT_RESULT.contains(&operation) => {}
            None if NARROW.contains(&operation) => registers[first] = None,
            // How many it writes is unknown. A result begins at a multiple of its size.
            None => registers[first..][..1 << first.trailing_zeros().min(2)].fill(None),
        }
    }

    /// Notes what an instruction reads of the bank. Gives the parameter bytes that it names.
    fn name(&mut self, instruction: Instruction) -> Option<Range<usize>> {
        let (bytes, is_indexed) = instruction.constant()?;
        if is_indexed || bytes.start < self.start {
            if is_indexed || !HARMLESS.iter().any(|range| range.contains(&bytes.start)) {
                self.loads.others = None;
            }
            return None;
        }
        let bytes = bytes.start - self.start..bytes.end - self.start;
        self.loads.named.push(bytes.clone());
        // An operand may be of 64 bits.
        if let Some(others) = &mut self.loads.others
            && !instruction.is_load()
            && bytes.start.is_multiple_of(8)
        {
            others.push(bytes.end..bytes.end + 4);
        }
        Some(bytes)
    }
}
