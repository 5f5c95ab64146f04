//! The session layer's work-arounds, on the oldest ZooKeeper and a current one.

mod lagging;

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use ottla_tests::{ZooKeeper, ZooKeeperRelease, patience};
use ottla_wire::ids::ZnodeVersion;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::{
    Chroot, ConnectError, Error, Fence, Mode, Session, Settings, Write, Written, Zookeeper,
};

fn path(text: &str) -> ZnodePath {
    ZnodePath::parse(text).unwrap()
}

async fn connect(server: &ZooKeeper, timeout_s: u64) -> (Zookeeper, Session) {
    let mut settings = Settings::new(&format!("{}/deep/chroot", server.hosts()), Chroot::Create);
    settings.session_timeout = Duration::from_secs(timeout_s);
    let zookeeper = Zookeeper::connect(settings).await.unwrap();
    let session = zookeeper.session().await;
    (zookeeper, session)
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(patience(), future).await.expect("it to happen")
}

async fn every_work_around(release: ZooKeeperRelease) {
    let mut server = ZooKeeper::start(release);
    let missing =
        Zookeeper::connect(Settings::new(&format!("{}/deep/chroot", server.hosts()), Chroot::MustExist))
            .await;
    assert!(matches!(missing, Err(ConnectError::NoChroot { .. })), "{missing:?}");
    let (_zookeeper, session) = connect(&server, 30).await;
    writes_say_what_became_of_each(&session).await;
    assert!(server.znodes().get("/deep/chroot/w/a").is_some());
    a_transaction_sets_all_or_none(&session).await;
    a_fence_is_told_from_a_bad_version(&session).await;
    a_dropped_watch_costs_no_connection(&session).await;
    a_session_with_many_watches_survives_a_reconnect(&mut server, &session).await;
    an_ephemeral_is_claimed_only_from_the_dead(&server).await;
    a_lost_reply_is_no_failure_and_an_ended_session_is_replaced(&mut server).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_work_around_holds_on_zookeeper_3_4() {
    every_work_around(ZooKeeperRelease::V3_4).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_work_around_holds_on_zookeeper_3_8() {
    every_work_around(ZooKeeperRelease::V3_8).await;
}

/// When this fails, the library has been mended and a work-around can go.
#[tokio::test(flavor = "multi_thread")]
async fn the_bare_library_loses_its_connection_to_zookeeper_3_4() {
    let server = ZooKeeper::start(ZooKeeperRelease::V3_4);
    let open = || zookeeper_client::Client::connector().with_session_timeout(Duration::from_secs(30));
    let options = zookeeper_client::CreateMode::Persistent.with_acls(zookeeper_client::Acls::anyone_all());
    let client = open().connect(&server.hosts()).await.unwrap();
    assert!(client.create("/a", b"", &options).await.is_err());

    let client = open().with_server_version(3, 4, 0).connect(&server.hosts()).await.unwrap();
    let mut state = client.state_watcher();
    drop(client.check_and_watch_stat("/a").await.unwrap());
    soon(state.changed()).await;
}

async fn writes_say_what_became_of_each(session: &Session) {
    let (a, b) = (path("/w/a"), path("/w/b"));
    assert_eq!(session.create(&a, b"", Mode::Persistent).await, Err(Error::NoNode(a.clone())));
    session.create_with_parents(&a, b"1", Mode::Persistent).await.unwrap();
    assert_eq!(session.create(&path("/w/n_"), b"", Mode::Sequential).await, Ok(path("/w/n_0000000001")));
    let writes = [
        Write::create(a.clone(), Vec::new()),
        Write::Set { path: a.clone(), data: vec![0; 1 << 20], version: None },
        Write::Set { path: a.clone(), data: b"2".into(), version: Some(ZnodeVersion(7)) },
        Write::Delete { path: path("/w"), version: None },
        Write::create(b.clone(), b"3".into()),
    ];
    let results = session.write_all(&writes, None).await;
    assert!(matches!(
        results[..],
        [
            Err(Error::Exists(_)),
            Err(Error::TooLarge { .. }),
            Err(Error::BadVersion(_)),
            Err(Error::NotEmpty(_)),
            Ok(_)
        ]
    ));
    // Enough of them for multi-read, where the server has it.
    let paths: Vec<_> = [a, b, path("/w/none")].into_iter().cycle().take(300).collect();
    let read = session.get_all(&paths).await.into_iter().map(|znode| znode.unwrap().map(|znode| znode.data));
    assert!(read.eq([Some(b"1".to_vec()), Some(b"3".to_vec()), None].into_iter().cycle().take(300)));
}

async fn a_transaction_sets_all_or_none(session: &Session) {
    let (a, b, none) = (path("/w/a"), path("/w/b"), path("/w/none"));
    assert_eq!(session.set_together(&[(&a, b"4"), (&b, b"5"), (&a, b"6")]).await, Ok(()));
    let failed = session.set_together(&[(&a, b"7"), (&none, b"8"), (&b, b"9")]).await;
    assert_eq!(failed, Err(Error::NoNode(none)));
    let too_many = session.set_together(&vec![(&a, &b"10"[..]); 50_000]).await;
    assert!(matches!(too_many, Err(Error::TooLarge { .. })), "{too_many:?}");
    let read = session.get_all(&[a, b]).await.into_iter().map(|znode| znode.unwrap().unwrap().data);
    assert!(read.eq([b"6", b"5"]));
}

async fn a_fence_is_told_from_a_bad_version(session: &Session) {
    let (epoch, state) = (path("/epoch"), path("/f/state"));
    session.ensure(&epoch).await.unwrap();
    let fence = Fence { path: epoch.clone(), version: ZnodeVersion(0) };
    let set =
        |version| Write::Set { path: state.clone(), data: b"x".into(), version: Some(ZnodeVersion(version)) };
    let writes =
        [Write::create(path("/f"), Vec::new()), Write::create(state.clone(), Vec::new()), set(0), set(0)];
    let results = session.write_all(&writes, Some(&fence)).await;
    assert_eq!(
        (&results[1], &results[3]),
        (&Ok(Written::Created(state.clone())), &Err(Error::BadVersion(state.clone())))
    );

    session.set(&epoch, b"2", None).await.unwrap();
    for write in [
        set(1),
        Write::create(path("/f/new"), Vec::new()),
        Write::Delete { path: state.clone(), version: None },
    ] {
        assert_eq!(session.write(&write, Some(&fence)).await, Err(Error::Fenced(epoch.clone())));
    }
    assert_eq!(session.delete_tree(&path("/f"), Some(&fence)).await, Err(Error::Fenced(epoch)));
    assert_eq!(session.tree(&path("/f")).await.unwrap(), [path("/f"), state]);
    session.delete_tree(&path("/f"), None).await.unwrap();
    assert_eq!(session.stat(&path("/f")).await, Ok(None));
}

/// A write that followed the drop would lose its reply.
async fn a_dropped_watch_costs_no_connection(session: &Session) {
    for round in 0..20 {
        let target = path(&format!("/dropped-{round}"));
        drop(session.watch_data(&target).await.unwrap());
        let (none, created) = session.watch_children(&target).await.unwrap();
        drop(session.watch_children(&path("/w")).await.unwrap());
        session.create(&target, b"", Mode::Persistent).await.unwrap();
        assert_eq!((none, soon(created).await), (None, ()));
    }
}

/// They come to over 128 KiB of paths.
async fn a_session_with_many_watches_survives_a_reconnect(server: &mut ZooKeeper, session: &Session) {
    let held = path("/held");
    session.claim(&held, b"").await.unwrap();
    let paths: Vec<_> = (0..1000).map(|number| path(&format!("/many/{number:0>200}"))).collect();
    session.ensure_all(&paths).await.unwrap();
    for restart in [true, false] {
        let watched = try_join_all(paths.iter().map(|path| session.watch_data(path))).await.unwrap();
        if restart {
            tokio::task::block_in_place(|| server.restart(0));
            session.sync().await.unwrap();
        }
        let sets: Vec<_> = paths
            .iter()
            .map(|path| Write::Set { path: path.clone(), data: b"1".into(), version: None })
            .collect();
        assert!(session.write_all(&sets, None).await.iter().all(Result::is_ok));
        soon(join_all(watched.into_iter().map(|(_, watch)| watch))).await;
    }
    assert_eq!(session.stat(&held).await.unwrap().unwrap().owner, Some(session.id()));
}

async fn an_ephemeral_is_claimed_only_from_the_dead(server: &ZooKeeper) {
    let ((first, holder), (_second, rival), id) =
        (connect(server, 30).await, connect(server, 3).await, path("/ids/1"));
    let stat = holder.claim(&id, b"").await.unwrap();
    assert_eq!(holder.claim(&id, b"").await, Ok(stat));
    assert_eq!(rival.claim(&id, b"").await, Err(Error::Taken { path: id.clone(), owner: Some(holder.id()) }));
    let (claimed, ()) = tokio::join!(rival.claim(&id, b""), first.close());
    assert_eq!((claimed.unwrap().owner, holder.get(&id).await), (Some(rival.id()), Err(Error::SessionEnded)));
}

async fn a_lost_reply_is_no_failure_and_an_ended_session_is_replaced(server: &mut ZooKeeper) {
    let ((zookeeper, session), counter) = (connect(server, 3).await, path("/counter"));
    session.ensure(&counter).await.unwrap();
    let (_, watch) = session.watch_data(&path("/never")).await.unwrap();
    server.process(0).pause();
    // The signal takes a moment to stop every thread.
    let mut answered = 0;
    let error = loop {
        match session.set(&counter, b"", None).await {
            Ok(_) => answered += 1,
            Err(error) => break error,
        }
    };
    assert_eq!(error, Error::OutcomeUnknown(counter.clone()));
    soon(watch).await;
    soon(session.ended()).await;
    assert!(zookeeper.try_session().is_none());
    server.process(0).resume();
    let next = soon(zookeeper.session()).await;
    assert_ne!(next.id(), session.id());
    assert!(
        next.stat(&counter).await.unwrap().unwrap().version <= ZnodeVersion(answered + 1),
        "the write was sent again"
    );
}
