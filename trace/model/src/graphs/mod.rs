//! What each graph holds, whether it was built node by node or captured from streams.

mod building;
mod captures;
mod executable;
#[cfg(test)]
mod tests;

pub(crate) use building::Graphs;
pub(crate) use captures::Captures;
pub use executable::{Executable, Step, Work};
