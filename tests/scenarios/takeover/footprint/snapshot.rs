//! A cluster's znodes and files, as keys and values that can be compared.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use bytes::{Buf, BufMut};
use ottla_tests::ZooKeeper;
use serde_json::Value;

/// A key is a znode's path or a file's, and `#` and a field if it has fields.
pub type Snapshot = BTreeMap<String, String>;

/// The client library reads null as empty, so this asks for data by hand.
struct Reader(TcpStream);

impl Reader {
    fn open(address: &str) -> Self {
        let mut reader = Self(TcpStream::connect(address).unwrap());
        let mut connect = vec![0; 12];
        connect.put_i32(60_000);
        connect.put_i64(0);
        connect.put_i32(16);
        connect.put_bytes(0, 16);
        reader.call(&connect);
        reader
    }

    fn call(&mut self, request: &[u8]) -> Vec<u8> {
        self.0.write_all(&[&(request.len() as u32).to_be_bytes(), request].concat()).unwrap();
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut answer).unwrap();
        answer
    }

    fn data(&mut self, path: &str) -> Option<Vec<u8>> {
        const GET_DATA: i32 = 4;
        let mut request = Vec::new();
        [1, GET_DATA, path.len() as i32].into_iter().for_each(|number| request.put_i32(number));
        request.extend(path.bytes().chain([0]));
        let answer = self.call(&request);
        let mut rest = &answer[12..];
        assert_eq!(rest.get_i32(), 0, "{path}");
        usize::try_from(rest.get_i32()).ok().map(|length| rest[..length].to_vec())
    }
}

pub fn of_zookeeper(zookeeper: &ZooKeeper) -> Snapshot {
    let (znodes, mut reader) = (zookeeper.znodes(), Reader::open(&zookeeper.hosts()));
    let tops = znodes.children("/").into_iter().filter(|name| name != "ottla" && name != "zookeeper");
    let (mut snapshot, mut paths) = (Snapshot::new(), Vec::from_iter(tops.map(|name| format!("/{name}"))));
    while let Some(path) = paths.pop() {
        paths.extend(znodes.children(&path).iter().map(|name| format!("{path}/{name}")));
        let value = match reader.data(&path).map(|data| String::from_utf8(data).unwrap()) {
            None => "null".into(),
            Some(text) => match serde_json::from_str(&text) {
                Ok(Value::Object(mut fields)) => {
                    fields.values_mut().for_each(Value::sort_all_objects);
                    snapshot.extend(
                        fields.iter().map(|(name, value)| (format!("{path}#{name}"), value.to_string())),
                    );
                    "fields".into()
                }
                _ => text,
            },
        };
        snapshot.insert(path, value);
    }
    snapshot
}

/// Text files count with their lines, in any order. Kafka's own tool judges the others, in the rolls.
pub fn of_files(top: &Path) -> Snapshot {
    let (mut snapshot, mut folders) = (Snapshot::new(), vec![top.to_path_buf()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let key = path.strip_prefix(top).unwrap().display().to_string();
            if path.is_dir() {
                snapshot.insert(key, "directory".into());
                folders.push(path);
            } else if path.file_name().unwrap().as_encoded_bytes()[0].is_ascii_digit() {
                snapshot.insert(key, "binary".into());
            } else {
                let text = fs::read_to_string(&path).unwrap();
                let mut lines: Vec<&str> = text.lines().filter(|line| !line.starts_with('#')).collect();
                lines.sort_unstable();
                let fields = lines.extract_if(.., |line| line.contains(['=', ':']) && !line.starts_with('{'));
                let fields = fields.map(|line| line.split_once(['=', ':']).unwrap());
                snapshot.extend(fields.map(|(name, value)| (format!("{key}#{name}"), value.trim().into())));
                snapshot.insert(key, lines.join("|"));
            }
        }
    }
    snapshot
}
