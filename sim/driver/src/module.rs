//! Loading modules and libraries, and finding their kernels and globals.

use crate::address_space::Kind;
use crate::arguments::{In, Out};
use crate::entry_point::{Status, require};
use crate::errors::{INVALID_HANDLE, NOT_FOUND};
use crate::handles::Handle;
use crate::image::{self, Contents};
use crate::jit_log::JitLog;
use crate::objects::{Function, Module, Symbol};
use crate::state::{State, state};
use cuda_types::CUjit_option;
use std::ffi::{CStr, c_char};

impl Module {
    fn symbol(&self, name: &CStr) -> Status<&Symbol> {
        self.symbols
            .iter()
            .find(|symbol| *symbol.name == *name)
            .ok_or(NOT_FOUND)
    }

    fn global(&self, address: Out<usize>, size: Out<usize>, name: &CStr) -> Status {
        let global = self
            .globals
            .iter()
            .find(|global| *global.0 == *name)
            .ok_or(NOT_FOUND)?;
        address.set_optional(global.1);
        size.set_optional(global.2);
        Ok(())
    }

    fn list(&self, handles: Out<Handle>, room: u32, pick: fn(&Symbol) -> Handle) -> Status {
        handles.set_all(
            &self
                .symbols
                .iter()
                .take(room as usize)
                .map(pick)
                .collect::<Vec<_>>(),
        )
    }
}

impl State {
    fn add_module(&mut self, contents: Contents) -> Status<Handle> {
        let handle = self.modules.add(Module::default());
        let module = self.modules.get(handle)?;
        for (name, params) in contents.kernels {
            let function = Function {
                name: name.clone(),
                params,
                module: handle,
                block: [1; 3],
            };
            let function = self.functions.add(function);
            let kernel = self.kernels.add(function);
            module.symbols.push(Symbol {
                name,
                function,
                kernel,
            });
        }
        for (name, size) in contents.globals {
            module
                .globals
                .push((name, self.memory.allocate(size.max(1), Kind::Global)?, size));
        }
        Ok(handle)
    }

    fn remove_module(&mut self, handle: Handle) -> Status {
        let module = self.modules.remove(handle)?;
        for symbol in module.symbols.iter().rev() {
            self.functions.remove(symbol.function)?;
            self.kernels.remove(symbol.kernel)?;
        }
        for (_, address, _) in module.globals {
            self.memory.free(address, &[Kind::Global])?;
        }
        Ok(())
    }

    fn library(&mut self, library: Handle) -> Status<&mut Module> {
        self.modules.get(*self.libraries.get(library)?)
    }
}

pub fn load_module(module: Out<Handle>, image: &[u8], log: JitLog) -> Status {
    crate::context_stack::current()?;
    module.set_with(|| {
        let contents = image::contents(image, &log)?;
        state()?.add_module(contents)
    })
}

fn load_library(library: Out<Handle>, image: &[u8], log: JitLog) -> Status {
    library.set_with(|| {
        let contents = image::contents(image, &log)?;
        let mut state = state()?;
        let module = state.add_module(contents)?;
        let library = state.libraries.add(module);
        state.modules.get(module)?.library = Some(library);
        Ok(library)
    })
}

entry_points! {
    fn [cuModuleLoad @ 2000] (module: Out<Handle>, path: In<c_char>) {
        load_module(module, &path.read_file()?, JitLog::default())
    }
    fn [cuModuleLoadData @ 2000, cuModuleLoadFatBinary @ 2000] (module: Out<Handle>, data: In<u8>) {
        load_module(module, image::at(&data)?, JitLog::default())
    }
    fn [cuModuleLoadDataEx @ 2010] (
        module: Out<Handle>, data: In<u8>, count: u32, options: In<CUjit_option>, values: In<usize>,
    ) {
        load_module(module, image::at(&data)?, JitLog::new(count, options, values)?)
    }
    fn [cuModuleUnload @ 2000] (module: Handle) {
        let mut state = state()?;
        require(state.modules.get(module)?.library.is_none(), INVALID_HANDLE)?;
        state.remove_module(module)
    }
    fn [cuModuleGetFunction @ 2000] (function: Out<Handle>, module: Handle, name: In<c_char>) {
        function.set(state()?.modules.get(module)?.symbol(name.text()?)?.function)
    }
    fn [cuModuleGetFunctionCount @ 12040] (count: Out<u32>, module: Handle) {
        count.set(state()?.modules.get(module)?.symbols.len() as u32)
    }
    fn [cuModuleEnumerateFunctions @ 12040] (functions: Out<Handle>, room: u32, module: Handle) {
        state()?.modules.get(module)?.list(functions, room, |symbol| symbol.function)
    }
    fn [cuModuleGetGlobal_v2 @ 3020] (
        address: Out<usize>, size: Out<usize>, module: Handle, name: In<c_char>,
    ) {
        state()?.modules.get(module)?.global(address, size, name.text()?)
    }
    fn [cuLibraryLoadData @ 12000] (
        library: Out<Handle>, data: In<u8>, options: In<CUjit_option>, values: In<usize>,
        count: u32, _library_options: usize, _library_values: usize, _library_count: u32,
    ) {
        load_library(library, image::at(&data)?, JitLog::new(count, options, values)?)
    }
    fn [cuLibraryLoadFromFile @ 12000] (
        library: Out<Handle>, path: In<c_char>, options: In<CUjit_option>, values: In<usize>,
        count: u32, _library_options: usize, _library_values: usize, _library_count: u32,
    ) {
        load_library(library, &path.read_file()?, JitLog::new(count, options, values)?)
    }
    fn [cuLibraryUnload @ 12000] (library: Handle) {
        let mut state = state()?;
        let module = state.libraries.remove(library)?;
        state.remove_module(module)
    }
    fn [cuLibraryGetModule @ 12000] (module: Out<Handle>, library: Handle) {
        module.set(*state()?.libraries.get(library)?)
    }
    fn [cuLibraryGetKernel @ 12000] (kernel: Out<Handle>, library: Handle, name: In<c_char>) {
        kernel.set(state()?.library(library)?.symbol(name.text()?)?.kernel)
    }
    fn [cuLibraryGetKernelCount @ 12040] (count: Out<u32>, library: Handle) {
        count.set(state()?.library(library)?.symbols.len() as u32)
    }
    fn [cuLibraryEnumerateKernels @ 12040] (kernels: Out<Handle>, room: u32, library: Handle) {
        state()?.library(library)?.list(kernels, room, |symbol| symbol.kernel)
    }
    fn [cuLibraryGetGlobal @ 12000] (
        address: Out<usize>, size: Out<usize>, library: Handle, name: In<c_char>,
    ) {
        state()?.library(library)?.global(address, size, name.text()?)
    }
}
