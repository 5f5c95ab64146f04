//! Answers as trees that can be compared, made from their `Debug` text so that no field is missed.

use std::collections::{BTreeMap, BTreeSet};

/// Lists whose order means something.
const ORDERED: [&str; 3] = ["old_style_offsets", "synonyms", "records_read"];
/// Free text, and the size of the disk.
const IGNORED: [&str; 5] =
    ["error_message", "batch_index_error_message", "documentation", "total_bytes", "usable_bytes"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tree {
    Value(String),
    Fields(Vec<(String, Tree)>),
    List(Vec<Tree>),
}

impl Tree {
    /// Reads what `{:#?}` wrote.
    pub fn parse(text: &str) -> Self {
        let mut lines = text.lines().map(|line| line.trim().trim_end_matches(','));
        let first = lines.next().unwrap_or_default();
        Self::read("", first, &mut lines)
    }

    fn read<'a>(name: &str, first: &'a str, lines: &mut impl Iterator<Item = &'a str>) -> Self {
        if first == "[]" {
            return Self::List(Vec::new());
        }
        if !first.ends_with(['{', '[', '(']) {
            return Self::Value(hide_uuid(first));
        }
        let mut children = Vec::new();
        while let Some(line) = lines.next().filter(|line| !matches!(*line, "}" | "]" | ")")) {
            let field = line.split_once(": ").filter(|_| first.ends_with('{'));
            let (name, rest) = field.unwrap_or((name, line));
            let child = Self::read(name, rest, lines);
            children.extend((!IGNORED.contains(&name)).then(|| (name.to_owned(), child)));
        }
        if first.ends_with('{') {
            return Self::Fields(children);
        }
        let mut items: Vec<Self> = children.into_iter().map(|(_, child)| child).collect();
        if first.ends_with('(') && items.len() <= 1 {
            return items.pop().unwrap_or(Self::Value(String::new()));
        }
        if first.ends_with('[') && !ORDERED.contains(&name) {
            items.sort_by_key(|item| (item.name(), item.clone()));
        }
        Self::List(items)
    }

    /// What an item of a list is about, so that it meets its like on the other side.
    fn name(&self) -> Option<String> {
        let Self::Fields(fields) = self else { return None };
        let names = ["name", "topic", "group_id", "resource_name", "key", "api_key", "client_id"];
        let numbers = ["partition_index", "partition", "index", "partition_id"];
        fields.iter().find_map(|(field, value)| match value {
            Self::Value(value) if names.contains(&&**field) || numbers.contains(&&**field) => {
                Some(value.trim_matches('"').to_owned())
            }
            _ => None,
        })
    }

    /// Its parts, each by its step in a path such as `.topics[logs].partitions[0].error_code`.
    fn parts(&self) -> BTreeMap<String, &Self> {
        let mut parts = BTreeMap::new();
        match self {
            Self::Value(_) => {}
            Self::Fields(fields) => parts.extend(fields.iter().map(|(name, it)| (format!(".{name}"), it))),
            Self::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    let mut name = item.name().unwrap_or(index.to_string());
                    while parts.contains_key(&format!("[{name}]")) {
                        name += " again";
                    }
                    parts.insert(format!("[{name}]"), item);
                }
            }
        }
        parts
    }
}

/// One line for each place where two trees differ.
pub fn differences(path: &str, ours: Option<&Tree>, theirs: Option<&Tree>) -> Vec<String> {
    let show = |tree: Option<&Tree>| match tree {
        None => "missing".to_owned(),
        Some(Tree::Value(value)) => format!("{value:.100}"),
        Some(Tree::List(items)) if items.is_empty() => "[]".to_owned(),
        Some(_) => "there".to_owned(),
    };
    match (ours, theirs) {
        _ if ours == theirs => Vec::new(),
        (
            Some(ours @ (Tree::Fields(_) | Tree::List(_))),
            Some(theirs @ (Tree::Fields(_) | Tree::List(_))),
        ) => {
            let (ours, theirs) = (ours.parts(), theirs.parts());
            let steps: BTreeSet<&String> = ours.keys().chain(theirs.keys()).collect();
            let below = |step: &String| {
                differences(&format!("{path}{step}"), ours.get(step).copied(), theirs.get(step).copied())
            };
            steps.into_iter().flat_map(below).collect()
        }
        _ => vec![format!("{path} is {}, and {} on Kafka", show(ours), show(theirs))],
    }
}

/// Topic and member ids are random, but the nil id means "none".
fn hide_uuid(value: &str) -> String {
    let is_uuid = |bytes: &[u8]| {
        let fits = |(i, byte): (usize, &u8)| {
            if [8, 13, 18, 23].contains(&i) { *byte == b'-' } else { byte.is_ascii_hexdigit() }
        };
        bytes.iter().enumerate().all(fits) && bytes.iter().any(|byte| !b"0-".contains(byte))
    };
    match value.as_bytes().windows(36).position(is_uuid) {
        Some(at) => format!("{}<uuid>{}", &value[..at], &value[at + 36..]),
        None => value.into(),
    }
}
