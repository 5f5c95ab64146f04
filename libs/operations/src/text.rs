//! Other people's text, on its way to an operator.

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
