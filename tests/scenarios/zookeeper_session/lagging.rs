//! A session whose server is behind the one that holds its surplus watches.

use std::time::Duration;

use ottla_tests::{Port, ZooKeeper, ZooKeeperRelease};
use ottla_zk_schema::session::{Chroot, Mode, Settings, Zookeeper};
use tokio::net::{TcpListener, TcpStream};

use super::path;
use crate::faults::network::{Network, Node};

/// The first caller reaches `first`, and all others `others`.
async fn relay(listener: TcpListener, first: String, others: String) {
    for target in [first].into_iter().chain(std::iter::repeat(others)) {
        let (mut near, _) = listener.accept().await.unwrap();
        let mut far = TcpStream::connect(target).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_is_never_older_than_the_watch_before_it() {
    let (mut network, port) = (Network::default(), Port::reserve());
    let route = |from, to, ports| network.route(from, to, ports);
    let servers = ZooKeeper::routed_ensemble(ZooKeeperRelease::V3_8, 3, "syncLimit=100", route);
    let leader = (0..3).find(|index| servers.mode(*index).as_deref() == Some("leader")).unwrap();
    let (follower, hosts) = ((leader + 1) % 3, Vec::from_iter(servers.hosts().split(',').map(String::from)));
    let listener = TcpListener::bind(port.address()).await.unwrap();
    tokio::spawn(relay(listener, hosts[follower].clone(), hosts[leader].clone()));
    let connect =
        async |host: &str| Zookeeper::connect(Settings::new(host, Chroot::MustExist)).await.unwrap();
    let (reader, writer) = (connect(&port.address()).await, connect(&hosts[leader]).await);
    let (reader, writer) = (reader.session().await, writer.session().await);
    let many: Vec<_> = (0..400).map(|number| path(&format!("/{number:0>200}"))).collect();
    let _held = reader.watch_all(&many).await.unwrap();
    network.delay(Node::Server(leader), Node::Server(follower), Duration::from_millis(300));

    for call in ["watch_stat", "watch_children", "watch_all"] {
        // As long as the others, so that the main session has no room for it.
        let znode = path(&format!("/{call:_>200}"));
        writer.create(&znode, b"", Mode::Persistent).await.unwrap();
        match call {
            "watch_stat" => drop(reader.watch_stat(&znode).await.unwrap()),
            "watch_children" => drop(reader.watch_children(&znode).await.unwrap()),
            _ => drop(reader.watch_all([&znode]).await.unwrap()),
        }
        assert!(reader.stat(&znode).await.unwrap().is_some(), "after {call}");
    }
}
