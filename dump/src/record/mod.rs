//! Records a call: one begin, the real call and one finish, with the options' hooks in between.

pub mod blocks;
pub mod call;
pub mod encode;
pub mod export_table;
pub mod hook;
pub mod library;
pub mod lines;
mod lost;
pub mod open_call;
pub mod process;
mod python;
pub mod query;
pub mod range;
pub mod ranges;
mod roles;
mod stand_in;
pub mod thread;
