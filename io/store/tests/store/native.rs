//! The store on a real file system.

use bytes::Bytes;
use corelog_runtime::{Doorbell, Io, Monoio};
use corelog_store::{Base, Entry, Event, Read, ReadFrom, Store};

use crate::fixture::{A, entry, snapshot, tiny};

/// Runs a host's loop until `done` yields something. It is given each event, and `None` after each flush.
async fn run<T>(
    (io, bell): (&Monoio, &Doorbell),
    store: &mut Store<Monoio>,
    mut done: impl FnMut(&Store<Monoio>, Option<Event>) -> Option<T>,
) -> T {
    loop {
        store.flush(io.now());
        let event = store.poll();
        assert!(!matches!(event, Some(Event::Failed(_))), "{event:?}");
        let quiet = event.is_none();
        match (done(store, event), store.deadline()) {
            (Some(output), _) => return output,
            (None, _) if !quiet => {}
            (None, Some(deadline)) => bell.wait_until(io, deadline).await,
            (None, None) => bell.wait().await,
        }
    }
}

#[test]
fn entries_come_back_from_real_files() {
    let dir = tempfile::tempdir().unwrap();
    let written: Vec<_> = (1..=60)
        .map(|index| Entry { payload: vec![index as u8; 700 * index as usize].into(), ..entry(A, index) })
        .collect();
    let round_trip = async |io: Monoio| {
        let bell = Doorbell::new();
        let (mut store, _) = Store::open(io.clone(), dir.path(), tiny(), bell.clone()).await.unwrap();
        store.set_state(A, Bytes::from_static(b"vote"));
        for entry in &written {
            store.append(A, entry.clone());
            if entry.index == 40 {
                store.set_snapshot(A, snapshot(40), Base::default());
                store.checkpoint();
            }
            let round = store.staged();
            run((&io, &bell), &mut store, |store, _| (store.durable() >= round).then_some(())).await;
        }
        run((&io, &bell), &mut store, |store, _| store.is_idle().then_some(())).await;
        drop(store);

        let (mut store, logs) = Store::open(io.clone(), dir.path(), tiny(), bell.clone()).await.unwrap();
        assert_eq!(
            (&logs[0].state[..], logs[0].last_index, &logs[0].snapshot),
            (&b"vote"[..], 60, &Some(snapshot(40)))
        );
        let mut read = Vec::new();
        while let Read::Pending(_) = store.read(A, ReadFrom::Index(read.len() as u64 + 1), u64::MAX, 1 << 20) {
            let answer = |_: &_, event| if let Some(Event::Read { result, .. }) = event { Some(result) } else { None };
            read.extend(run((&io, &bell), &mut store, answer).await.unwrap());
        }
        read
    };
    assert!(Monoio::run(round_trip).unwrap() == written);
}
