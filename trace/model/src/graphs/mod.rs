//! What each graph holds, whether it was built node by node or captured from streams.

mod bounds;
mod building;
mod captures;
mod executable;
mod layout;
mod marks;
mod runs;
#[cfg(test)]
mod tests;
mod watch;

pub(crate) use building::Graphs;
pub(crate) use captures::Captures;
pub use executable::{Executable, Lifetime, Origin, Step, Work};
pub use runs::Runs;
pub use watch::GraphWatch;
