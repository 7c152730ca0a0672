//! Leaves the least relevant files out of a bundle, until it fits a size.

use crate::bundle::{Contents, Format, Kind, Member};
use analysis::summary::Summary;
use analysis::verdict::Verdict;
use rayon::prelude::*;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use trace_format::catalog::Entry;
use trace_format::read::Process;
use trace_format::{CATALOG_FILE, size};

/// Room for the end of the archive, and for what the summary says of the files that are left out.
const SPARE_BYTES: u64 = 2048;

/// How much a file is worth to the reader of a bug report. The most relevant comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relevance {
    /// The calls and what describes them. Never left out.
    Calls,
    /// The image of a module that failed or is suspect. Never left out.
    SuspectCode,
    /// Saved buffers and capsules, which the user asked for.
    Saved,
    /// Another image whose kernels were launched.
    LaunchedCode,
    /// Any other image.
    IdleCode,
}

/// Why a bundle cannot be made to fit.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    /// Not even the calls fit.
    #[error(
        "the calls alone pack to more than {}; record again with `run --keep SIZE`, raise --max-size, \
         or write a .tar.zst, which has no limit", size::format(*.0)
    )]
    Calls(u64),
    /// The calls fit, but not with the modules that matter.
    #[error(
        "the calls and the failed or suspect modules pack to more than {}; `run --sync` narrows the \
         suspects to one, --redact leaves out all code, and a .tar.zst has no limit", size::format(*.0)
    )]
    SuspectCode(u64),
    /// A file could not be measured.
    #[error(transparent)]
    Read(#[from] io::Error),
}

/// By the name of each image that is more than idle.
fn relevance_of_images<'a>(
    processes: &'a [Process],
    summaries: &[Summary],
    verdict: &Verdict<'a>,
) -> HashMap<&'a str, Relevance> {
    let suspects = verdict.images().into_iter();
    let mut images: HashMap<_, _> = suspects
        .map(|image| (image, Relevance::SuspectCode))
        .collect();
    for (process, summary) in processes.iter().zip(summaries) {
        let kernels = summary.kernels.iter();
        let launched = kernels.filter(|kernel| kernel.launches + kernel.graph_launches > 0);
        let launched =
            launched.filter_map(|kernel| Some((kernel.module?, Relevance::LaunchedCode)));
        // `--keep` may have dropped the load of a module that has no status.
        let failed = (summary.modules.iter()).filter(|module| {
            !module.is_sound() && (module.status.is_some() || module.problem.is_some())
        });
        let failed = failed.map(|module| (module.number, Relevance::SuspectCode));
        for (number, relevance) in launched.chain(failed) {
            let module = process.catalog.modules.get(&number);
            if let Some(image) = module.and_then(|module| module.image.as_deref()) {
                let known = images.entry(image).or_insert(relevance);
                *known = relevance.min(*known);
            }
        }
    }
    images
}

fn file_name(member: &Member) -> &str {
    let name = member.name.file_name().and_then(|name| name.to_str());
    name.unwrap_or_default()
}

/// Files that stay or go together.
struct Parcel {
    relevance: Relevance,
    packed_bytes: u64,
    members: Vec<Member>,
}

