//! The fields that the records of internal topics and the consumer protocol are made of.

use bytes::{Buf, BufMut, Bytes};

/// The longest text that a record can hold.
pub const MAX_TEXT_BYTES: usize = i16::MAX as usize;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EntryError {
    #[error("the {0} is cut short, or holds a length that cannot be right")]
    Damaged(&'static str),
    #[error("the {what} has version {version}, which no known release of Kafka writes")]
    Version { what: &'static str, version: i16 },
    #[error("a field of {0} bytes is too long to store")]
    TooLong(usize),
}

pub struct Reader<'a> {
    what: &'static str,
    bytes: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(what: &'static str, bytes: &'a [u8]) -> Self {
        Self { what, bytes, flexible: false }
    }

    /// Reads the version of a value. Each kind ends at its first flexible version.
    pub fn value_version(&mut self, last: i16) -> Result<i16, EntryError> {
        let version = self.i16()?;
        self.flexible = version == last;
        if (0..=last).contains(&version) {
            Ok(version)
        } else {
            Err(EntryError::Version { what: self.what, version })
        }
    }

    fn damaged(&self) -> EntryError {
        EntryError::Damaged(self.what)
    }

    pub fn u8(&mut self) -> Result<u8, EntryError> {
        self.bytes.try_get_u8().map_err(|_| self.damaged())
    }

    pub fn i16(&mut self) -> Result<i16, EntryError> {
        self.bytes.try_get_i16().map_err(|_| self.damaged())
    }

    pub fn i32(&mut self) -> Result<i32, EntryError> {
        self.bytes.try_get_i32().map_err(|_| self.damaged())
    }

    pub fn i64(&mut self) -> Result<i64, EntryError> {
        self.bytes.try_get_i64().map_err(|_| self.damaged())
    }

    fn varint(&mut self) -> Result<usize, EntryError> {
        let length = self.bytes.iter().take(5).position(|byte| byte & 0x80 == 0).ok_or(self.damaged())? + 1;
        let value =
            self.take(length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f));
        value.try_into().map_err(|_| self.damaged())
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], EntryError> {
        self.bytes.split_off(..length).ok_or(self.damaged())
    }

    /// `None` is null.
    fn length(&mut self, short: bool) -> Result<Option<usize>, EntryError> {
        if self.flexible {
            return Ok(self.varint()?.checked_sub(1));
        }
        let length = if short { self.i16()?.into() } else { self.i32()? };
        Ok(length.try_into().ok())
    }

    pub fn nullable_text(&mut self) -> Result<Option<String>, EntryError> {
        let bytes = self.length(true)?.map(|length| self.take(length)).transpose()?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }

    pub fn text(&mut self) -> Result<String, EntryError> {
        self.nullable_text()?.ok_or(self.damaged())
    }

    pub fn bytes(&mut self) -> Result<Bytes, EntryError> {
        let length = self.length(false)?.unwrap_or(0);
        self.take(length).map(Bytes::copy_from_slice)
    }

    /// Every element takes at least a byte, so a false count runs out of input and not of memory.
    pub fn array<T>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, EntryError>,
    ) -> Result<Vec<T>, EntryError> {
        (0..self.length(false)?.unwrap_or(0)).map(|_| element(self)).collect()
    }

    pub fn skip_tags(&mut self) -> Result<(), EntryError> {
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            self.varint()?;
            let size = self.varint()?;
            self.take(size)?;
        }
        Ok(())
    }
}

pub struct Writer(Vec<u8>);

impl Writer {
    pub fn new(version: i16) -> Self {
        let mut bytes = Vec::with_capacity(64);
        bytes.put_i16(version);
        Self(bytes)
    }

    pub fn u8(&mut self, number: u8) -> &mut Self {
        self.0.put_u8(number);
        self
    }

    pub fn i16(&mut self, number: i16) -> &mut Self {
        self.0.put_i16(number);
        self
    }

    pub fn i32(&mut self, number: i32) -> &mut Self {
        self.0.put_i32(number);
        self
    }

    pub fn i64(&mut self, number: i64) -> &mut Self {
        self.0.put_i64(number);
        self
    }

    pub fn count(&mut self, count: usize) -> Result<&mut Self, EntryError> {
        Ok(self.i32(count.try_into().map_err(|_| EntryError::TooLong(count))?))
    }

    pub fn nullable_text(&mut self, text: Option<&str>) -> Result<&mut Self, EntryError> {
        let length = text.map(|text| i16::try_from(text.len()).map_err(|_| EntryError::TooLong(text.len())));
        self.0.put_i16(length.unwrap_or(Ok(-1))?);
        self.0.put_slice(text.unwrap_or_default().as_bytes());
        Ok(self)
    }

    pub fn text(&mut self, text: &str) -> Result<&mut Self, EntryError> {
        self.nullable_text(Some(text))
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result<&mut Self, EntryError> {
        self.count(bytes.len())?.0.put_slice(bytes);
        Ok(self)
    }

    pub fn finish(self) -> Bytes {
        self.0.into()
    }
}
