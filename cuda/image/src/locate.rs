//! Finds the bytes of an image from the bare pointer that a program passes to the driver.

use crate::classify::{ELF_MAGIC, WINDOW};
use crate::elf_extent::elf_size;
use crate::fatbin::{self, ENTRY_HEADER_BYTES, EntryHeader, Header};
use crate::memory::{Stop, field, probe_end, read, scan};
use crate::{Error, ImageKind, Memory, classify, limits};
use std::ops::Range;

const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
const WRAPPER_BYTES: usize = 24;

/// Where an image lies in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Located {
    /// The image is these ranges, concatenated. None is empty. Payloads are not read, so copying
    /// them must still be checked.
    pub ranges: Vec<Range<u64>>,
    /// Set if the image is broken or unknown. `ranges` is then the part that is safe to keep.
    pub problem: Option<Error>,
}

/// Finds the image that `address` points to, as `cuModuleLoadData` and `cuLibraryLoadData` take it.
///
/// | At `address` | Ranges |
/// |---|---|
/// | PTX | the text without its NUL |
/// | cubin, fatbin | itself |
/// | wrapper, version 1 | its fatbin |
/// | wrapper, version 2 | the linked fatbin, then each pre-link fatbin |
///
/// Of a binary image it reads the headers and single bytes that test stated sizes, and nothing
/// past the end. The search for the NUL of text stays within the page that holds it.
pub fn locate(memory: &impl Memory, address: u64) -> Located {
    let mut search = Search {
        memory,
        ranges: Vec::new(),
        kept: 0,
    };
    let outcome = search.magic(address).and_then(|magic| match magic {
        WRAPPER_MAGIC => search.wrapper(address),
        _ => search.image(address, magic),
    });
    Located {
        ranges: search.ranges,
        problem: outcome.err(),
    }
}

struct Search<'m, M> {
    memory: &'m M,
    ranges: Vec<Range<u64>>,
    kept: u64,
}

