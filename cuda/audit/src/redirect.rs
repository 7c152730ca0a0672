//! Lets the loader search as it always does, and gives it the recorder when it has found a driver.
//!
//! That driver becomes the recorder's dependency. So it is loaded when the program asked for it, and
//! if it cannot be loaded, the program gets the loader's own error.

use crate::elf::{self, LinkMap};
use crate::environment::Start;
use crate::protocol::{FOUND_DRIVER, NVTX_TOOL, RECORDER_VARIABLE, UNREDIRECTED};
use crate::system::{self, File, Identity, NO_PERMISSION, Text};
use core::ffi::{CStr, c_char};

/// Parts of the names of NVIDIA's libraries that work with the driver's insides.
const COMPANIONS: [&[u8]; 5] = [
    b"libnvidia-",
    b"libcudadebugger",
    b"libcupti",
    b"libsanitizer-",
    b"njection",
];

/// The most that glibc has.
const NAMESPACES: usize = 16;

pub struct Redirection {
    recorder: Text,
    /// The driver behind the recorder, as an unredirected path.
    driver: Text,
    /// The user named the driver, so every request for one gets the recorder.
    is_named: bool,
    /// The file that is being loaded is the recorder, in a driver's place.
    is_redirected: bool,
    /// It is the recorder, as NVTX's tool.
    is_tool: bool,
    /// It is the driver, or the driver or a companion asked for it.
    is_for_driver: bool,
    /// A recorder was loaded as that tool, and stays.
    has_tool: bool,
    /// Each loaded recorder, with the name that the loader gave it.
    loaded: [Option<(*const LinkMap, *const c_char)>; NAMESPACES],
    /// Until a warning has been written to it.
    stderr: Option<Identity>,
}

/// The folder and the file's name.
fn split(path: &CStr) -> (&[u8], &[u8]) {
    let path = path.to_bytes();
    path.split_at(path.len() - elf::file_name(path).len())
}

fn names_driver(path: &CStr) -> bool {
    matches!(
        split(path).1.strip_prefix(b"libcuda.so"),
        Some([] | [b'.', ..])
    )
}

impl Redirection {
    pub const NONE: Self = Self {
        recorder: Text::EMPTY,
        driver: Text::EMPTY,
        is_named: false,
        is_redirected: false,
        is_tool: false,
        is_for_driver: false,
        has_tool: false,
        loaded: [None; NAMESPACES],
        stderr: None,
    };

    pub fn configure(&mut self, start: &Start) {
        (self.recorder).set(&[start.variable(RECORDER_VARIABLE).unwrap_or_default()]);
        self.stderr = Identity::of_stderr();
        let named = (start.variable("CUTAPE_DRIVER")).or_else(|| start.variable("ZLUDA_CUDA_LIB"));
        self.is_named = named.is_some();
        // The recorder loads any other name by itself.
        if let Some(path @ [b'/', ..]) = named {
            self.driver.set(&[UNREDIRECTED.as_bytes(), path]);
        }
    }

    /// What to load for a name that a program or library asked for.
    pub fn request<'a>(&'a mut self, name: &'a CStr, by_companion: bool) -> &'a CStr {
        (self.is_redirected, self.is_for_driver) = (false, by_companion);
        self.is_tool = name == NVTX_TOOL && File::open(self.recorder.get()).is_ok();
        if self.is_tool {
            return self.recorder.get();
        }
        if name == FOUND_DRIVER && !self.driver.is_empty() {
            self.is_for_driver = true;
            return self.driver.get();
        }
        let (folder, file) = split(name);
        if let Some([b'/', ..]) = folder.strip_prefix(UNREDIRECTED.as_bytes()) {
            self.is_for_driver = true;
            // A preloaded recorder has found its driver by itself.
            if self.driver.is_empty() && names_driver(name) && !self.is_recorder(name) {
                self.driver.set(&[name.to_bytes()]);
            }
            return name;
        }
        let is_redirected = match folder {
            [] => self.is_named && matches!(file, b"libcuda.so" | b"libcuda.so.1"),
            _ => !by_companion && names_driver(name) && self.takes_as_driver(name),
        };
        self.answer(name, is_redirected)
    }

    /// What to open for a path that the loader tries in a search.
    pub fn candidate<'a>(&'a mut self, path: &'a CStr) -> &'a CStr {
        if !names_driver(path) {
            return path;
        }
        // It is on the library path for processes without an auditor, so the search goes on. But a
        // debugger may see a redirected file before `opened` has corrected its name.
        if self.is_recorder(path) {
            return if system::is_debugged() { path } else { c"" };
        }
        let is_redirected = self.takes_as_driver(path);
        self.answer(path, is_redirected)
    }

    fn is_recorder(&self, path: &CStr) -> bool {
        Identity::of(path).is_some_and(|file| Some(file) == Identity::of(self.recorder.get()))
    }

    fn takes_as_driver(&mut self, path: &CStr) -> bool {
        if !elf::is_library(path) || self.is_recorder(path) {
            return false;
        }
        if self.is_named {
            return true;
        }
        if self.driver.is_empty() || (!self.has_tool && self.loaded.iter().all(Option::is_none)) {
            (self.driver).set_absolute(UNREDIRECTED.as_bytes(), path.to_bytes());
        }
        // The recorder serves one driver. A second one goes to the program as it is.
        Identity::of(path) == Identity::of(self.driver.get())
    }

    fn answer<'a>(&'a mut self, name: &'a CStr, is_redirected: bool) -> &'a CStr {
        self.is_redirected = is_redirected && self.can_load_recorder();
        match self.is_redirected {
            true => self.recorder.get(),
            false => name,
        }
    }

    fn can_load_recorder(&mut self) -> bool {
        let Err(error) = File::open(self.recorder.get()) else {
            return true;
        };
        // The program may have given that descriptor to a file of its own.
        if error == NO_PERMISSION
            && (self.stderr.take()).is_some_and(|first| Some(first) == Identity::of_stderr())
        {
            system::write_to_stderr(
                "cutape: a process is not recorded: it runs as another user, who has no permission \
                 to read the recorder. Start `cutape run` after the change of user\n",
            );
        }
        false
    }

    /// Notes a library that has been mapped, and tells whether it is the driver or a companion.
    pub fn opened(&mut self, library: &mut LinkMap) -> bool {
        let is_redirected = core::mem::take(&mut self.is_redirected);
        if !names_driver(library.name()) || library.run_path() != Some(FOUND_DRIVER) {
            let file = split(library.name()).1;
            let holds = |part: &&[u8]| file.windows(part.len()).any(|window| window == *part);
            return self.is_for_driver || COMPANIONS.iter().any(holds);
        }
        if core::mem::take(&mut self.is_tool) {
            self.has_tool = true;
            // SAFETY: it is the recorder, and has only just been mapped.
            unsafe { library.hide_soname() };
            return false;
        }
        if let Some(free) = self.loaded.iter_mut().find(|place| place.is_none()) {
            *free = Some((library, library.name));
            if is_redirected {
                // After a search it has the driver's name, and debuggers would read the wrong file.
                library.name = self.recorder.get().as_ptr();
            }
        }
        if is_redirected && elf::is_library(self.driver.get()) {
            // SAFETY: it is the recorder, and has only just been mapped.
            unsafe { library.depend_on_run_path() };
        }
        false
    }

    /// Gives a recorder back the name that the loader is about to free.
    pub fn closed(&mut self, library: &mut LinkMap) {
        for place in &mut self.loaded {
            if let Some((_, name)) = place.take_if(|(map, _)| core::ptr::eq(*map, library)) {
                library.name = name;
            }
        }
    }
}
