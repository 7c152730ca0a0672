//! One recorded call, decoded.

use crate::schema::Function;
use crate::value::{Scope, Side, Value};
use crate::{Argument, FUNCTIONS, Role, tables};
use cuda_types::CUresult;
use std::cell::OnceCell;
use trace_format::limits;
use trace_format::record::{self, PieceKind, Pieces, Spot};

/// A `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Status(pub u32);

impl Status {
    /// `CUDA_SUCCESS`.
    pub const SUCCESS: Self = Self(0);

    /// Its name, if the header has one.
    #[inline]
    pub fn name(self) -> Option<&'static str> {
        tables::NAMES_cudaError_enum.of(self.0.into())
    }

    /// Whether it is this result.
    pub fn is(self, result: CUresult) -> bool {
        self.0 == result.0
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => self.0.fmt(f),
        }
    }
}

/// The most arguments that a driver's function has. A call is moved about, so it has no room for more.
const WORDS: usize = {
    let (mut most, mut id) = (0, 0);
    while id < FUNCTIONS.len() {
        if FUNCTIONS[id].parameters.len() > most {
            most = FUNCTIONS[id].parameters.len();
        }
        id += 1;
    }
    most
};

/// A call of a known function.
pub struct Call<'a> {
    /// The function.
    pub function: &'static Function,
    /// What it returned, unless it never did.
    pub status: Option<Status>,
    words: [[u8; 8]; WORDS],
    count: usize,
    /// All the words, of a library's function that has more.
    many_words: Option<Box<[[u8; 8]; limits::WORDS]>>,
    pieces: [Pieces<'a>; 2],
    /// Made only for a call with many pieces, to keep reading it from taking quadratic time.
    sorted: [OnceCell<Vec<IndexEntry>>; 2],
}

/// A kernel that a call launches or puts in a graph, with its arguments.
#[derive(Clone, Copy, Debug)]
pub struct KernelArguments<'a> {
    /// The kernel's id in the catalog.
    pub kernel: u32,
    /// The parameter bytes, each parameter at its offset. Empty if they could not be read.
    pub bytes: &'a [u8],
    /// Where the kernel's handle lies.
    pub spot: Spot,
}

/// The kernels among some pieces. Adapters that do the same are not inlined.
struct Kernels<'a>(Pieces<'a>);

impl<'a> Iterator for Kernels<'a> {
    type Item = KernelArguments<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let piece = self.0.next()?;
            if piece.kind == PieceKind::Kernel
                && let Some((kernel, bytes)) = piece.numbered()
            {
                let spot = piece.spot;
                return Some(KernelArguments {
                    kernel,
                    bytes,
                    spot,
                });
            }
        }
    }
}

/// A piece's spot, its number, and where it starts among the pieces' bytes.
type IndexEntry = (Spot, u32, usize);

/// How many pieces are searched one by one.
const FEW_PIECES: u32 = 16;

impl<'a> Call<'a> {
    /// Decodes the bodies of a driver call and its return. Gives nothing if they are damaged.
    #[inline]
    pub fn decode(call: &'a [u8], outcome: Option<&'a [u8]>) -> Option<Self> {
        let function = FUNCTIONS.get(usize::from(record::function_id(call)?))?;
        Self::decode_into(None, function, call, outcome)
    }

    /// The same for any function.
    pub fn of(
        function: &'static Function,
        call: &'a [u8],
        outcome: Option<&'a [u8]>,
    ) -> Option<Self> {
        let room = (function.parameters.len() > WORDS).then(|| Box::new([[0; 8]; limits::WORDS]));
        Self::decode_into(room, function, call, outcome)
    }

    #[inline(always)]
    fn decode_into(
        mut many_words: Option<Box<[[u8; 8]; limits::WORDS]>>,
        function: &'static Function,
        call: &'a [u8],
        outcome: Option<&'a [u8]>,
    ) -> Option<Self> {
        let mut words = [[0; 8]; WORDS];
        let room = many_words
            .as_deref_mut()
            .map_or(&mut words[..], |many| many);
        let (count, before) = record::read_call(call, room)?;
        let (status, after) = match outcome {
            Some(outcome) => {
                record::read_return(outcome).map(|(status, after)| (Some(Status(status)), after))?
            }
            None => (None, Pieces::default()),
        };
        let sorted = Default::default();
        (count == function.parameters.len()).then_some(Self {
            function,
            status,
            words,
            count,
            many_words,
            pieces: [before, after],
            sorted,
        })
    }

