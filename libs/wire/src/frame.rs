//! Frames: a four-byte length, a header and a message.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::guard::short_name;

/// A frame's buffer starts no larger than this, so a length with no bytes behind it costs little.
const FIRST_RESERVATION: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame announces {length} bytes and the limit is {limit}; is the peer speaking TLS or HTTP?")]
    Length { length: i32, limit: usize },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot encode {what} v{version}: {cause}")]
pub struct EncodeError {
    pub what: &'static str,
    pub version: i16,
    pub cause: String,
}

/// Reads the length of the next frame, or `None` if the peer closed the connection between frames.
pub async fn read_length<R: AsyncRead + Unpin>(
    reader: &mut R,
    limit: usize,
) -> Result<Option<usize>, FrameError> {
    let mut prefix = [0; 4];
    let filled = reader.read(&mut prefix).await?;
    if filled == 0 {
        return Ok(None);
    }
    reader.read_exact(&mut prefix[filled..]).await?;
    let length = i32::from_be_bytes(prefix);
    let size = usize::try_from(length).ok().filter(|size| *size <= limit);
    size.map(Some).ok_or(FrameError::Length { length, limit })
}

/// Reads the bytes that [`read_length`] announced.
pub async fn read_body<R: AsyncRead + Unpin>(reader: &mut R, length: usize) -> io::Result<Bytes> {
    let mut body = Vec::with_capacity(length.min(FIRST_RESERVATION));
    while body.len() < length {
        let missing = length - body.len();
        if body.len() == body.capacity() {
            body.reserve_exact(missing.min(body.len()));
        }
        if reader.read_buf(&mut (&mut body).limit(missing)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(body.into())
}

pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &StrBytes,
) -> Result<Bytes, EncodeError> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()));
    encode(&header, request, version)
}

pub fn encode_response<R: Encodable + HeaderVersion>(
    response: &R,
    version: i16,
    correlation_id: i32,
) -> Result<Bytes, EncodeError> {
    encode(&ResponseHeader::default().with_correlation_id(correlation_id), response, version)
}

fn encode<M: Encodable + HeaderVersion>(
    header: &impl Encodable,
    message: &M,
    version: i16,
) -> Result<Bytes, EncodeError> {
    let error = |cause: String| EncodeError { what: short_name::<M>(), version, cause };
    let mut frame = BytesMut::with_capacity(128);
    frame.put_i32(0);
    header
        .encode(&mut frame, M::header_version(version))
        .and_then(|()| message.encode(&mut frame, version))
        .map_err(|cause| error(cause.to_string()))?;
    let length = i32::try_from(frame.len() - 4).map_err(|_| error("it is larger than 2 GiB".into()))?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame.freeze())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn frames_are_read_one_at_a_time() {
        let large = vec![7; 3 * FIRST_RESERVATION + 1];
        let stream = [&(large.len() as i32).to_be_bytes()[..], &large, &[0, 0, 0, 1, 9]].concat();
        let mut reader = &stream[..];
        for expected in [&large[..], &[9]] {
            let length = read_length(&mut reader, usize::MAX).await.unwrap().unwrap();
            assert_eq!(read_body(&mut reader, length).await.unwrap(), expected);
        }
        assert!(read_length(&mut reader, 1).await.unwrap().is_none());
    }

    #[tokio::test]
    async fn a_wrong_length_or_a_cut_frame_is_an_error() {
        for prefix in [&b"GET "[..], &[0xff; 4]] {
            assert!(matches!(read_length(&mut &*prefix, 100).await, Err(FrameError::Length { .. })));
        }
        assert!(read_length(&mut &[0u8, 0][..], 100).await.is_err());
        assert!(read_body(&mut &[1u8, 2][..], 3).await.is_err());
    }
}