impl Contents {
    /// Moves files to [`Self::left_out`] until the rest, and a summary of about `summary_bytes`,
    /// pack to at most `limit`. Of equally relevant files, the largest go first.
    pub fn fit(
        &mut self,
        (processes, summaries, verdict): (&[Process], &[Summary], &Verdict),
        format: Format,
        summary_bytes: u64,
        limit: u64,
    ) -> Result<(), Unfit> {
        let mut room = limit.saturating_sub(summary_bytes + SPARE_BYTES);
        let unpacked = |member: &Member| format.with_headers(&member.name, member.bytes);
        if self.members.iter().map(unpacked).sum::<u64>() <= room
            || format.packs_within(
                self,
                limit.saturating_sub(format.with_headers(Path::new(""), summary_bytes)),
            )?
        {
            return Ok(());
        }
        let mut parcels = self.parcels(
            &relevance_of_images(processes, summaries, verdict),
            format,
            limit,
        )?;
        parcels.sort_by_key(|parcel| (parcel.relevance, parcel.packed_bytes));
        if parcels
            .iter()
            .map(|parcel| parcel.packed_bytes)
            .sum::<u64>()
            > room
        {
            let notes = processes
                .iter()
                .flat_map(|process| notes(process, |_| true, true));
            room = room.saturating_sub(notes.map(|note| note.len() as u64).sum());
        }
        let mut may_be_over = false;
        for Parcel {
            relevance,
            packed_bytes,
            members,
        } in parcels
        {
            match (room.checked_sub(packed_bytes), relevance) {
                (Some(left), _) => {
                    room = left;
                    self.members.extend(members);
                }
                (None, Relevance::Calls | Relevance::SuspectCode) => {
                    (room, may_be_over) = (0, true);
                    self.members.extend(members);
                }
                (None, _) => self
                    .left_out
                    .extend(members.into_iter().map(|one| (relevance, one))),
            }
        }
        self.note_left_out(processes);
        // The estimates are upper bounds, so only the real size can refuse a bundle.
        if !may_be_over || format.packs_within(self, limit)? {
            return Ok(());
        }
        self.members.retain(|member| member.kind != Kind::Code);
        Err(match format.packs_within(self, limit)? {
            true => Unfit::SuspectCode(limit),
            false => Unfit::Calls(limit),
        })
    }

    /// Takes all members out, and measures them.
    fn parcels(
        &mut self,
        images: &HashMap<&str, Relevance>,
        format: Format,
        limit: u64,
    ) -> io::Result<Vec<Parcel>> {
        let sizes = self
            .members
            .par_iter()
            .map(|member| format.measure(member, limit));
        let sizes: Vec<_> =
            analysis::cores::share(self.members.len(), || sizes.collect::<io::Result<_>>())?;
        let (mut parcels, mut places) = (Vec::new(), HashMap::new());
        for (member, packed_bytes) in self.members.drain(..).zip(sizes) {
            let relevance = match member.kind {
                Kind::Calls | Kind::Description => Relevance::Calls,
                Kind::Buffers | Kind::Other => Relevance::Saved,
                Kind::Code => *images
                    .get(file_name(&member))
                    .unwrap_or(&Relevance::IdleCode),
            };
            // A process's buffers are an index and its chunks.
            let key = match member.kind {
                Kind::Buffers => member.name.with_file_name(""),
                _ => member.name.clone(),
            };
            let place = *places.entry(key).or_insert(parcels.len());
            parcels.extend((place == parcels.len()).then(|| Parcel {
                relevance,
                packed_bytes: 0,
                members: Vec::new(),
            }));
            parcels[place].packed_bytes += packed_bytes;
            parcels[place].members.push(member);
        }
        Ok(parcels)
    }

    /// Adds to each catalog what its process lacks, so that no reader takes that for damage.
    fn note_left_out(&mut self, processes: &[Process]) {
        let left_out = || self.left_out.iter().map(|(_, member)| member);
        let images: HashSet<_> = left_out().map(file_name).collect();
        for process in processes {
            let folder = Path::new(&process.name);
            let lacks_saved = left_out()
                .any(|member| member.kind != Kind::Code && member.name.starts_with(folder));
            let name = folder.join(CATALOG_FILE);
            if let Some(catalog) = self.members.iter_mut().find(|member| member.name == name) {
                let notes = notes(process, |image| images.contains(image), lacks_saved);
                notes.for_each(|note| catalog.append(note.as_bytes()));
            }
        }
    }
}

/// Lines for a catalog. Each starts anew, since a running program may be halfway through one.
fn notes(
    process: &Process,
    lacks_image: impl Fn(&str) -> bool,
    lacks_saved: bool,
) -> impl Iterator<Item = String> {
    let modules = process.catalog.modules.values();
    let mut images: Vec<_> = modules.filter_map(|module| module.image.clone()).collect();
    images.sort();
    images.dedup();
    let images = images.into_iter().filter(move |image| lacks_image(image));
    let text = "saved buffers or capsules were left out of the bundle, to fit its size".to_owned();
    let entries = images.map(|image| Entry::ImageLeftOut { image });
    (entries.chain(lacks_saved.then_some(Entry::Warning { text })))
        .filter_map(|entry| Some(format!("\n{}\n", serde_json::to_string(&entry).ok()?)))
}
