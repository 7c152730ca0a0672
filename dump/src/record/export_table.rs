//! Reads the calls that ask the driver for a private table.

use crate::os::memory;
use crate::record::open_call::OpenCall;
use cuda_api::{Argument, Function, Role};

/// The arguments that get the table and hold its id.
pub fn operands(function: &Function) -> Option<(Argument, Argument)> {
    function.roles.iter().find_map(|role| match *role {
        Role::ExportTable(table, id) => Some((table, id)),
        _ => None,
    })
}

/// The first eight hexadecimal digits of the id that such a call gives.
pub fn id(open: &OpenCall) -> Option<u32> {
    let (_, id) = operands(open.function)?;
    Some((memory::checked_number(open.word(id), 4)? as u32).swap_bytes())
}
