//! The floor: a bare program that checksums frames from a socket into a file, and sends a file to a socket.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use ottla_tests::{Port, Process, Scratch, until};

use crate::load::{Batch, Stream};

pub const MODE: &str = "floor";
/// What it sends for an empty frame.
pub const RANGE: usize = 1 << 20;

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
}

pub fn serve(address: &str, folder: &str) {
    for (number, stream) in TcpListener::bind(address).expect("the port").incoming().enumerate() {
        let path = format!("{folder}/{number}");
        let file = File::options().read(true).write(true).create_new(true).open(path).expect("a file");
        std::thread::spawn(move || converse(&stream?, file));
    }
}

/// A frame is appended, and answered with its checksum. An empty one asks for the next range of what was appended.
fn converse(mut stream: &TcpStream, mut file: File) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::with_capacity(256 << 10, stream);
    let (mut frame, mut answers, mut written, mut position) = (Vec::new(), Vec::new(), 0, 0);
    loop {
        let mut length = [0; 4];
        reader.read_exact(&mut length)?;
        frame.resize(u32::from_be_bytes(length) as usize, 0);
        if frame.is_empty() {
            position = if position + RANGE as u64 > written { 0 } else { position };
            let end = position + RANGE as u64;
            rustix::net::send(stream, &(RANGE as u32).to_be_bytes(), rustix::net::SendFlags::MORE)?;
            while position < end {
                let left = (end - position) as usize;
                rustix::fs::sendfile(stream, &file, Some(&mut position), left)?;
            }
            continue;
        }
        reader.read_exact(&mut frame)?;
        answers.extend([4, crc32c::crc32c(&frame)].map(u32::to_be_bytes).as_flattened());
        file.write_all(&frame)?;
        written += frame.len() as u64;
        if reader.buffer().is_empty() {
            stream.write_all(&std::mem::take(&mut answers))?;
        }
    }
}
