//! Other people's text, on its way to an operator.

use std::fmt::Display;

const NAMED: usize = 10;
/// The longest name of a topic fits.
const EXCERPT_CHARS: usize = 250;

/// The start of a name that a client chose, in quotes. A precision would not do: `{:.9?}` cuts no string.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Names the start of a list, and counts the rest.
pub fn first_few(list: &[impl Display]) -> String {
    let named = list.iter().take(NAMED).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match list.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// With nothing left in it that would end a line, or that a terminal would act on.
pub fn printable(text: &str) -> String {
    let acts = |c: char| {
        c.is_control()
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if acts(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_quoted_and_cut_between_characters() {
        assert_eq!(excerpt("a\"\nb"), r#""a\"\nb""#);
        let most = "é".repeat(EXCERPT_CHARS);
        assert_eq!(excerpt(&most), format!("\"{most}\""));
        assert_eq!(excerpt(&most.repeat(100)), format!("\"{most}\"..."));
    }
}
