//! The table that tells the scan kernel which ranges to scan, and how.

/// What a warp scans in one step, and what one digest stands for.
pub const CHUNK_BYTES: u32 = 2048;
pub const BLOCK_THREADS: u32 = 256;
/// What a thread block scans in one step.
const BLOCK_BYTES: u64 = 8 * CHUNK_BYTES as u64;
/// The rows that fit in the kernel's parameters. It reads so many at a time from any table.
pub const INLINE_ROWS: usize = 32;

/// The bits of a row's mode.
pub mod mode {
    /// Saves the exact part in the scratch memory.
    pub const SAVE: u16 = 1;
    /// Compares with what was saved.
    pub const COMPARE: u16 = 2;
    /// Does the same for a digest of each chunk.
    pub const DIGESTS: u16 = 4;
    /// Gives no result.
    pub const QUIET: u16 = 8;
    /// Also counts the NaNs of one fp8 format.
    pub const E4M3: u16 = 16;
    pub const E5M2: u16 = 32;
}

/// One range.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Row {
    pub address: u64,
    pub bytes: u32,
    /// The part that is compared word by word, in whole chunks.
    pub exact_from: u32,
    pub exact_to: u32,
    /// Where in the scratch memory that part is saved. The digests follow it.
    pub shadow: u32,
    /// What is added to the launch's sequence number, to give that of the result.
    pub cell: u32,
    /// The number of the first thread block that belongs to a later row.
    pub blocks_end: u16,
    pub mode: u16,
}

impl Row {
    /// Ends a table: it takes all further thread blocks, and gives them nothing to do.
    pub fn last() -> Self {
        Self {
            blocks_end: u16::MAX,
            ..Self::default()
        }
    }
}

/// How many thread blocks can work on a range. Joining their totals costs as much as two steps.
pub fn blocks_for(bytes: u64) -> u64 {
    match bytes.div_ceil(BLOCK_BYTES) {
        ..=2 => 1,
        steps => steps,
    }
}

/// Shares at most `most` thread blocks among no more rows than that. Gives how many are used.
pub fn share_blocks(rows: &mut [Row], most: u32) -> u32 {
    let further = |row: &Row| blocks_for(row.bytes.into()) - 1;
    let wanted = rows.iter().map(further).sum::<u64>().max(1);
    let spare = wanted.min(u64::from(most).saturating_sub(rows.len() as u64));
    let mut end = 0;
    for row in rows {
        end += 1 + further(row) * spare / wanted;
        row.blocks_end = end as u16;
    }
    end as u32
}
