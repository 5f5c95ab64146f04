//! Batch headers of every format, and walking from one batch to the next.

use bytes::Buf;
use libdeflater::crc32;

use super::{Codec, RecordError, Records};
use crate::ids::{LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch, Timestamp};
use crate::version::Format;

/// The size of a v2 header, and enough of any batch for [`BatchHeader::parse`].
pub const HEADER_BYTES: usize = 61;
/// The offset and the length, which every format starts with and the length leaves out.
pub(super) const PREFIX_BYTES: usize = 12;
pub(super) const MAGIC_AT: usize = 16;
/// A message with no key and no value.
pub(super) const LEAST_V0_BYTES: usize = 26;
pub(super) const LEAST_V1_BYTES: usize = 34;
pub(super) const V2_CRC_AT: usize = 17;
pub(super) const V2_ATTRIBUTES_AT: usize = 21;

pub(super) const CODEC_BITS: u8 = 0x07;
pub(super) const APPEND_TIME_BIT: u8 = 0x08;
const TRANSACTIONAL_BIT: u8 = 0x10;
const CONTROL_BIT: u8 = 0x20;
const DELETE_HORIZON_BIT: u8 = 0x40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    #[default]
    CreateTime,
    LogAppendTime,
}

/// The idempotent or transactional producer of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
    /// Negative in what a broker wrote on the producer's behalf: markers and offset commits.
    pub first_sequence: i32,
}

impl Producer {
    pub fn id_and_epoch(self) -> ProducerIdAndEpoch {
        ProducerIdAndEpoch { id: self.id, epoch: self.epoch }
    }
}

impl From<ProducerIdAndEpoch> for Producer {
    fn from(ProducerIdAndEpoch { id, epoch }: ProducerIdAndEpoch) -> Self {
        Self { id, epoch, first_sequence: -1 }
    }
}

/// The producer of the first batch, if that is in a transaction. It costs other batches two comparisons.
pub fn transactional_producer(bytes: &[u8]) -> Option<Producer> {
    let is_in_one = *bytes.get(MAGIC_AT)? == 2 && bytes.get(V2_ATTRIBUTES_AT + 1)? & TRANSACTIONAL_BIT != 0;
    is_in_one.then(|| BatchHeader::parse(bytes).ok()??.producer)?
}

/// What a batch says about itself before its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    /// Of the whole batch.
    pub size: usize,
    pub format: Format,
    pub codec: Codec,
    /// A v0 or v1 wrapper names only its last offset, which then stands here too; see [`Batch::first_offset`].
    pub base_offset: Offset,
    pub last_offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub timestamp_type: TimestampType,
    pub max_timestamp: Option<Timestamp>,
    pub producer: Option<Producer>,
    pub transactional: bool,
    pub control: bool,
    /// From when on compaction may drop this batch's tombstones or marker.
    pub delete_horizon: Option<Timestamp>,
    /// What records' timestamp deltas are added to.
    pub(super) base_timestamp: i64,
    /// 1 in formats v0 and v1.
    pub(super) count: i32,
}

impl BatchHeader {
    /// Reads the start of a batch, or gives `None` if `bytes` is too short to tell.
    #[inline(always)]
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, RecordError> {
        let Some(mut prefix) = bytes.get(..PREFIX_BYTES) else { return Ok(None) };
        let (offset, length) = (Offset(prefix.get_i64()), prefix.get_i32());
        let size = usize::try_from(length).map_or(0, |length| length + PREFIX_BYTES);
        let (format, least) = match bytes.get(MAGIC_AT) {
            None | Some(0) => (Format::V0, LEAST_V0_BYTES),
            Some(1) => (Format::V1, LEAST_V1_BYTES),
            Some(2) => (Format::V2, HEADER_BYTES),
            Some(&other) => return Err(RecordError::UnknownFormat(other)),
        };
        if size < least {
            return Err(RecordError::Length(length));
        }
        let Some(mut fields) = bytes.get(PREFIX_BYTES..least) else { return Ok(None) };
        let mut header = Self { size, base_offset: offset, last_offset: offset, ..Self::blank(format) };
        let attributes = if format == Format::V2 {
            header.read_v2_fields(fields)?
        } else {
            fields.advance(5);
            let attributes = fields.get_u8();
            if format == Format::V1 {
                header.base_timestamp = fields.get_i64();
                header.max_timestamp = Timestamp::from_wire(header.base_timestamp);
            }
            attributes
        };
        header.codec = Codec::from_id(attributes & CODEC_BITS, format)?;
        if format != Format::V0 && attributes & APPEND_TIME_BIT != 0 {
            header.timestamp_type = TimestampType::LogAppendTime;
        }
        Ok(Some(header))
    }

    pub(super) fn blank(format: Format) -> Self {
        Self {
            size: 0,
            format,
            codec: Codec::None,
            base_offset: Offset(0),
            last_offset: Offset(0),
            leader_epoch: None,
            timestamp_type: TimestampType::CreateTime,
            max_timestamp: None,
            producer: None,
            transactional: false,
            control: false,
            delete_horizon: None,
            base_timestamp: -1,
            count: 1,
        }
    }

