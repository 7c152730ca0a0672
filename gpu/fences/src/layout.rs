//! The numbers on which the host and the code in `runtime/` agree.

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: u32 = $value;)*

        /// The value of `$NAME` in the runtime's text.
        pub fn constant(name: &str) -> Option<u32> {
            [$((stringify!($name), $name),)*].into_iter().find(|c| c.0 == name).map(|c| c.1)
        }
    };
}

constants! {
    // Facts about the accesses to contested words that lie behind a thread.
    /// There was one.
    ACTIVE = 1;
    /// There was a store or a `red`.
    STORE = 2;
    /// There was a plain load.
    LOAD = 4;
    /// Only as news: the thread's masks of fences have grown.
    FENCES = 8;
    NEWS = ACTIVE | STORE | LOAD | FENCES;

    // A thread's flags hold the facts five times. A fact times one of these is its flag there.
    /// Since the last two-way fence.
    SINCE_FENCE = 1;
    /// Since the last sequentially consistent fence.
    SINCE_SC = 1 << 3;
    UNFENCED = SINCE_FENCE | SINCE_SC;
    /// Of asynchronous accesses, which may happen after any later fence.
    LASTING = 1 << 6;
    /// Not yet told to the warp.
    FOR_WARP = 1 << 9;
    /// Not yet told to the block.
    FOR_BLOCK = 1 << 13;

    // Its other flags.
    /// Another thread's store came through a barrier. It lapses when any thread has sent it on.
    HEARD = 1 << 17;
    /// A fence has followed every store that the thread knows of.
    FENCED = 1 << 18;
    /// A flag has followed that fence, and the warp has not been told.
    SENT_WARP = 1 << 19;
    /// The same for the block.
    SENT_BLOCK = 1 << 20;
    /// The block's board had news, which the rest of the warp may not have read.
    RELAY = 1 << 21;
    /// The board has changed since the last barrier of the whole block.
    POSTED = 1 << 22;
    /// The record is valid beyond its first two words.
    AWAKE = 1 << 23;

    // A thread's record. The mask of its last fence follows the flags.
    FLAGS = 0;
    /// Fences that follow an access and wait for another.
    OPEN = 8;
    /// Fences that follow an access, and that a later plain access needs.
    ACQUIRING = 12;
    /// How often it has written to the board.
    POSTS = 16;
    /// For each slot, the fences that the thread has reported.
    DONE = 20;
    /// The stamps on the board at the last barrier of the whole block.
    SEEN = 48;
    /// One for each of the three facts.
    WITNESSES = 64;
    RECORD_BYTES = 96;
    BOARD_BYTES = 64;

    // The kind of an access, which may include STORE and LOAD.
    WRITES = 1;
    /// It is neither volatile nor atomic between blocks.
    PLAIN = 8;
    ASYNC = 16;
    /// It may set a flag for other threads of the block.
    POSTS_NEWS = 32;
    /// It may read such a flag.
    LISTENS = 64;
    GENERIC = 128;
    /// It is an `atom` that the GPU may run as a `red`.
    RESULT_UNUSED = 256;
    SITE_SHIFT = 9;

    // A shadow word.
    CONTESTED = 1 << 31;
    /// With CONTESTED: taken to be so, without evidence.
    PRESUMED = 1 << 30;
    WRITTEN = 1 << 30;
    MANY_READERS = 1 << 29;
    /// The width of an instruction's number. They count from 1, and 0 is unknown.
    SITE_BITS = 15;

    // The bits of a witness. Below them is the address of a word, divided by 4.
    WITNESS_SITE = 46;
    // These three make the more telling witness the greater.
    WITNESS_RESULT_UNUSED = 61;
    WITNESS_PLAIN = 62;
    WITNESS_CERTAIN = 63;

    // The table that the host fills.
    RESULTS = 0;
    BOARDS = 8;
    FIRST_FENCE = 16;
    /// Sorted. Each has a start, an end, the distance to its shadow and the address of a flag.
    REGIONS = 32;
    REGION_BYTES = 32;

    // The results begin with slots, each of which has a witness for each fence of the run.
    FENCES_PER_RUN = 32;
    SLOT_STORE_BEFORE = 0;
    SLOT_PLAIN_AFTER = 1;
    SLOT_LOAD_BEFORE = 2;
    SLOT_BEFORE = 3;
    SLOT_AFTER = 4;
    SLOTS = 5;
    /// The number of an instruction that ran and may have touched any word.
    UNKNOWN_TARGET = SLOTS * FENCES_PER_RUN * 8;
    COUNTS = UNKNOWN_TARGET + 256;
    /// Each fence has this many, so that threads seldom wait for one.
    COUNTERS = 512;
    /// For each region, whether the run found something that the next must know from its start.
    REGION_FLAGS = COUNTS + FENCES_PER_RUN * COUNTERS * 8;
}
