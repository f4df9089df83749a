//! Listening, connecting and moving bytes.

use std::cell::Cell;
use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use corelog_runtime::{Io, Listener, Stream};

use crate::{pause, start};

on_every_back_end! {
    a_read_appends_and_keeps_to_its_limit,
    more_chunks_than_one_system_call_takes_arrive_in_order,
    a_peer_that_does_not_read_holds_up_the_writer_and_loses_nothing,
    shutdown_ends_a_read_and_a_write_in_flight,
    bytes_written_before_a_shutdown_arrive,
    writing_to_a_peer_that_left_is_an_error,
    a_loop_that_only_yields_does_not_starve_sockets,
    a_port_is_not_shared,
    both_ends_know_the_address_of_the_other,
    a_port_can_be_taken_again_while_old_connections_linger,
    a_port_that_nobody_listens_on_refuses,
    a_burst_of_connections_waits_to_be_accepted,
    localhost_resolves_and_an_address_without_a_port_does_not,
    a_detached_connection_keeps_its_unread_bytes,
    dropping_a_detached_connection_closes_it,
}

const PATIENCE: Duration = Duration::from_secs(30);

/// More than the buffers of a connection hold.
const FLOOD: usize = 48 << 20;

fn listen<I: Io>(io: &I) -> (I::Listener, String) {
    let listener = io.listen(([127, 0, 0, 1], 0).into()).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn pair<I: Io>(io: &I) -> (I::Stream, I::Stream) {
    let (listener, address) = listen(io);
    (io.connect(&address, PATIENCE).await.unwrap(), listener.accept().await.unwrap())
}

async fn both_ends_know_the_address_of_the_other(io: impl Io, _: &Path) {
    let (near, far) = pair(&io).await;
    assert!(near.peer_ip().is_some_and(|address| address.is_ipv4() && !address.is_unspecified()));
    assert_eq!(near.peer_ip(), far.peer_ip());
}

async fn send(stream: &impl Stream, text: &'static str) {
    stream.write_all(vec![text.into()]).await.0.unwrap();
}

async fn read_to_end(stream: &impl Stream) -> BytesMut {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(1 << 16);
        let read;
        (read, buffer) = stream.read(buffer, usize::MAX).await;
        if read.unwrap() == 0 {
            return buffer;
        }
    }
}

async fn a_read_appends_and_keeps_to_its_limit(io: impl Io, _: &Path) {
    let (client, server) = pair(&io).await;
    send(&client, "0123456789").await;
    let mut buffer = BytesMut::with_capacity(8);
    buffer.extend_from_slice(b"> ");
    while buffer.len() < 8 {
        let read;
        (read, buffer) = server.read(buffer, 4).await;
        assert!((1..=4).contains(&read.unwrap()));
    }
    assert_eq!(buffer, "> 012345");
}

async fn more_chunks_than_one_system_call_takes_arrive_in_order(io: impl Io, _: &Path) {
    let (client, server) = pair(&io).await;
    let chunks: Vec<Bytes> = (0..5000).map(|n| vec![n as u8; n % 7].into()).collect();
    let expected = chunks.concat();
    let received = start(&io, async move { read_to_end(&server).await });
    let (result, emptied) = client.write_all(chunks).await;
    result.unwrap();
    assert!(emptied.is_empty() && emptied.capacity() >= 5000);
    client.write_all(vec![Bytes::new()]).await.0.unwrap();
    drop(client);
    assert_eq!(received.await, expected);
}

async fn a_peer_that_does_not_read_holds_up_the_writer_and_loses_nothing(io: impl Io, _: &Path) {
    let (client, server) = pair(&io).await;
    let chunk: Bytes = (0..1_000_003).map(|n| (n % 251) as u8).collect();
    let chunks = vec![chunk; FLOOD >> 20];
    let (expected, sent) = (chunks.concat(), Rc::new(Cell::new(false)));
    let done = sent.clone();
    io.spawn(async move { done.set(client.write_all(chunks).await.0.is_ok()) });
    pause(&io).await;
    assert!(!sent.get());
    assert!(read_to_end(&server).await == expected);
    assert!(sent.get());
}