impl<M: Memory> Search<'_, M> {
    fn keep(&mut self, address: u64, size: u64) {
        if size > 0 {
            self.ranges.push(address..address.saturating_add(size));
            self.kept += size;
        }
    }

    /// Keeps the `sound` bytes at `address` and as many of the next `more` as can be read.
    fn keep_broken(&mut self, address: u64, sound: u64, more: u64) {
        let (readable, _) = scan(self.memory, address.saturating_add(sound), more, |_| None);
        self.keep(address, sound + readable);
    }

    /// The first four bytes, read singly because text can be shorter. Missing ones are zero.
    fn magic(&self, address: u64) -> Result<[u8; 4], Error> {
        if address == 0 {
            return Err(Error::invalid("the image", "its pointer is null"));
        }
        let mut magic = [0; 4];
        for (offset, byte) in (0..).zip(&mut magic) {
            match read(self.memory, address.saturating_add(offset), "the image") {
                Err(error) if offset == 0 => return Err(error),
                Err(_) | Ok([0]) => break,
                Ok([value]) => *byte = value,
            }
        }
        Ok(magic)
    }

    fn image(&mut self, address: u64, magic: [u8; 4]) -> Result<(), Error> {
        match magic {
            fatbin::MAGIC => self.fatbin(address),
            ELF_MAGIC => self.elf(address),
            _ => self.text(address),
        }
    }

    fn wrapper(&mut self, address: u64) -> Result<(), Error> {
        let outcome = self.follow_wrapper(address);
        if self.ranges.is_empty() {
            self.keep_broken(address, 0, WRAPPER_BYTES as u64);
        }
        outcome
    }

    fn follow_wrapper(&mut self, address: u64) -> Result<(), Error> {
        const WHAT: &str = "the fatbin wrapper";
        let wrapper = read(self.memory, address, WHAT)?;
        let version = u32::from_le_bytes(field::<4, 4, WRAPPER_BYTES>(&wrapper));
        let linked = u64::from_le_bytes(field::<8, 8, WRAPPER_BYTES>(&wrapper));
        let list = u64::from_le_bytes(field::<16, 8, WRAPPER_BYTES>(&wrapper));
        if !matches!(version, 1 | 2) {
            return Err(Error::invalid(WHAT, format!("unknown version {version}")));
        }
        self.magic(linked)
            .and_then(|magic| self.image(linked, magic))
            .map_err(|error| error.at("behind the fatbin wrapper".into()))?;
        if version == 1 || list == 0 {
            return Ok(());
        }
        let mut count = 0;
        loop {
            let slot = list.saturating_add(8 * count);
            let fatbin = u64::from_le_bytes(read(self.memory, slot, "the pre-link list")?);
            if fatbin == 0 {
                return Ok(());
            }
            count += 1;
            Error::check_limit(
                "the count of pre-link fatbins",
                count,
                limits::PRELINK_FATBINS,
            )?;
            self.fatbin(fatbin)
                .map_err(|error| error.at(format!("pre-link fatbin {count}")))?;
        }
    }

    fn fatbin(&mut self, address: u64) -> Result<(), Error> {
        let header = read(self.memory, address, "the fatbin header")
            .and_then(|bytes| Header::parse(&bytes))
            .inspect_err(|_| self.keep_broken(address, 0, fatbin::HEADER_BYTES as u64))?;
        let mut sound = fatbin::HEADER_BYTES as u64;
        let entries = self.walk_entries(address, &header, &mut sound);
        let size = self.check_room(header.total).and_then(|()| {
            probe_end(
                self.memory,
                address,
                header.total,
                "the fatbin's stated end",
            )
        });
        // Past a false size lies the program's own data, which does not belong in a trace.
        let more = if size.is_ok() {
            limits::BROKEN_BYTES
        } else {
            limits::UNSIZED_BYTES
        };
        self.keep_broken(address, sound, more.min(header.total - sound));
        size.and(entries)
    }

    /// Moves `sound` to the end of the last entry that holds together.
    fn walk_entries(&self, address: u64, header: &Header, sound: &mut u64) -> Result<(), Error> {
        probe_end(self.memory, address, header.entries_at, "the fatbin header")?;
        *sound = header.entries_at;
        while *sound < header.total {
            *sound += self
                .entry_size(address, *sound, header.total - *sound)
                .map_err(|error| error.at(format!("offset {sound}")))?;
        }
        Ok(())
    }

    fn entry_size(&self, fatbin: u64, offset: u64, room: u64) -> Result<u64, Error> {
        let (what, needs) = ("the entry header", ENTRY_HEADER_BYTES as u64);
        if room < needs {
            return Err(Error::CutOff {
                what,
                needs,
                has: room,
            });
        }
        let address = fatbin.saturating_add(offset);
        let size = EntryHeader::parse(&read(self.memory, address, what)?).entry_size(room)?;
        self.check_room(offset + size)?;
        probe_end(self.memory, address, size, "the entry's stated end")?;
        Ok(size)
    }

    fn check_room(&self, size: u64) -> Result<(), Error> {
        let total = self.kept.saturating_add(size);
        Error::check_limit("the image's size", total, limits::IMAGE_BYTES)
    }

    fn elf(&mut self, address: u64) -> Result<(), Error> {
        let mut sound = 0;
        let outcome = elf_size(self.memory, address, &mut sound).and_then(|size| {
            probe_end(self.memory, address, size, "the ELF file's stated end")?;
            self.keep(address, size);
            Ok(())
        });
        let more = if sound == 0 {
            limits::UNSIZED_BYTES
        } else {
            sound.min(limits::BROKEN_BYTES)
        };
        outcome.inspect_err(|_| self.keep_broken(address, 0, more))
    }

    fn text(&mut self, address: u64) -> Result<(), Error> {
        let nul = |piece: &[u8]| memchr::memchr(0, piece);
        let mut opening = Vec::new();
        scan(self.memory, address, WINDOW as u64, |piece| {
            let end = nul(piece);
            opening.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            end
        });
        if classify(&opening) != ImageKind::Ptx {
            // The driver would read it as text, so the bytes up to a NUL are the program's offer.
            let (size, stop) = scan(self.memory, address, limits::UNSIZED_BYTES, nul);
            self.keep(address, size + u64::from(stop == Stop::Found));
            return Err(match classify(&opening) {
                ImageKind::Archive => Error::invalid("the archive", "nothing says where it ends"),
                _ => Error::UnknownFormat,
            });
        }
        let (size, stop) = scan(self.memory, address, limits::MEMBER_BYTES, nul);
        if stop == Stop::Found {
            self.keep(address, size);
            return Ok(());
        }
        self.keep(address, size.min(limits::BROKEN_BYTES));
        Err(Error::invalid(
            "the PTX text",
            format!("no NUL ends it in {size} readable bytes"),
        ))
    }
}
