//! Paths below the chroot.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A well-formed absolute path. This crate's modules make them; [`ZnodePath::parse`] is for paths that
/// users give.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ZnodePath(String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidName {
    #[error("a znode's name cannot be empty, \".\" or \"..\"")]
    Reserved,
    #[error("a znode's name cannot hold {0:?}")]
    Character(char),
    #[error("a znode's path starts with \"/\"")]
    Relative,
}

impl ZnodePath {
    pub fn root() -> Self {
        Self("/".into())
    }

    pub fn parse(text: &str) -> Result<Self, InvalidName> {
        let names = text.strip_prefix('/').ok_or(InvalidName::Relative)?;
        names.split_terminator('/').try_fold(Self::root(), |path, name| path.child(name))
    }

    pub(crate) fn fixed(path: &str) -> Self {
        Self(path.into())
    }

    /// For names that are legal by their type, such as topics and numbers.
    pub(crate) fn join(&self, name: impl fmt::Display) -> Self {
        Self(format!("{}/{name}", self.0.trim_end_matches('/')))
    }

    pub fn child(&self, name: &str) -> Result<Self, InvalidName> {
        if matches!(name, "" | "." | "..") {
            return Err(InvalidName::Reserved);
        }
        // The server checks UTF-16 units and refuses surrogates, so nothing above U+FFFF passes.
        let illegal = |c: &char| matches!(c, '/' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..) || c.is_control();
        name.chars().find(illegal).map_or_else(|| Ok(self.join(name)), |c| Err(InvalidName::Character(c)))
    }

    pub fn parent(&self) -> Option<Self> {
        match self.0.rsplit_once('/')? {
            (_, "") => None,
            ("", _) => Some(Self::root()),
            (parent, _) => Some(Self::fixed(parent)),
        }
    }

    /// Every znode above this one but the root, from the top down.
    pub fn ancestors(&self) -> Vec<Self> {
        self.0.match_indices('/').skip(1).map(|(end, _)| Self::fixed(&self.0[..end])).collect()
    }

    pub fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(_, name)| name)
    }

    pub fn is_within(&self, top: &Self) -> bool {
        let rest = self.0.strip_prefix(top.0.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ZnodePath {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        Self::parse(&text)
    }
}

impl fmt::Display for ZnodePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_parent() {
        let top = ZnodePath::fixed("/a");
        assert_eq!(top.child(".."), Err(InvalidName::Reserved));
        assert_eq!(top.child("b/c"), Err(InvalidName::Character('/')));
        assert_eq!(top.child("😀"), Err(InvalidName::Character('😀')));
        assert_eq!(top.child("größe 1").unwrap().as_str(), "/a/größe 1");
    }

    #[test]
    fn paths_are_taken_apart() {
        let path = ZnodePath::parse("/a/b/c/").unwrap();
        assert_eq!(path.name(), "c");
        assert_eq!(path.ancestors(), [ZnodePath::fixed("/a"), ZnodePath::fixed("/a/b")]);
        assert_eq!(ZnodePath::fixed("/a").parent(), Some(ZnodePath::root()));
        assert_eq!(ZnodePath::parse("/").unwrap().parent(), None);
        assert!(path.is_within(&ZnodePath::fixed("/a")) && path.is_within(&ZnodePath::root()));
        assert!(!ZnodePath::fixed("/ab").is_within(&ZnodePath::fixed("/a")));
        assert_eq!(ZnodePath::parse("a"), Err(InvalidName::Relative));
        assert_eq!(ZnodePath::parse("/a//b"), Err(InvalidName::Reserved));
    }
}
