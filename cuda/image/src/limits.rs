//! Every limit on what is read.

/// The most bytes in one member after decompression.
pub const MEMBER_BYTES: u64 = 4 << 30;

/// The most bytes in one image found through a pointer.
pub const IMAGE_BYTES: u64 = 8 << 30;

/// The most bytes kept past the sound part of a broken image whose stated end is readable.
pub const BROKEN_BYTES: u64 = 16 << 20;

/// The most bytes kept where nothing says how long an image is.
pub const UNSIZED_BYTES: u64 = 4096;

/// The most pre-link fatbins behind one wrapper.
pub const PRELINK_FATBINS: u64 = 1 << 16;

/// The most sections in an ELF file found through a pointer.
pub const SECTIONS: u64 = 1 << 24;

/// The most problems listed for one input.
pub const PROBLEMS: usize = 100;
