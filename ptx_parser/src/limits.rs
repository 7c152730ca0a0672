//! The limits on size and nesting. Below them, time and memory grow linearly with the text.

/// The longest text, in bytes. Positions are 32-bit.
pub const MAX_TEXT_BYTES: usize = u32::MAX as usize - 1;

/// How deep `{ }` scopes may nest in a function.
pub const MAX_BLOCK_DEPTH: usize = 256;

/// How deep an operand or initialiser may nest. Each operator of a chain is a level.
pub const MAX_EXPRESSION_DEPTH: usize = 128;

/// How many characters of a name a message quotes.
pub const MAX_QUOTED_CHARS: usize = 120;

/// How many bytes of a line an excerpt shows.
pub const MAX_EXCERPT_BYTES: usize = 160;

/// How many declared names are compared with an undeclared one, to suggest a spelling.
pub const MAX_SUGGESTION_CANDIDATES: usize = 64;

/// How many dotted parts an instruction may have. The longest real one has fewer than 20.
pub const MAX_MODIFIERS: usize = 32;

/// How many distinct instruction forms of one file are remembered rather than looked up again.
pub const MAX_CACHED_FORMS: usize = 16_384;

/// How many choices a message lists.
pub const MAX_LISTED_CHOICES: usize = 16;

/// How many uses of functions and variables are followed to add up the kernels' shared memory.
pub const MAX_REACHED: usize = 1 << 24;
