//! JAAS, in which Java takes logins: one entry as `sasl.jaas.config` has it, or a file of named sections.
//!
//! Whatever Java accepts means the same here. Some slips that it refuses are let pass, such as a missing last
//! semicolon or a value with no quotes.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::vec::IntoIter;

use percent_encoding::percent_decode_str;

use crate::system_properties::{SystemProperties, Unset};

pub const FILE_PROPERTY: &str = "java.security.auth.login.config";
pub const MAX_FILE_MEBIBYTES: u64 = 16;
const MARKS: [char; 4] = ['{', '}', ';', '='];
/// How far to look ahead for the end of a line.
const MAX_LINE_CHARS: usize = 1000;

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

/// None quotes the text, as any part of it may be a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JaasError {
    #[error("line {0}: expected sections like: KafkaServer {{ some.LoginModule required name=\"value\"; }};")]
    Malformed(usize),
    #[error("line {0}: {1}")]
    Unset(usize, Unset),
    #[error("line {0}: the system property that gives the value is empty")]
    Empty(usize),
}

/// The file that Java would read. It takes a path or a URL, with placeholders, and after a second `=` too.
pub fn file(system: &SystemProperties) -> Result<Option<String>, Unset> {
    let Some(given) = system.get(FILE_PROPERTY) else { return Ok(None) };
    let file = system.expand(given.strip_prefix('=').unwrap_or(given))?;
    Ok(Some(path_of_url(&file).unwrap_or(file)))
}

/// `None` unless it begins with `file:`.
pub fn path_of_url(url: &str) -> Option<String> {
    let rest = url.strip_prefix("file:")?;
    Some(percent_decode_str(rest.strip_prefix("//localhost").unwrap_or(rest)).decode_utf8_lossy().into())
}

/// `None` if it is malformed. Kafka fills in no system properties here.
pub fn entry(text: &str) -> Option<Entry> {
    let mut parser = Parser::new(text, None).ok()?;
    parser.entry().ok().filter(|_| parser.tokens.next().is_none())
}

/// `Name { entry; entry; };` for each section.
pub fn sections(text: &str, system: &SystemProperties) -> Result<BTreeMap<String, Vec<Entry>>, JaasError> {
    let (mut parser, mut sections) = (Parser::new(text, Some(system))?, BTreeMap::<_, Vec<_>>::new());
    while parser.tokens.peek().is_some() {
        let entries = sections.entry(parser.word()?).or_default();
        parser.expect('{')?;
        while !parser.skip('}') {
            entries.push(parser.entry()?);
        }
        parser.skip(';');
    }
    Ok(sections)
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Mark(char),
}

struct Parser<'a> {
    /// Each with its line.
    tokens: Peekable<IntoIter<(Token, usize)>>,
    /// Of the last token taken.
    line: usize,
    system: Option<&'a SystemProperties>,
}

impl<'a> Parser<'a> {
    fn new(text: &str, system: Option<&'a SystemProperties>) -> Result<Self, JaasError> {
        Ok(Self { tokens: tokens(text)?.into_iter().peekable(), line: 1, system })
    }

    fn entry(&mut self) -> Result<Entry, JaasError> {
        let (module, _flag) = (self.word()?, self.word()?);
        let mut options = BTreeMap::new();
        while matches!(self.tokens.peek(), Some((Token::Word(_), _))) {
            let name = self.word()?;
            self.expect('=')?;
            options.insert(name, self.value()?);
        }
        self.skip(';');
        Ok(Entry { module, options })
    }

    fn value(&mut self) -> Result<String, JaasError> {
        let written = self.word()?;
        let Some(system) = self.system.filter(|_| !written.is_empty()) else { return Ok(written) };
        let value = system.expand(&written).map_err(|unset| JaasError::Unset(self.line, unset))?;
        if value.is_empty() { Err(JaasError::Empty(self.line)) } else { Ok(value) }
    }

    fn word(&mut self) -> Result<String, JaasError> {
        let token = self.tokens.next();
        self.line = token.as_ref().map_or(self.line, |(_, line)| *line);
        match token {
            Some((Token::Word(word), _)) => Ok(word),
            _ => Err(JaasError::Malformed(self.line)),
        }
    }

    fn skip(&mut self, mark: char) -> bool {
        self.tokens.next_if(|(token, _)| *token == Token::Mark(mark)).is_some()
    }

    fn expect(&mut self, mark: char) -> Result<(), JaasError> {
        if self.skip(mark) { Ok(()) } else { Err(JaasError::Malformed(self.line)) }
    }
}

