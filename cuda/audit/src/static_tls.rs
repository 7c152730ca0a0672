//! Gives a program's first libraries the static thread storage that they would have without an auditor.
//!
//! With an auditor, glibc sizes that storage before it loads them, so they must fit in its small
//! reserve. jemalloc and ThreadSanitizer do not, and the program would fail to start. So when they
//! need more than there is, we execute the program again with a larger reserve. None of its code has
//! run by then.

use crate::elf::{self, LinkMap};
use crate::environment::Start;
use crate::processor::TLS_ALIGNMENT;
use crate::system::{self, Identity, Text};
use core::ffi::{CStr, c_char};

/// What glibc adds to the reserve for each auditor. We use none of it.
const AUDITOR_SHARE: u64 = 288;
/// The default of the tunable.
const OPTIONAL: u64 = 512;

const TUNABLE: &[u8] = b"glibc.rtld.optional_static_tls=";
/// The start of the variable that we add. glibc skips a tunable that it does not know.
const ADDED: &[u8] = b"GLIBC_TUNABLES=cutape.added=";
/// What takes that variable's place, once glibc has read it.
const SPENT: &CStr = c"CUTAPE_RESTARTED=1";

pub struct Reserve {
    added: u64,
    needed: u64,
}

impl Reserve {
    pub const NONE: Self = Self {
        added: 0,
        needed: 0,
    };

    /// Notes what an earlier start added, and keeps that from the program and its children.
    pub fn take_over(&mut self, start: &Start) {
        // It was added last, but qemu turns the list round.
        for (variable, &place) in start.each_variable().zip(start.variables) {
            let Some(rest) = variable.to_bytes().strip_prefix(ADDED) else {
                continue;
            };
            self.added = leading_number(rest);
            // SAFETY: the variable is longer, and writable, as programs such as bash also expect.
            unsafe {
                (place.cast_mut()).copy_from_nonoverlapping(SPENT.as_ptr(), SPENT.count_bytes() + 1)
            };
        }
    }

    /// Counts a library that is loaded with the program. It may not return.
    pub fn make_room_for(&mut self, library: &LinkMap, start: &Start) {
        let is_file = library.name().to_bytes().contains(&b'/');
        let Some(Some((size, alignment))) = is_file.then(|| elf::thread_storage(library.name()))
        else {
            return;
        };
        // Another library can force an unmarked one into static storage. A small one fits anyway.
        if !library.needs_static_tls() && size <= OPTIONAL {
            return;
        }
        self.needed += size.next_multiple_of(alignment.max(1));
        if alignment > TLS_ALIGNMENT && library.needs_static_tls() {
            restart(start, None);
        } else if self.needed > self.added + AUDITOR_SHARE {
            let added = self.needed + TLS_ALIGNMENT;
            let (mut first, mut second, mut variable) = ([0; 20], [0; 20], Text::EMPTY);
            let total = digits(chosen_by_user(start) + added, &mut second);
            variable.set(&[ADDED, digits(added, &mut first), b":", TUNABLE, total]);
            restart(start, Some(variable.get()));
        }
    }
}

fn chosen_by_user(start: &Start) -> u64 {
    let tunables = start.variable("GLIBC_TUNABLES").unwrap_or_default();
    let mut settings = tunables.rsplit(|&byte| byte == b':');
    (settings.find_map(|setting| setting.strip_prefix(TUNABLE))).map_or(OPTIONAL, leading_number)
}

fn leading_number(text: &[u8]) -> u64 {
    let (text, radix) = (text.strip_prefix(b"0x")).map_or((text, 10), |rest| (rest, 16));
    let digits = text
        .iter()
        .map_while(|&byte| char::from(byte).to_digit(radix));
    digits.fold(0, |sum, digit| sum * u64::from(radix) + u64::from(digit))
}

fn digits(mut number: u64, buffer: &mut [u8; 20]) -> &[u8] {
    let digits = &mut buffer[..=number.max(1).ilog10() as usize];
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    digits
}

/// Executes the program again with one more variable, or else with no auditor.
fn restart(start: &Start, added: Option<&CStr>) -> Option<()> {
    let is_kept = |entry: &&CStr| {
        *entry != SPENT && (added.is_some() || !entry.to_bytes().starts_with(b"LD_AUDIT="))
    };
    let variables = system::pointers(start.variables.len() + 2)?;
    let kept = start.each_variable().filter(is_kept).map(CStr::as_ptr);
    let entries = kept.chain(added.map(CStr::as_ptr));
    (variables.iter_mut().zip(entries)).for_each(|(place, entry)| *place = entry);

    let (path, arguments) = command(start)?;
    // SAFETY: both lists hold C strings, and a null pointer follows them.
    unsafe { system::execute(path, arguments, variables) };
    None
}

/// The path and arguments that start this process again.
fn command(start: &Start) -> Option<(&'static CStr, &'static [*const c_char])> {
    let own = c"/proc/self/exe";
    let is_own = |path| Identity::of(path) == Identity::of(own);
    let Some(executed) = start.executed() else {
        // The loader is the command, and has taken its own name and flags off the arguments.
        let arguments = system::command_line()?;
        // SAFETY: each argument is a C string.
        let name = unsafe { CStr::from_ptr(*arguments.first()?) };
        return Some((if is_own(name) { name } else { own }, arguments));
    };
    // For a script, the kernel has put the interpreter and perhaps one flag before its path.
    let script = (start.each_argument().take(3)).position(|argument| argument == executed);
    let (path, skipped) = match script {
        _ if is_own(executed) => (executed, 0),
        Some(position) => (executed, position),
        None => (own, 0),
    };
    Some((path, start.arguments.get(skipped..)?))
}
