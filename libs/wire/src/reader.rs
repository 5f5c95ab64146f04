//! The protocol's fields one by one, for messages that are too large or too new to be decoded whole.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::StrBytes;

use crate::guard::{MAX_COUNT, mend_text};

/// In its methods the outer `None` is damage, and an inner `None` is Kafka's null.
pub struct Reader<B = Bytes> {
    pub(crate) bytes: B,
    pub flexible: bool,
    elements_left: usize,
}

impl<B: Buf> Reader<B> {
    pub fn new(bytes: B, flexible: bool) -> Self {
        Self { bytes, flexible, elements_left: MAX_COUNT }
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.bytes.try_get_i16().ok()
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.bytes.try_get_i32().ok()
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.bytes.try_get_i64().ok()
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0u64;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.bytes.try_get_u8().ok()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return value.try_into().ok();
            }
        }
        None
    }

    fn length(&mut self, fixed: fn(&mut Self) -> Option<i32>) -> Option<Option<usize>> {
        if self.flexible {
            return Some(self.varint()?.checked_sub(1));
        }
        match fixed(self)? {
            -1 => Some(None),
            length => length.try_into().ok().map(Some),
        }
    }

    fn take(&mut self, length: usize) -> Option<Bytes> {
        (length <= self.left()).then(|| self.bytes.copy_to_bytes(length))
    }

    pub fn bytes(&mut self) -> Option<Option<Bytes>> {
        let Some(length) = self.length(Self::i32)? else { return Some(None) };
        self.take(length).map(Some)
    }

    pub fn string(&mut self) -> Option<Option<StrBytes>> {
        let Some(length) = self.length(|reader| reader.i16().map(i32::from))? else { return Some(None) };
        StrBytes::from_utf8(mend_text(self.take(length)?)).ok().map(Some)
    }

    pub fn left(&self) -> usize {
        self.bytes.remaining()
    }

    pub fn skip(&mut self, length: usize) -> Option<()> {
        (length <= self.left()).then(|| self.bytes.advance(length))
    }

    pub fn skip_bytes(&mut self) -> Option<()> {
        let length = self.length(Self::i32)?;
        self.skip(length.unwrap_or(0))
    }

    pub fn skip_string(&mut self) -> Option<()> {
        let length = self.length(|reader| reader.i16().map(i32::from))?;
        self.skip(length.unwrap_or(0))
    }

    /// The number of items in the array that follows.
    pub fn count(&mut self) -> Option<Option<usize>> {
        let Some(count) = self.length(Self::i32)? else { return Some(None) };
        self.elements_left = self.elements_left.checked_sub(count)?;
        Some(Some(count))
    }

    pub fn array<T>(&mut self, mut element: impl FnMut(&mut Self) -> Option<T>) -> Option<Option<Vec<T>>> {
        let Some(count) = self.count()? else { return Some(None) };
        let mut elements = Vec::with_capacity(count.min(64));
        for _ in 0..count {
            elements.push(element(self)?);
            self.skip_tags()?;
        }
        Some(Some(elements))
    }

    pub fn skip_tags(&mut self) -> Option<()> {
        if self.flexible {
            for _ in 0..self.varint()? {
                self.varint()?;
                let size = self.varint()?;
                self.skip(size)?;
            }
        }
        Some(())
    }
}

pub struct Writer {
    pub bytes: Vec<u8>,
    pub flexible: bool,
}

impl Writer {
    pub fn length(&mut self, length: Option<usize>) {
        if !self.flexible {
            return self.bytes.put_i32(length.map_or(-1, |length| length as i32));
        }
        let mut rest = length.map_or(0, |length| length + 1);
        while rest >= 0x80 {
            self.bytes.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.put_u8(rest as u8);
    }

    pub fn string(&mut self, text: &str) {
        if self.flexible {
            self.length(Some(text.len()));
        } else {
            self.bytes.put_i16(text.len() as i16);
        }
        self.bytes.put_slice(text.as_bytes());
    }

    pub fn no_tags(&mut self) {
        if self.flexible {
            self.bytes.put_u8(0);
        }
    }
}
