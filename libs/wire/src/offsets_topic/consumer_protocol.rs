//! What consumers put into the opaque fields of JoinGroup and SyncGroup.
//!
//! Every version begins as version 0 does, so these read that much and ignore the rest.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::fields::{EntryError, Reader, Writer};

/// The protocol type of groups whose members are consumers.
pub const PROTOCOL_TYPE: &str = "consumer";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub topics: Vec<String>,
}

impl Subscription {
    pub fn decode(bytes: &[u8]) -> Result<Self, EntryError> {
        let mut blob = Reader::new("subscription", bytes);
        blob.i16()?;
        Ok(Self { topics: blob.array(Reader::text)? })
    }

    /// What a cooperative member goes on reading while it joins. Version 0 cannot say, and keeps nothing.
    pub fn owned(bytes: &[u8]) -> Assignment {
        let read = |mut blob: Reader| {
            let version = blob.i16()?;
            blob.array(Reader::text)?;
            blob.bytes()?;
            if version >= 1 { Assignment::read(&mut blob) } else { Ok(Assignment::default()) }
        };
        read(Reader::new("subscription", bytes)).unwrap_or_default()
    }

    pub fn encode(&self) -> Result<Bytes, EntryError> {
        let mut blob = self.write_topics(0)?;
        blob.bytes(&[])?;
        Ok(blob.finish())
    }

    /// Version 1, with null user data.
    pub fn encode_owning_nothing(&self) -> Result<Bytes, EntryError> {
        let mut blob = self.write_topics(1)?;
        blob.i32(-1).count(0)?;
        Ok(blob.finish())
    }

    fn write_topics(&self, version: i16) -> Result<Writer, EntryError> {
        let mut blob = Writer::new(version);
        blob.count(self.topics.len())?;
        for topic in &self.topics {
            blob.text(topic)?;
        }
        Ok(blob)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    /// By topic.
    pub partitions: BTreeMap<String, Vec<i32>>,
}

impl Assignment {
    /// No bytes at all, which a member gets when its leader leaves it out, are no partitions.
    pub fn decode(bytes: &[u8]) -> Result<Self, EntryError> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let mut blob = Reader::new("assignment", bytes);
        blob.i16()?;
        Self::read(&mut blob)
    }

    fn read(blob: &mut Reader) -> Result<Self, EntryError> {
        let mut assignment = Self::default();
        for (topic, partitions) in blob.array(|blob| Ok((blob.text()?, blob.array(Reader::i32)?)))? {
            assignment.partitions.entry(topic).or_default().extend(partitions);
        }
        Ok(assignment)
    }

    /// With null user data. sarama sends whatever else is there back in its next join, and cannot read it if it is empty.
    pub fn encode(&self) -> Result<Bytes, EntryError> {
        self.encode_with(None)
    }

    pub fn encode_with(&self, user_data: Option<&[u8]>) -> Result<Bytes, EntryError> {
        let mut blob = Writer::new(0);
        blob.count(self.partitions.len())?;
        for (topic, partitions) in &self.partitions {
            blob.text(topic)?.count(partitions.len())?;
            for partition in partitions {
                blob.i32(*partition);
            }
        }
        match user_data {
            Some(bytes) => blob.bytes(bytes)?,
            None => blob.i32(-1),
        };
        Ok(blob.finish())
    }
}
