//! Where the program comes in: the exported stubs, look-ups, private tables and start-up.

mod libraries;
mod look_up;
mod nvtx;
mod private_tables;
mod requests;
mod stand_ins;
mod start;
mod stubs;