    fn read_v2_fields(&mut self, mut fields: &[u8]) -> Result<u8, RecordError> {
        self.leader_epoch = LeaderEpoch::from_wire(fields.get_i32());
        fields.advance(6);
        let attributes = fields.get_u8();
        let last =
            u32::try_from(fields.get_i32()).ok().and_then(|d| self.base_offset.0.checked_add(d.into()));
        self.last_offset = Offset(last.ok_or(RecordError::Offsets)?);
        self.base_timestamp = fields.get_i64();
        self.max_timestamp = Timestamp::from_wire(fields.get_i64());
        let (id, epoch, first_sequence) = (fields.get_i64(), fields.get_i16(), fields.get_i32());
        self.producer = ProducerId::from_wire(id).map(|id| Producer { id, epoch, first_sequence });
        self.count = fields.get_i32();
        self.transactional = attributes & TRANSACTIONAL_BIT != 0;
        self.control = attributes & CONTROL_BIT != 0;
        self.delete_horizon =
            (attributes & DELETE_HORIZON_BIT != 0).then_some(Timestamp(self.base_timestamp));
        Ok(attributes)
    }

    /// The v2 header that goes before `records`, which are already compressed.
    pub(super) fn encode_v2(&self, records: &[u8]) -> Result<[u8; HEADER_BYTES], RecordError> {
        use bytes::BufMut;
        let size = HEADER_BYTES + records.len();
        let too_large = RecordError::TooLarge { size, limit: i32::MAX as usize };
        let span = self.last_offset.0.checked_sub(self.base_offset.0).and_then(|d| i32::try_from(d).ok());
        let flags = [
            (self.timestamp_type == TimestampType::LogAppendTime, APPEND_TIME_BIT),
            (self.transactional, TRANSACTIONAL_BIT),
            (self.control, CONTROL_BIT),
            (self.delete_horizon.is_some(), DELETE_HORIZON_BIT),
        ];
        let attributes =
            flags.iter().filter(|(set, _)| *set).fold(self.codec as u8, |all, (_, bit)| all | bit);

        let mut head = [0; HEADER_BYTES];
        let mut out = &mut head[..];
        out.put_i64(self.base_offset.0);
        out.put_i32((size - PREFIX_BYTES).try_into().map_err(|_| too_large)?);
        out.put_i32(LeaderEpoch::to_wire(self.leader_epoch));
        out.put_u8(2);
        out.put_u32(0);
        out.put_u16(attributes.into());
        out.put_i32(span.filter(|span| *span >= 0).ok_or(RecordError::Offsets)?);
        out.put_i64(self.base_timestamp);
        out.put_i64(Timestamp::to_wire(self.max_timestamp));
        out.put_i64(ProducerId::to_wire(self.producer.map(|producer| producer.id)));
        out.put_i16(self.producer.map_or(-1, |producer| producer.epoch));
        out.put_i32(self.producer.map_or(-1, |producer| producer.first_sequence));
        out.put_i32(self.count);
        let crc = crc32c::crc32c_append(crc32c::crc32c(&head[V2_ATTRIBUTES_AT..]), records);
        head[V2_CRC_AT..V2_ATTRIBUTES_AT].copy_from_slice(&crc.to_be_bytes());
        Ok(head)
    }

    pub fn next_offset(&self) -> Offset {
        self.last_offset.next()
    }

    /// Whether this is a compressed v0 or v1 message.
    #[inline]
    pub fn is_wrapper(&self) -> bool {
        self.format < Format::V2 && self.codec != Codec::None
    }

    /// Whether compaction has left this batch with no records.
    pub fn is_emptied(&self) -> bool {
        self.count == 0
    }
}

/// One whole batch. Its checksum has not been looked at until [`Batch::verify`].
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn verify(&self) -> Result<(), RecordError> {
        verify(self.bytes, self.header.format)
    }

    /// Decompresses the batch if need be.
    pub fn records(&self) -> Result<Records<'a>, RecordError> {
        Records::open(self)
    }

    /// The true base offset, for which a v0 or v1 wrapper must be decompressed.
    pub fn first_offset(&self) -> Result<Offset, RecordError> {
        if !self.header.is_wrapper() {
            return Ok(self.header.base_offset);
        }
        self.records()?.iter().next().ok_or(RecordError::Empty)?.map(|record| record.offset)
    }
}

/// `batch` is whole, and no smaller than its format allows.
#[inline(always)]
pub(super) fn verify(batch: &[u8], format: Format) -> Result<(), RecordError> {
    let (mut stored, computed) = match format {
        Format::V2 => (&batch[V2_CRC_AT..], crc32c::crc32c(&batch[V2_ATTRIBUTES_AT..])),
        _ => (&batch[PREFIX_BYTES..], crc32(&batch[MAGIC_AT..])),
    };
    let stored = stored.get_u32();
    if stored == computed { Ok(()) } else { Err(RecordError::Checksum { stored, computed }) }
}

/// The whole batches at the start of `bytes`. It ends after an error, or before a batch that is cut short.
pub fn batches(bytes: &[u8]) -> Batches<'_> {
    Batches { rest: bytes, failed: false }
}

#[derive(Clone, Debug)]
pub struct Batches<'a> {
    rest: &'a [u8],
    failed: bool,
}

impl<'a> Batches<'a> {
    /// What has not been walked yet.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, RecordError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        match BatchHeader::parse(self.rest) {
            Ok(header) => {
                let header = header?;
                Some(Ok(Batch { header, bytes: self.rest.split_off(..header.size)? }))
            }
            Err(error) => {
                self.failed = true;
                Some(Err(error))
            }
        }
    }
}