async fn shutdown_ends_a_read_and_a_write_in_flight(io: impl Io, _: &Path) {
    let (client, _server) = pair(&io).await;
    let client = Rc::new(client);
    let (reader, writer) = (client.clone(), client.clone());
    let read = start(&io, async move { read_to_end(&*reader).await });
    let written = start(&io, async move { writer.write_all(vec![vec![0; FLOOD].into()]).await });
    pause(&io).await;
    client.shutdown();
    assert!(read.await.is_empty());
    let (result, chunks) = written.await;
    assert!(result.is_err() && chunks.is_empty());
}

async fn bytes_written_before_a_shutdown_arrive(io: impl Io, _: &Path) {
    let (client, server) = pair(&io).await;
    send(&client, "farewell").await;
    client.shutdown();
    assert_eq!(read_to_end(&server).await, "farewell");
}

async fn writing_to_a_peer_that_left_is_an_error(io: impl Io, _: &Path) {
    let (client, server) = pair(&io).await;
    drop(server);
    let error = loop {
        match client.write_all(vec!["anyone?".into()]).await.0 {
            Ok(()) => pause(&io).await,
            Err(error) => break error,
        }
    };
    assert!(matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset));
}

async fn a_loop_that_only_yields_does_not_starve_sockets(io: impl Io, _: &Path) {
    let (network, received) = (io.clone(), Rc::new(Cell::new(None)));
    let place = received.clone();
    io.spawn(async move {
        let (client, server) = pair(&network).await;
        send(&client, "through").await;
        drop(client);
        place.set(Some(read_to_end(&server).await));
    });
    loop {
        match received.take() {
            Some(text) => return assert_eq!(text, "through"),
            None => io.yield_now().await,
        }
    }
}

async fn a_port_is_not_shared(io: impl Io, _: &Path) {
    let (_listener, address) = listen(&io);
    assert_eq!(io.listen(address.parse().unwrap()).err().unwrap().kind(), ErrorKind::AddrInUse);
}

async fn a_port_can_be_taken_again_while_old_connections_linger(io: impl Io, _: &Path) {
    let (listener, address) = listen(&io);
    let client = io.connect(&address, PATIENCE).await.unwrap();
    drop(listener.accept().await.unwrap());
    assert!(read_to_end(&client).await.is_empty());
    drop((client, listener));
    io.listen(address.parse().unwrap()).unwrap();
}

async fn a_port_that_nobody_listens_on_refuses(io: impl Io, _: &Path) {
    let (listener, address) = listen(&io);
    // An open connection keeps the port from being given to anyone else.
    let _connection = (io.connect(&address, PATIENCE).await.unwrap(), listener.accept().await.unwrap());
    drop(listener);
    assert_eq!(io.connect(&address, PATIENCE).await.err().unwrap().kind(), ErrorKind::ConnectionRefused);
}

async fn a_burst_of_connections_waits_to_be_accepted(io: impl Io, _: &Path) {
    let (listener, address) = listen(&io);
    for _ in 0..200 {
        send(&io.connect(&address, PATIENCE).await.unwrap(), "hello").await;
    }
    for _ in 0..200 {
        assert_eq!(read_to_end(&listener.accept().await.unwrap()).await, "hello");
    }
}

async fn localhost_resolves_and_an_address_without_a_port_does_not(io: impl Io, _: &Path) {
    let (_listener, address) = listen(&io);
    io.connect(&address.replace("127.0.0.1", "localhost"), PATIENCE).await.unwrap();
    assert_eq!(io.connect("localhost", PATIENCE).await.err().unwrap().kind(), ErrorKind::InvalidInput);
}

async fn a_detached_connection_keeps_its_unread_bytes(io: impl Io, _: &Path) {
    let (client, server) = pair(&io).await;
    send(&client, "before, ").await;
    let detached = io.detach(server).unwrap();
    pause(&io).await;
    let server = io.attach(detached).unwrap();
    send(&server, "!").await;
    assert_eq!(client.read(BytesMut::with_capacity(1), 1).await.1, "!");
    send(&client, "after").await;
    drop(client);
    assert_eq!(read_to_end(&server).await, "before, after");
}

async fn dropping_a_detached_connection_closes_it(io: impl Io, _: &Path) {
    let (client, server) = pair(&io).await;
    drop(io.detach(server).unwrap());
    assert!(read_to_end(&client).await.is_empty());
}
