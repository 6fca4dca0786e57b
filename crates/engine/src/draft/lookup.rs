//! Guessing from the text itself.

/// A longer match says no more about what follows.
const LONGEST_MATCH: usize = 32;

/// How far back matches are looked for, which bounds the time per token.
const WINDOW: usize = 1 << 16;

/// Finds the latest of the longest earlier occurrences of the text's ending. Gives the length of
/// the match and the `count` tokens that followed it.
pub(super) fn continuation(tokens: &[u32], count: usize) -> (usize, Vec<u32>) {
    let tokens = &tokens[tokens.len().saturating_sub(WINDOW)..];
    let (mut longest, mut follows) = (0, tokens.len());
    for end in (1..tokens.len()).rev().filter(|&end| tokens.get(end - 1) == tokens.last()) {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev()).take(LONGEST_MATCH);
        let matched = pairs.take_while(|(earlier, latest)| earlier == latest).count();
        if matched > longest {
            (longest, follows) = (matched, end);
        }
        if longest == LONGEST_MATCH {
            break;
        }
    }
    // A match that reaches the present is a text repeating itself.
    (longest, tokens[follows..].iter().copied().cycle().take(count).collect())
}

#[cfg(test)]
mod tests {
    use super::continuation;

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        assert_eq!(continuation(&[1, 2, 7, 8, 2, 9, 1, 2], 2), (2, vec![7, 8]));
        assert_eq!(continuation(&[2, 7, 2, 9, 2], 3), (1, vec![9, 2, 9]));
        assert_eq!(continuation(&[1, 2, 3], 2), (0, vec![]));
    }
}
