//! JAAS, in which Java takes logins: one entry as `sasl.jaas.config` has it, or a file of named sections.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::vec::IntoIter;

/// `some.LoginModule required name="value" ...;`
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Entry {
    pub module: String,
    pub options: BTreeMap<String, String>,
}

impl Entry {
    pub fn user_and_password(&self) -> Option<(String, String)> {
        self.options.get("username").cloned().zip(self.options.get("password").cloned())
    }
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Mark(char),
}

type Tokens = Peekable<IntoIter<Token>>;

/// `None` if it is malformed. Nothing more is told, as any part of it may be a password.
pub fn entry(text: &str) -> Option<Entry> {
    let tokens = &mut tokens(text)?;
    next_entry(tokens).filter(|_| tokens.next().is_none())
}

/// `Name { entry; entry; };` for each section.
pub fn sections(text: &str) -> Option<BTreeMap<String, Vec<Entry>>> {
    let (tokens, mut sections) = (&mut tokens(text)?, BTreeMap::<_, Vec<_>>::new());
    while let Some(name) = word(tokens) {
        tokens.next_if_eq(&Token::Mark('{'))?;
        let entries = sections.entry(name).or_default();
        while tokens.next_if_eq(&Token::Mark('}')).is_none() {
            entries.push(next_entry(tokens)?);
        }
        tokens.next_if_eq(&Token::Mark(';'));
    }
    tokens.next().is_none().then_some(sections)
}

fn next_entry(tokens: &mut Tokens) -> Option<Entry> {
    let (module, _flag) = (word(tokens)?, word(tokens)?);
    let mut options = BTreeMap::new();
    while let Some(name) = word(tokens) {
        tokens.next_if_eq(&Token::Mark('='))?;
        options.insert(name, word(tokens)?);
    }
    tokens.next_if_eq(&Token::Mark(';'));
    Some(Entry { module, options })
}

fn word(tokens: &mut Tokens) -> Option<String> {
    match tokens.next_if(|token| matches!(token, Token::Word(_)))? {
        Token::Word(word) => Some(word),
        Token::Mark(_) => None,
    }
}

fn tokens(text: &str) -> Option<Tokens> {
    const MARKS: [char; 4] = ['{', '}', ';', '='];
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        if let Some(comment) = rest.strip_prefix("//") {
            rest = comment.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/")?.1;
        } else if MARKS.contains(&first) {
            tokens.push(Token::Mark(first));
            rest = &rest[1..];
        } else if matches!(first, '"' | '\'') {
            let (mut word, mut chars) = (String::new(), rest[1..].chars());
            loop {
                match chars.next()? {
                    '\\' => word.push(chars.next()?),
                    c if c == first => break,
                    c => word.push(c),
                }
            }
            tokens.push(Token::Word(word));
            rest = chars.as_str();
        } else {
            let end = rest.find(|c: char| c.is_whitespace() || MARKS.contains(&c)).unwrap_or(rest.len());
            tokens.push(Token::Word(rest[..end].into()));
            rest = &rest[end..];
        }
        rest = rest.trim_start();
    }
    Some(tokens.into_iter().peekable())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_sections_and_comments_and_any_text_in_quotes() {
        let text = "// old\nKafkaServer {\r\n a.Plain required /* user_x=\"y\" */ user_a=\"//;}\";\n b.Scram required; };\n\
                    Client { c.Digest required username=zk password='p\\'w'; };";
        let found = sections(text).unwrap();
        assert_eq!(found["KafkaServer"][0].options, [("user_a".into(), "//;}".into())].into());
        assert_eq!(found["KafkaServer"][1].module, "b.Scram");
        assert_eq!(found["Client"][0].user_and_password(), Some(("zk".into(), "p'w".into())));
        for cut in ["A {", "A { m required x=; };", "A { m required x=\"open };", "/* open", "}"] {
            assert!(sections(cut).is_none(), "{cut}");
        }
    }
}
