//! The `-Dname=value` options that Java would have, were Kafka started in this environment.

use std::collections::BTreeMap;

/// What Java and Kafka's scripts put on the command line, in their order. The last value of a name counts.
const VARIABLES: [&str; 10] = [
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "KAFKA_HEAP_OPTS",
    "KAFKA_JVM_PERFORMANCE_OPTS",
    "KAFKA_GC_LOG_OPTS",
    "KAFKA_JMX_OPTS",
    "KAFKA_LOG4J_OPTS",
    "KAFKA_OPTS",
    "EXTRA_ARGS",
    "_JAVA_OPTIONS",
];

#[derive(Clone, Default)]
pub struct SystemProperties(BTreeMap<String, String>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("${{{0}}} names a system property that is not set; add -D{0}=... to KAFKA_OPTS")]
pub struct Unset(pub String);

impl SystemProperties {
    pub fn from_environment() -> Self {
        let mut properties =
            Self::from_variables(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()));
        for (name, path) in [("user.dir", std::env::current_dir().ok()), ("user.home", std::env::home_dir())]
        {
            if let Some(path) = path {
                properties.0.entry(name.into()).or_insert(path.display().to_string());
            }
        }
        properties
    }

    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let mut properties = BTreeMap::from(["/", "file.separator"].map(|name| (name.into(), "/".into())));
        properties.extend(variable("USER").map(|user| ("user.name".into(), user)));
        for name in VARIABLES {
            // Java takes quotes in its own variables. The shell only splits Kafka's.
            for word in words(&variable(name).unwrap_or_default(), name.contains("JAVA")) {
                if let Some(pair) = word.strip_prefix("-D") {
                    let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
                    properties.insert(name.into(), value.into());
                }
            }
        }
        Self(properties)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Fills in each `${name}`. As in Java, `${{name}}` and an unclosed `${` stay as they are.
    pub fn expand(&self, mut text: &str) -> Result<String, Unset> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let closing = if rest.starts_with('{') { "}}" } else { "}" };
            let Some((name, after)) = rest.split_once(closing) else { break };
            if closing == "}" {
                expanded.extend([before, self.get(name).ok_or_else(|| Unset(name.into()))?]);
            } else {
                expanded += &text[..text.len() - after.len()];
            }
            text = after;
        }
        Ok(expanded + text)
    }
}

fn words(text: &str, has_quotes: bool) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    for c in text.chars() {
        match quote {
            Some(open) if c == open => quote = None,
            None if has_quotes && matches!(c, '"' | '\'') => quote = Some(c),
            None if c.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(c),
        }
    }
    words.push(word);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_option_counts_and_only_java_takes_quotes() {
        let properties = SystemProperties::from_variables(|name| match name {
            "JAVA_TOOL_OPTIONS" => Some("-Da='x y' -Db=early".into()),
            "KAFKA_OPTS" => Some(" -Xmx1g -Db=late=r\n-Dc=\"q\" -Dd".into()),
            _ => None,
        });
        assert_eq!(
            properties.expand("${a}${/}${b} ${c}${d} ${{a}} ${a").unwrap(),
            "x y/late=r \"q\" ${{a}} ${a"
        );
        assert_eq!(properties.expand("${e}"), Err(Unset("e".into())));
    }
}
