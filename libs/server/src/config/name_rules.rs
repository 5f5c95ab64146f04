//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.

use regex::Regex;

use super::Expected;

#[derive(Clone, Debug)]
enum Rule {
    /// The subject as it is.
    Default,
    Replace {
        pattern: Regex,
        replacement: String,
        case: Option<char>,
    },
}

#[derive(Clone, Debug)]
pub struct NameRules(Vec<Rule>);

impl NameRules {
    /// Reads `RULE:pattern/replacement/` with `L` or `U` after it, or `DEFAULT`, with commas between.
    pub fn parse(text: &str) -> Result<Self, Expected> {
        let malformed = || Expected("DEFAULT or RULE:pattern/replacement/[LU], with commas between".into());
        let (mut rules, mut rest) = (Vec::new(), text);
        loop {
            rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if rest.is_empty() {
                return if rules.is_empty() { Err(malformed()) } else { Ok(Self(rules)) };
            } else if let Some(after) = rest.strip_prefix("DEFAULT") {
                rules.push(Rule::Default);
                rest = after;
                continue;
            }
            let (pattern, after) = rest.strip_prefix("RULE:").and_then(up_to_slash).ok_or_else(malformed)?;
            let (replacement, after) = up_to_slash(after).ok_or_else(malformed)?;
            let case = after.chars().next().filter(|c| matches!(c, 'L' | 'U'));
            rest = &after[case.map_or(0, char::len_utf8)..];
            let pattern = Regex::new(&format!("^(?:{pattern})$"))
                .map_err(|_| Expected("patterns that are regular expressions with no look-around".into()))?;
            rules.push(Rule::Replace { pattern, replacement: from_java(replacement), case });
        }
    }

    /// By the first rule that fits.
    pub fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| {
            let Rule::Replace { pattern, replacement, case } = rule else { return Some(subject.into()) };
            let mut name = String::new();
            pattern.captures(subject)?.expand(replacement, &mut name);
            Some(match case {
                Some('L') => name.to_lowercase(),
                Some(_) => name.to_uppercase(),
                None => name,
            })
        })
    }
}

/// Splits at the first slash that is not escaped.
fn up_to_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|c: char| {
        let ends = c == '/' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        ends
    })
}

/// In Java `$1x` is group 1 and a letter, and a backslash makes the next character plain.
pub(super) fn from_java(replacement: &str) -> String {
    let (mut ours, mut chars) = (String::new(), replacement.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '$' if let Some(digit) = chars.next_if(char::is_ascii_digit) => ours += &format!("${{{digit}}}"),
            '\\' if chars.next_if_eq(&'$').is_some() => ours += "$$",
            '\\' => ours.extend(chars.next()),
            c => ours.push(c),
        }
    }
    ours
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_fits_the_whole_subject_names_the_user() {
        let rules = NameRules::parse(r"RULE:^CN=(.*?),OU=Ops,.*$/$1x/L, RULE:CN=(a\/b)/$1\/c/U").unwrap();
        assert_eq!(rules.apply("CN=Ann,OU=Ops,O=X").as_deref(), Some("annx"));
        assert_eq!(rules.apply("CN=a/b").as_deref(), Some("A/B/C"));
        assert_eq!(rules.apply("CN=a/b,O=X"), None);
        for wrong in ["", "RULE:a/b", "RULE:(/b/", "RULE:a/b/X"] {
            assert!(NameRules::parse(wrong).is_err(), "{wrong}");
        }
    }
}
