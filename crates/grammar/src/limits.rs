//! What keeps a compilation to about a second and a mask to about 100 ms.

use llguidance::api::ParserLimits;

pub const MAX_SOURCE_BYTES: usize = 1 << 20;

/// The largest count in `{m,n}`, `minLength` and the like.
pub const MAX_COUNT: usize = 1_000_000;

/// Schemas embedded in one grammar. llguidance numbers them with a byte.
pub const MAX_SCHEMAS: usize = 250;

/// The size of a terminal with the terminals that it names written out.
pub const MAX_TERMINAL_SIZE: usize = 200_000;

/// Compiling recurses as deep as the other limits let it. Only the pages that it touches cost
/// memory. Masks recurse only on the depth of a terminal, which is capped for small stacks.
pub const COMPILE_STACK_BYTES: usize = 256 << 20;

pub fn parser_limits() -> ParserLimits {
    ParserLimits {
        // Ways in which the text so far may go on. A step's cost is quadratic in this.
        max_items_in_row: 2_500,
        initial_lexer_fuel: 2_000_000,
        step_lexer_fuel: 500_000,
        step_max_items: 100_000,
        // The matcher limits their bytes, by the length of the reply.
        max_lexer_states: 4_000_000,
        max_grammar_size: 60_000,
        precompute_large_lexemes: true,
        verbose_errors: false,
    }
}
