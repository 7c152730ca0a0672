//! Decodes a code object's `co_linetable`, which gives each instruction its line.

/// Runs of instructions: the index after each run's last, and its line, or 0 if it has none.
pub struct Lines {
    first: u32,
    runs: Vec<(u32, u32)>,
}

impl Lines {
    /// The table of 3.10: pairs of a length in bytes and a step in lines.
    pub fn of_pairs(first: u32, table: &[u8]) -> Self {
        let entries = table.chunks_exact(2).map(|pair| {
            let step = Some(pair[1] as i8).filter(|&step| step != i8::MIN);
            (u32::from(pair[0] / 2), step.map(i32::from))
        });
        Self::of_entries(first, entries)
    }

    /// The table of later versions. Only an entry's first byte has its top bit set. That byte also
    /// holds the entry's form and its length.
    pub fn of_locations(first: u32, table: &[u8]) -> Self {
        let entries = table.chunk_by(|_, next| next & 0x80 == 0).map(|entry| {
            let step = match entry[0] >> 3 & 15 {
                15 => None,
                13 | 14 => Some(signed_number(&entry[1..])),
                form @ 10..=12 => Some(i32::from(form - 10)),
                _ => Some(0),
            };
            (u32::from(entry[0] & 7) + 1, step)
        });
        Self::of_entries(first, entries)
    }

    /// An entry is a number of instructions, and the step to their line if they have one.
    fn of_entries(first: u32, entries: impl Iterator<Item = (u32, Option<i32>)>) -> Self {
        let (mut runs, mut end, mut line) = (Vec::<(u32, u32)>::new(), 0u32, first);
        for (length, step) in entries {
            end = end.saturating_add(length);
            line = line.wrapping_add_signed(step.unwrap_or(0));
            let run = (end, step.map_or(0, |_| line));
            match runs.last_mut() {
                Some(last) if last.1 == run.1 => *last = run,
                _ => runs.push(run),
            }
        }
        Self { first, runs }
    }

    /// The line of an instruction. Code that has yet to start is at its first line.
    pub fn of(&self, instruction: Option<u32>) -> u32 {
        instruction.map_or(self.first, |index| {
            let run = self.runs.partition_point(|run| run.0 <= index);
            self.runs.get(run).map_or(0, |run| run.1)
        })
    }
}

/// Six bits a byte, lowest first, while bit 6 says that more follow. The lowest bit is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = 1 + bytes.iter().take_while(|&byte| byte & 0x40 != 0).count();
    let digits = bytes.iter().take(length);
    let value = digits.rfold(0u32, |high, &byte| high << 6 | u32::from(byte & 0x3f));
    match value & 1 {
        0 => (value >> 1) as i32,
        _ => -((value >> 1) as i32),
    }
}
