//! Finds a kernel's image and its module's variables.

use crate::hooks::capture::{history::History, refusal::Refusal};
use crate::hooks::shared::{launches::Launch, saving::WORKING_BYTES, span::Span};
use crate::os::{lock, pages};
use crate::track::modules::{Modules, PARSING_FACTOR};
use crate::track::{driver::Real, kernel_layout, kernels::Kernels};
use cuda_api::HandleKind;
use cuda_driver::DriverApi;
use cuda_image::MemberKind;
use regex::bytes::Regex;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, LazyLock, Mutex};

#[derive(Default)]
pub struct Codes(Mutex<BTreeMap<Target, Arc<Facts>>>);

/// A module's number and a compute capability, which decides the member that is loaded.
type Target = (u32, [u32; 2]);

struct Facts {
    variables: Vec<String>,
    uses_heap: bool,
}

pub struct Code {
    pub image: Arc<Vec<u8>>,
    facts: Arc<Facts>,
}

/// Whether a module imports `malloc`, as a cubin's string table or PTX spells that.
fn uses_heap(image: &[u8]) -> bool {
    static IMPORT: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?-u)\x00malloc\x00|\)\s*malloc\s*\(").ok());
    // All members come from the same source, so one says it for all.
    let members = cuda_image::members(image).members;
    let member = members
        .iter()
        .rfind(|member| matches!(member.kind, MemberKind::Elf | MemberKind::Ptx));
    let contents = member.and_then(|member| member.contents().ok());
    contents
        .zip(IMPORT.as_ref())
        .is_some_and(|(contents, import)| import.is_match(&contents))
}

impl Codes {
    pub fn get(
        &self,
        modules: &Modules,
        launch: &Launch,
        capability: [u32; 2],
    ) -> Result<Code, Refusal> {
        let module = launch.kernel.entry.module.ok_or(Refusal::UnknownModule)?;
        let image = modules.image(module)?;
        let members = cuda_image::members(&image).members;
        let largest = members.iter().map(|member| member.raw().len()).max();
        if !pages::has_room(WORKING_BYTES + PARSING_FACTOR * largest.unwrap_or(0)) {
            return Err(Refusal::NoMemory);
        }
        drop(members);
        let study = || {
            Arc::new(Facts {
                variables: replay::variable_names(&image, capability),
                uses_heap: uses_heap(&image),
            })
        };
        let target = (module, capability);
        let facts = lock(&self.0).entry(target).or_insert_with(study).clone();
        Ok(Code { image, facts })
    }
}

impl Code {
    /// Where the module's variables are in the current context. The driver leaves unused ones out.
    pub fn globals(
        &self,
        kernels: &Kernels,
        launch: &Launch,
        function: u64,
    ) -> Vec<(String, Span)> {
        if self.facts.variables.is_empty() {
            return Vec::new();
        }
        let is_kernel = kernels.kind(launch.handle) == Some(HandleKind::CuKernel);
        let library = is_kernel
            .then(|| kernel_layout::owner(HandleKind::CuKernel, launch.handle))
            .flatten();
        let module = kernel_layout::owner(HandleKind::CuFunction, function);
        let find = |name: &String| {
            let text = CString::new(name.as_str()).ok()?;
            let span = (0..3).find_map(|route| {
                let (mut address, mut bytes, text) = (0, 0, text.as_ptr());
                // SAFETY: the driver gave out the owner, and the pointers are to locals and a C string.
                let result = unsafe {
                    match route {
                        0 => {
                            Real.cuModuleGetGlobal_v2(&mut address, &mut bytes, module? as _, text)
                        }
                        1 => Real.cuLibraryGetGlobal(&mut address, &mut bytes, library? as _, text),
                        _ => {
                            Real.cuLibraryGetManaged(&mut address, &mut bytes, library? as _, text)
                        }
                    }
                };
                (result.is_ok() && bytes > 0).then(|| Span::unseen(address, bytes as u64))
            });
            Some((name.clone(), span?))
        };
        self.facts.variables.iter().filter_map(find).collect()
    }

    /// The state that the module may use and that no capsule holds.
    pub fn caveats(
        &self,
        history: &History,
        launch: &Launch,
    ) -> impl Iterator<Item = String> + use<> {
        let has_references = |module| history.known().with_references.contains(&module);
        let has_references = launch.kernel.entry.module.is_some_and(has_references);
        let heap = "the device's heap, which this module uses through malloc";
        let references = "what the module's texture and surface references are bound to";
        let heap = self.facts.uses_heap.then_some(heap).into_iter();
        (heap.chain(has_references.then_some(references))).map(str::to_owned)
    }
}
