//! A blocking connection, for tests that send requests by hand.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{HeaderVersion, Request, StrBytes};
use ottla_wire::{frame, guard};

use crate::patience;

/// Any of the protocol's string types.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}

#[derive(Debug)]
pub struct Wire {
    stream: TcpStream,
}

impl Wire {
    pub fn open(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Self { stream }.with_timeout(patience())
    }

    pub fn with_timeout(self, timeout: Duration) -> io::Result<Self> {
        self.stream.set_read_timeout(Some(timeout)).map(|()| self)
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.try_call(request, version).expect("an answer from the broker")
    }

    pub fn try_call<R: Request>(&mut self, request: &R, version: i16) -> io::Result<R::Response> {
        self.send(request, version)?;
        self.receive::<R>(version)
    }

    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> io::Result<()> {
        self.send_bytes(&frame::encode_request(request, version, 0, &text("test")).expect("a valid request"))
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)
    }

    /// Reads the answer to an `R`. The guard limits a Fetch answer to 1 MiB for each partition.
    pub fn receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let mut body = self.receive_frame()?;
        guard::decode::<ResponseHeader>(&mut body, R::Response::header_version(version))
            .map_err(io::Error::other)?;
        let response = guard::decode(&mut body, version).map_err(io::Error::other)?;
        assert!(body.is_empty(), "{} bytes follow the answer to request {} v{version}", body.len(), R::KEY);
        Ok(response)
    }

    /// Reads one frame, without its length.
    pub fn receive_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut body)?;
        Ok(body.into())
    }
}
