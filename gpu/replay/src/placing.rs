//! Finds a capsule's buffers their addresses, and joins a module and the arguments to them.

use crate::addresses::{self, Claim, Hold};
use crate::code::{Code, Module};
use crate::gpu::Gpu;
use crate::kernel::Kernel;
use crate::memory::Memory;
use crate::moves::Moves;
use crate::shape::Shape;
use crate::{Error, Options};
use trace_format::capsule::{Capsule, Part, Place, When, digest};

/// A relocated buffer keeps its address modulo this, which is what an allocation guarantees.
const ALIGNMENT: u64 = 256;

/// Device memory for every buffer but the globals, which come with each module.
pub struct Placed<'a> {
    gpu: &'a Gpu,
    capsule: &'a Capsule,
    /// By buffer.
    pub addresses: Vec<Option<u64>>,
    /// How many allocations do not lie at their recorded addresses.
    pub relocated: usize,
    is_relocation_wanted: bool,
    shape: Shape,
}

impl<'a> Placed<'a> {
    /// With `insist`, an address that the driver refuses is an error and no reason to relocate.
    pub fn new(
        gpu: &'a Gpu,
        capsule: &'a Capsule,
        options: &Options,
        hold: Hold,
        insist: bool,
    ) -> Result<Self, Error> {
        let claim = match options.relocate {
            true => Claim::default(),
            false => addresses::claim(gpu, capsule.buffers(), hold)?,
        };
        if claim.refused && insist {
            return Err(Error::AddressTaken);
        }
        let (mut addresses, mut relocated) = (Vec::new(), 0);
        for buffer in capsule.buffers() {
            addresses.push(match buffer.place {
                Place::Memory { address, .. } if addresses::holds(&claim.spans, address) => {
                    Some(address)
                }
                _ if buffer.part == Some(Part::Margin) => None,
                Place::Memory { address, .. } => {
                    relocated += 1;
                    let lead = address % ALIGNMENT;
                    Some(gpu.allocate(lead + buffer.bytes)? + lead)
                }
                Place::Array(_) => Some(gpu.allocate(buffer.bytes)?),
                Place::Global { .. } => None,
            });
        }
        Ok(Self {
            gpu,
            capsule,
            addresses,
            relocated,
            is_relocation_wanted: options.relocate,
            shape: options.shape,
        })
    }

    /// Loads a module, and fills the buffers and its globals.
    pub fn load(
        &self,
        code: &Code,
        is_swapped: bool,
        remarks: &mut Vec<String>,
    ) -> Result<(Module<'a>, Kernel, Memory<'a>), Error> {
        let (gpu, launch) = (self.gpu, self.capsule.launch());
        let module = code.load(gpu, launch)?;
        let mut kernel = Kernel {
            launch: self.shape.applied_to(launch),
            function: code.function(module, &launch.kernel)?,
            arguments: launch.arguments.clone(),
        };
        kernel.set_attributes(gpu, remarks);

        let (buffers, mut places) = (self.capsule.buffers(), self.addresses.clone());
        for (buffer, place) in buffers.iter().zip(&mut places) {
            if let Place::Global { name, .. } = &buffer.place {
                let found = module.variable(name).filter(|v| v.1 == buffer.bytes);
                if found.is_none() {
                    let size = buffer.bytes;
                    remarks.push(format!(
                        "the module has no global {name} of {size} bytes, so it is left out"
                    ));
                }
                *place = found.map(|(address, _)| address);
            }
        }
        let pairs = buffers.iter().zip(&places);
        let moves = Moves::new(pairs.filter_map(|(b, &new)| Some((b.address()?, b.bytes, new?))));
        if is_swapped {
            self.keep_edited_initial_values(&mut places, remarks)?;
        }
        let memory = Memory::fill(gpu, self.capsule, &places, moves)?;
        self.adapt_arguments(&memory, &mut kernel.arguments, remarks)?;
        Ok((module, kernel, memory))
    }

    /// A global that neither program nor kernel changed is part of the code, so an edit to it counts.
    fn keep_edited_initial_values(
        &self,
        places: &mut [Option<u64>],
        remarks: &mut Vec<String>,
    ) -> Result<(), Error> {
        let (gpu, capsule) = (self.gpu, self.capsule);
        let holds_recorded = |index: usize, address: u64| {
            let buffer = &capsule.buffers()[index];
            (0..buffer.blocks()).all(|block| {
                let (offset, length) = buffer.block(block);
                let recorded = capsule.digest(index, When::Before, block);
                gpu.read(address + offset, length)
                    .is_ok_and(|bytes| digest(&bytes) == recorded)
            })
        };
        let mut original = None;
        for (index, (buffer, place)) in capsule.buffers().iter().zip(places).enumerate() {
            let (Place::Global { name, .. }, Some(address)) = (&buffer.place, *place) else {
                continue;
            };
            if capsule.changed_bytes(index) > 0 || holds_recorded(index, address) {
                continue;
            }
            let load = || Code::recorded(capsule)?.load(gpu, capsule.launch());
            let module = *original.get_or_insert_with(|| load().ok());
            let initial = module.and_then(|module| module.variable(name));
            if initial.is_some_and(|(address, _)| holds_recorded(index, address)) {
                remarks.push(format!(
                    "global {name} keeps the initial value of the new module"
                ));
                *place = None;
            }
        }
        Ok(())
    }

    /// Makes the texture and surface objects, and points the arguments at what has moved.
    fn adapt_arguments(
        &self,
        memory: &Memory,
        arguments: &mut [u8],
        remarks: &mut Vec<String>,
    ) -> Result<(), Error> {
        let launch = self.capsule.launch();
        let pointers = memory.relocated + memory.moves.apply(arguments);
        if self.relocated > 0 {
            let why = match self.is_relocation_wanted {
                true => "each buffer has an allocation of its own size",
                false => "the driver cannot give the recorded addresses",
            };
            remarks.push(format!(
                "{why}, so buffers ({}) and the known pointers to them ({pointers}) were \
                 relocated; a pointer in another form still has its old value",
                self.relocated
            ));
        }
        let renamed = memory
            .arrays
            .make_objects(self.gpu, &launch.objects, &memory.moves)?;
        for parameter in &launch.parameters {
            if let Ok(word) = <&mut [u8; 8]>::try_from(&mut arguments[parameter.range()])
                && let Some(handle) = renamed.get(&u64::from_le_bytes(*word))
            {
                *word = handle.to_le_bytes();
            }
        }
        remarks.extend(renamed.iter().map(|(old, new)| {
            format!(
                "texture or surface object {old:#x} is now {new:#x}: 8-byte parameters with that \
                 value were changed, and other copies of it were not"
            )
        }));
        Ok(())
    }
}