    /// Whether it returned `CUDA_SUCCESS`.
    #[inline]
    pub fn succeeded(&self) -> bool {
        self.status == Some(Status::SUCCESS)
    }

    /// An argument as it was passed. A pointer that is only an output gives 1, or 0 if null.
    #[inline]
    pub fn word(&self, argument: Argument) -> u64 {
        (self.words().get(argument.0)).map_or(0, |word| u64::from_le_bytes(*word))
    }

    #[inline(always)]
    fn words(&self) -> &[[u8; 8]] {
        self.many_words.as_deref().map_or(&self.words, |many| many)
    }

    /// An argument, or what it points to: for an output, what the driver wrote.
    pub fn value(&self, argument: Argument) -> Option<Value<'_>> {
        self.arguments().nth(argument.0)?.1.resolved()
    }

    /// Like [`Self::value`], by the parameter's name.
    pub fn named(&self, name: &str) -> Option<Value<'_>> {
        self.arguments()
            .find(|(known, _)| *known == name)?
            .1
            .resolved()
    }

    /// The arguments with their names, pointers not yet followed.
    pub fn arguments(&self) -> impl Iterator<Item = (&'static str, Value<'_>)> {
        let scope = Scope {
            bytes: self.words()[..self.count].as_flattened(),
            spot: Spot::default(),
            index: 0,
        };
        let fields = self.function.parameters.iter();
        fields.map(move |field| {
            (
                field.name,
                Value::of_field(self, Side::Before, scope, field),
            )
        })
    }

    /// The kernels that the call launches or puts in a graph.
    #[inline(always)]
    pub fn kernels(&self) -> impl Iterator<Item = KernelArguments<'a>> + use<'a> {
        // A handle of unknown origin is only asked about once the driver has accepted it.
        let [before, after] = self.pieces;
        let is_late = !after.0.is_empty() && { after }.any(|piece| piece.kind == PieceKind::Kernel);
        Kernels(if is_late { after } else { before })
    }

    /// The address that the call frees or unmaps.
    #[inline]
    pub fn freed(&self) -> Option<u64> {
        match self.function.roles {
            [Role::Free(address) | Role::Unmap(address, _), ..] => Some(self.word(*address)),
            _ => None,
        }
    }

    /// The number of the module that the call loads, or that the linker made.
    #[inline]
    pub fn module(&self) -> Option<u32> {
        let piece = self
            .pieces
            .into_iter()
            .flatten()
            .find(|piece| piece.kind == PieceKind::Module)?;
        Some(piece.numbered()?.0)
    }

    /// What the recorder knew of the group of processes that a library's call works in.
    pub fn membership(&self) -> Option<crate::library::Membership> {
        let piece = { self.pieces[0] }.find(|piece| piece.kind == PieceKind::Membership)?;
        crate::library::Membership::decode(piece.bytes)
    }

    /// The memory that the pointer at a spot led to, and the spot of its first byte.
    pub(crate) fn memory(&self, side: Side, spot: Spot) -> Option<(&'a [u8], Spot)> {
        let all = self.pieces[side as usize];
        let mut rest = all;
        for parent in 1..=FEW_PIECES {
            let piece = rest.next()?;
            if piece.spot == spot && piece.kind == PieceKind::Memory {
                return Some((piece.bytes, Spot { parent, offset: 0 }));
            }
        }
        let index = self.sorted[side as usize].get_or_init(|| {
            let mut index = Vec::new();
            for parent in FEW_PIECES + 1.. {
                let start = all.0.len() - rest.0.len();
                let Some(piece) = rest.next() else { break };
                index.extend(
                    (piece.kind == PieceKind::Memory).then_some((piece.spot, parent, start)),
                );
            }
            index.sort_unstable();
            index
        });
        let (_, parent, start) = index[index.binary_search_by_key(&spot, |entry| entry.0).ok()?];
        Some((
            Pieces(&all.0[start..]).next()?.bytes,
            Spot { parent, offset: 0 },
        ))
    }
}
