//! The sizes that no capsule exceeds. The writer and the reader both hold to them.

/// The longest record, in bytes.
pub const RECORD_BYTES: usize = 16 << 20;
/// The largest module image, in bytes.
pub const CODE_BYTES: u64 = 2 << 30;
/// The most buffers.
pub const BUFFERS: usize = 1 << 20;
/// The largest buffer, in bytes.
pub const BUFFER_BYTES: u64 = 1 << 40;
/// No buffer ends above this address.
pub const ADDRESS: u64 = 1 << 57;
/// The most parameter bytes. CUDA's own limit is just below it.
pub const PARAMETER_BYTES: usize = 32 << 10;
/// The most texture and surface objects.
pub const OBJECTS: usize = 1 << 14;
/// The most attributes, limits or compiler options in one list.
pub const SETTINGS: usize = 256;
