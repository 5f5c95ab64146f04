//! The floor: a bare program that checksums frames from a socket into a file, and sends a file to a socket.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Instant;

use futures::future::join_all;
use ottla_tests::{Port, Process, Scratch, until};

use crate::load::{Batch, Link, SAMPLE_TIME, Stream};
use crate::report::{FLOOR, Report};
use crate::side::{CONNECTIONS, READ_SET, cost};

pub const MODE: &str = "floor";
/// Synced once it is full. Eight connections so sync as much of 3,000 MiB as a broker does, and as little of 300.
const SEGMENT: u64 = 256 << 20;
/// What it reads for each request.
const RANGE: usize = 1 << 20;
/// A record of 100 bytes, as it is stored and as a message in format v0.
const STORED: usize = 109;
const MESSAGE: usize = 126;

/// The one byte of a frame that asks for the next range of what was appended.
#[derive(Clone, Copy)]
pub enum Reading {
    AsStored,
    /// Each record is copied and checksummed, though not parsed.
    AsMessages,
}

pub struct Floor {
    pub process: Process,
    pub port: Port,
    _scratch: Scratch,
}

impl Floor {
    pub fn start() -> Self {
        let (port, scratch) = (Port::reserve(), Scratch::new("floor"));
        let mut command = Command::new(std::env::current_exe().expect("this program"));
        command.args([MODE, &port.address()]).arg(scratch.path());
        let process = Process::start(&mut command, &scratch.log_path());
        until("the floor", || TcpStream::connect(port.address()).is_ok());
        Self { process, port, _scratch: scratch }
    }

    pub fn streams(&self, batch: &Batch, connections: usize) -> Vec<Stream> {
        let stream = |_| Stream { error_at: None, ..batch.produce(&self.port.address(), "t", 0, 1) };
        (0..connections).map(stream).collect()
    }

    /// One sample.
    pub fn read(&self, report: &mut Report, name: &str, reading: Reading, counts: bool, batch: &Batch) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().expect("a runtime");
        let frame = batch.produce("", "t", 0, 1).frame;
        let fill = async |_| {
            let mut link = Link::open(&self.port.address()).await;
            for _ in 0..READ_SET / frame.len() {
                link.send(&frame).await;
                link.receive().await;
            }
            link
        };
        let links = runtime.block_on(join_all((0..CONNECTIONS).map(fill)));
        let read = async |mut link: Link| {
            let (start, mut bytes) = (Instant::now(), 0);
            while start.elapsed() < SAMPLE_TIME {
                link.send(&[0, 0, 0, 1, reading as u8]).await;
                assert!(std::hint::black_box(link.receive().await.to_vec()).len() >= RANGE);
                bytes += RANGE;
            }
            bytes / batch.bytes.len() * batch.value_bytes()
        };
        let work = || runtime.block_on(join_all(links.into_iter().map(read))).iter().sum();
        cost(report, name, FLOOR, self.process.id(), counts, work);
    }
}

pub fn serve(address: &str, folder: &str) {
    for (number, stream) in TcpListener::bind(address).expect("the port").incoming().enumerate() {
        let path = format!("{folder}/{number}");
        let file = File::options().read(true).write(true).create_new(true).open(&path).expect("a file");
        std::fs::remove_file(path).expect("a file that goes with its connection");
        std::thread::spawn(move || converse(&stream?, file));
    }
}

/// A frame is appended, and answered with its checksum, unless it is a [`Reading`].
fn converse(mut stream: &TcpStream, mut file: File) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::with_capacity(256 << 10, stream);
    let (mut frame, mut answers, mut written, mut position) = (Vec::new(), Vec::new(), 0, 0);
    let mut buffers = [Vec::new(), Vec::new()];
    loop {
        let mut length = [0; 4];
        reader.read_exact(&mut length)?;
        frame.resize(u32::from_be_bytes(length) as usize, 0);
        reader.read_exact(&mut frame)?;
        if let [reading] = frame[..] {
            position = if position + RANGE as u64 > written { 0 } else { position };
            match reading == Reading::AsStored as u8 {
                true => send_range(stream, &file, position)?,
                false => send_messages(stream, &file, position, &mut buffers)?,
            }
            position += RANGE as u64;
            continue;
        }
        answers.extend([4, crc32c::crc32c(&frame)].map(u32::to_be_bytes).as_flattened());
        file.write_all(&frame)?;
        written += frame.len() as u64;
        if written % SEGMENT < frame.len() as u64 {
            let finished = file.try_clone()?;
            std::thread::spawn(move || finished.sync_all());
        }
        if reader.buffer().is_empty() {
            stream.write_all(&std::mem::take(&mut answers))?;
        }
    }
}

fn send_range(stream: &TcpStream, file: &File, mut position: u64) -> std::io::Result<()> {
    let end = position + RANGE as u64;
    rustix::net::send(stream, &(RANGE as u32).to_be_bytes(), rustix::net::SendFlags::MORE)?;
    while position < end {
        let left = (end - position) as usize;
        rustix::fs::sendfile(stream, file, Some(&mut position), left)?;
    }
    Ok(())
}

fn send_messages(
    mut stream: &TcpStream,
    file: &File,
    position: u64,
    [stored, out]: &mut [Vec<u8>; 2],
) -> std::io::Result<()> {
    const LENGTH: usize = RANGE / STORED * MESSAGE;
    stored.resize(RANGE, 0);
    file.read_exact_at(stored, position)?;
    out.resize(4 + LENGTH, 0);
    out[..4].copy_from_slice(&(LENGTH as u32).to_be_bytes());
    for (record, message) in stored.chunks_exact(STORED).zip(out[4..].chunks_exact_mut(MESSAGE)) {
        message[MESSAGE - 100..].copy_from_slice(&record[STORED - 100..]);
    }
    for message in out[4..].chunks_exact_mut(MESSAGE) {
        let checksum = libdeflater::crc32(&message[16..]);
        message[12..16].copy_from_slice(&checksum.to_be_bytes());
    }
    stream.write_all(out)
}