/// As Java's `StreamTokenizer` makes them.
fn tokens(text: &str) -> Result<Vec<(Token, usize)>, JaasError> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut tokens, mut rest, mut line) = (Vec::new(), text.as_str(), 1);
    while let Some(first) = rest.chars().next() {
        let is_value = matches!(tokens.last(), Some((Token::Mark('='), _)));
        let (token, after) = if first <= ' ' || first.is_whitespace() {
            (None, &rest[first.len_utf8()..])
        } else if let Some(comment) = rest.strip_prefix("/*") {
            (None, comment.split_once("*/").map_or("", |(_, after)| after))
        } else if rest.starts_with("//") || first == '/' && !is_value {
            (None, &rest[rest.find('\n').unwrap_or(rest.len())..])
        } else if MARKS.contains(&first) {
            (Some(Token::Mark(first)), &rest[1..])
        } else if matches!(first, '"' | '\'') {
            let (word, after) = quoted(&rest[1..], first).ok_or(JaasError::Malformed(line))?;
            (Some(Token::Word(word)), after)
        } else {
            let (word, after) = bare(rest);
            (Some(Token::Word(word.into())), after)
        };
        tokens.extend(token.map(|token| (token, line)));
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(tokens)
}

/// To Java a slash starts a comment, even inside a word. Where that would swallow the entry's semicolon, and so
/// be refused, the slash is part of the word.
fn bare(text: &str) -> (&str, &str) {
    let ends_word = |&(at, c): &(usize, char)| c <= ' ' || MARKS.contains(&c) || text[at..].starts_with("/*");
    let end = text.char_indices().find(ends_word).map_or(text.len(), |(at, _)| at);
    let ends_entry =
        || text[end..].chars().take(MAX_LINE_CHARS).find(|c| matches!(c, ';' | '\n')) == Some(';');
    let comment = text[..end].find('/').filter(|slash| *slash > 0 && !ends_entry());
    text.split_at(comment.unwrap_or(end))
}

/// The text up to the closing quote or the end of the line, and what follows.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut word, mut chars) = (String::new(), text.chars());
    loop {
        let c = match chars.next()? {
            c if c == quote || c == '\n' => return Some((word, chars.as_str())),
            '\\' => match chars.next()? {
                first @ '0'..='7' => {
                    let rest = chars.as_str();
                    let most = if first <= '3' { 2 } else { 1 };
                    let more =
                        rest.bytes().take(most).take_while(|digit| matches!(digit, b'0'..=b'7')).count();
                    chars = rest[more..].chars();
                    u8::from_str_radix(&format!("{first}{}", &rest[..more]), 8).ok()?.into()
                }
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                c => c,
            },
            c => c,
        };
        word.push(c);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<BTreeMap<String, Vec<Entry>>, JaasError> {
        let options = |name: &str| (name == "KAFKA_OPTS").then(|| "-Dadmin.secret=real-one -Dnone=".into());
        sections(text, &SystemProperties::from_variables(options))
    }

    #[test]
    fn a_file_has_sections_and_comments_and_any_text_in_quotes() {
        let text = "// old\rKafkaServer {\r\n a.Plain required /* user_x=\"y\" */ user_a=\"//;}\";\n b.Scram required; };\n\
                    Client { c.Digest required username=zk password='p\\'w'; };";
        let found = read(text).unwrap();
        assert_eq!(found["KafkaServer"][0].options, [("user_a".into(), "//;}".into())].into());
        assert_eq!(found["KafkaServer"][1].module, "b.Scram");
        assert_eq!(found["Client"][0].user_and_password(), Some(("zk".into(), "p'w".into())));
        for cut in ["A {", "A { m required x=; };", "A { m required x=\"open };", "}"] {
            assert_eq!(read(&format!("/*\n*/\n{cut}")).err(), Some(JaasError::Malformed(3)), "{cut}");
        }
    }

    /// The values are those that Java 17 gives.
    #[test]
    fn a_value_is_what_java_makes_of_it() {
        for (written, value) in [
            (r#""${admin.secret}""#, "real-one"),
            (r#""a${/}${{b}}c""#, "a/${{b}}c"),
            (r#""a\tb\101\477\q\\""#, "a\tbA'7q\\"),
            ("\"unclosed\n", "unclosed"),
            ("bare// user_b=c\n", "bare"),
            ("bare/* ; */", "bare"),
            ("\"a\" / user_b=c\n", "a"),
            ("\"\"", ""),
            ("grün", "grün"),
        ] {
            let found = read(&format!("S {{ m required user_a={written}; }};")).unwrap();
            assert_eq!(found["S"][0].options, [("user_a".into(), value.into())].into(), "{written}");
        }
    }

    #[test]
    fn a_placeholder_is_never_taken_for_the_password_but_in_sasl_jaas_config() {
        let error = |value| read(&format!("S {{\nm required a=\"{value}\"; }};")).err().unwrap();
        assert_eq!(error("${other}"), JaasError::Unset(2, Unset("other".into())));
        assert_eq!(error("${none}"), JaasError::Empty(2));
        assert_eq!(entry("m required a=\"${other}\";").unwrap().options["a"], "${other}");
    }

    #[test]
    fn a_value_that_java_refuses_for_want_of_quotes_is_kept_whole() {
        let options = entry("m required a=1p@ss/word b=/etc/keytab;").unwrap().options;
        assert_eq!((&*options["a"], &*options["b"]), ("1p@ss/word", "/etc/keytab"));
    }
}
