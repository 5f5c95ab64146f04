//! `sasl.kerberos.principal.to.local.rules`: from a Kerberos principal to a user's name.

use ottla_kerberos::Client;
use ottla_operations::excerpt;
use regex::Regex;

use super::name_rules::from_java;
use super::value;

const FORM: &str = "DEFAULT or RULE:[n:format](pattern)s/from/to/g/L";

#[derive(Debug)]
enum Rule {
    /// The first part, in the default realm.
    Default,
    Custom(Custom),
}

#[derive(Debug)]
struct Custom {
    /// How many parts a principal has before its realm.
    parts: usize,
    /// `$0` is the realm, and `$1` the first part.
    format: String,
    filter: Option<Regex>,
    /// With how many matches are replaced, or 0 for all.
    edit: Option<(Regex, String, usize)>,
    case: Option<char>,
}

#[derive(Debug)]
pub struct LocalRules(Vec<Rule>);

impl LocalRules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let rule = |(number, text): (usize, &str)| match text {
            "DEFAULT" => Ok(Rule::Default),
            _ => Custom::parse(text)
                .map(Rule::Custom)
                .ok_or(format!("rule {number} is not like {FORM}, with no look-around in its patterns")),
        };
        (1..).zip(value::list(text)).map(rule).collect::<Result<_, _>>().map(Self)
    }

    /// By the first rule that fits. The error is for the log.
    pub fn apply(&self, Client { principal, default_realm }: &Client) -> Result<String, String> {
        let unfit =
            || format!("no rule of sasl.kerberos.principal.to.local.rules fits {}", excerpt(principal));
        let (name, realm) = principal.split_once('@').ok_or_else(unfit)?;
        let parts: Vec<&str> = [realm].into_iter().chain(name.split('/')).collect();
        // A backslash hides a separator, so that one principal could pass for another.
        if parts.len() > 3 || principal.contains('\\') {
            return Err(unfit());
        }
        let user = self.0.iter().find_map(|rule| match rule {
            Rule::Default => (default_realm.as_deref() == Some(realm)).then(|| parts[1].into()),
            Rule::Custom(rule) => rule.apply(&parts),
        });
        match user.ok_or_else(unfit)? {
            user if user.contains(['/', '@']) => {
                Err(format!("its rule leaves a / or an @ in {}", excerpt(&user)))
            }
            user => Ok(user),
        }
    }
}

impl Custom {
    fn parse(text: &str) -> Option<Self> {
        let (inside, mut rest) = text.strip_prefix("RULE:[")?.split_once(']')?;
        let (parts, format) = inside.split_once(':')?;
        let mut rule =
            Self { parts: parts.parse().ok()?, format: format.into(), filter: None, edit: None, case: None };
        if let Some((pattern, after)) = rest.strip_prefix('(').and_then(|it| it.split_once(')')) {
            (rule.filter, rest) = (Some(Regex::new(&format!("^(?:{pattern})$")).ok()?), after);
        }
        if let Some(edit) = rest.strip_prefix("s/") {
            let [from, to, after] = edit.splitn(3, '/').collect::<Vec<_>>()[..] else { return None };
            rule.edit = Some((Regex::new(from).ok()?, from_java(to), (!after.starts_with('g')).into()));
            rest = after.strip_prefix('g').unwrap_or(after);
        }
        rule.case = match rest.strip_prefix('/').unwrap_or(rest) {
            "" => None,
            case @ ("L" | "U") => case.chars().next(),
            _ => return None,
        };
        rule.formatted(&[""; 3][..=rule.parts.min(2)]).map(|_| rule)
    }

    fn apply(&self, parts: &[&str]) -> Option<String> {
        let mut name = self.formatted(parts).filter(|_| parts.len() - 1 == self.parts)?;
        if self.filter.as_ref().is_some_and(|filter| !filter.is_match(&name)) {
            return None;
        }
        if let Some((from, to, limit)) = &self.edit {
            name = from.replacen(&name, *limit, to).into();
        }
        Some(match self.case {
            Some('L') => name.to_lowercase(),
            Some(_) => name.to_uppercase(),
            None => name,
        })
    }

    /// `None` if the format names a part that is not there.
    fn formatted(&self, parts: &[&str]) -> Option<String> {
        let mut pieces = self.format.split('$');
        let mut name = pieces.next()?.to_owned();
        for piece in pieces {
            let text = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let index: usize = piece[..piece.len() - text.len()].parse().ok()?;
            name.extend([*parts.get(index)?, text]);
        }
        Some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_fits_names_the_user() {
        let rules = [
            r"RULE:[1:$1@$0](.*@AD\.COM)s/@.*///L",
            "RULE:[2:$1_$2](App.*)s/[A-Z]/x/g/U",
            "RULE:[2:$1@$0](raw.*)",
            "RULE:[1:$1](o.*)s/o/0/",
            "DEFAULT",
        ];
        let rules = LocalRules::parse(&rules.join(", ")).unwrap();
        let user = |principal: &str| {
            rules.apply(&Client { principal: principal.into(), default_realm: Some("HOME".into()) }).ok()
        };
        for (principal, expected) in [
            ("Ann@AD.COM", Some("ann")),
            ("App/Host@ANY", Some("XPP_XOST")),
            ("otto@ANY", Some("0tto")),
            ("kafka/host@HOME", Some("kafka")),
            ("kafka/host@AD.COM", None),
            ("raw/host@HOME", None),
            ("kafka/a/b@HOME", None),
            (r"kafka\@AD.COM@ELSE", None),
        ] {
            assert_eq!(user(principal).as_deref(), expected, "{principal}");
        }
        for wrong in ["RULE:[1:$2]", "RULE:[:$1]", "RULE:[1:$1]s/a/b", "RULE:[1:$1]X", "default"] {
            assert!(LocalRules::parse(wrong).unwrap_err().starts_with("rule 1 "), "{wrong}");
        }
    }
}
