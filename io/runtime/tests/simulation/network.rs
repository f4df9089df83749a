//! Faults between hosts.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use bytes::BytesMut;
use corelog_runtime::sim::{Host, SimStream, Simulation};
use corelog_runtime::{Io, Listener, Stream};

use crate::{SECOND, two_hosts};

/// One end of a connection, with a task that reads it.
struct End {
    stream: Rc<SimStream>,
    heard: Rc<RefCell<(String, Option<ErrorKind>)>>,
}

impl End {
    fn new(host: &Host, stream: SimStream) -> Self {
        let end = Self { stream: Rc::new(stream), heard: Rc::default() };
        let (stream, heard) = (end.stream.clone(), end.heard.clone());
        host.io().spawn(async move {
            heard.borrow_mut().1 = loop {
                match stream.read(BytesMut::with_capacity(64), 64).await {
                    (Ok(0), _) => break Some(ErrorKind::UnexpectedEof),
                    (Ok(_), bytes) => heard.borrow_mut().0 += str::from_utf8(&bytes).unwrap(),
                    (Err(error), _) => break Some(error.kind()),
                }
            };
        });
        end
    }

    fn send(&self, sim: &Simulation, text: &'static str) {
        sim.block_on(self.stream.write_all(vec![text.into()])).0.unwrap();
    }

    #[track_caller]
    fn expect(&self, sim: &Simulation, text: &str, ending: Option<ErrorKind>) {
        sim.run_for(SECOND);
        assert_eq!(*self.heard.borrow(), (text.to_owned(), ending));
    }
}

fn dial(sim: &Simulation, from: &Host, to: &Host) -> io::Result<SimStream> {
    sim.block_on(from.io().connect(&format!("{}:7000", to.ip()), SECOND))
}

fn link(sim: &Simulation, a: &Host, b: &Host) -> (End, End) {
    let listener = b.io().listen((b.ip(), 7000).into()).unwrap();
    (End::new(a, dial(sim, a, b).unwrap()), End::new(b, sim.block_on(listener.accept()).unwrap()))
}

#[test]
fn a_block_holds_one_direction_and_loses_nothing() {
    let (sim, a, b) = two_hosts(1);
    let (at_a, at_b) = link(&sim, &a, &b);
    at_a.send(&sim, "on its way, ");
    sim.block(&a, &b);
    at_a.send(&sim, "held");
    at_b.send(&sim, "free");
    at_a.expect(&sim, "free", None);
    at_b.expect(&sim, "", None);
    assert_eq!(dial(&sim, &a, &b).err().unwrap().kind(), ErrorKind::TimedOut);
    assert_eq!(dial(&sim, &b, &a).err().unwrap().kind(), ErrorKind::TimedOut);
    sim.unblock(&a, &b);
    at_b.expect(&sim, "on its way, held", None);
}

#[test]
fn later_bytes_do_not_overtake_delayed_ones() {
    let (sim, a, b) = two_hosts(1);
    let (at_a, at_b) = link(&sim, &a, &b);
    sim.set_link_delay(&a, &b, SECOND * 3 / 2);
    at_a.send(&sim, "slow, ");
    sim.heal();
    at_a.send(&sim, "fast");
    at_b.expect(&sim, "", None);
    at_b.expect(&sim, "slow, fast", None);
}

#[test]
fn a_kill_resets_connections_and_refuses_new_ones() {
    let (sim, a, b) = two_hosts(1);
    let (at_a, at_b) = link(&sim, &a, &b);
    let _listener = b.io().listen((b.ip(), 7000).into()).unwrap();
    at_b.send(&sim, "last words");
    b.kill();
    at_a.expect(&sim, "last words", Some(ErrorKind::ConnectionReset));
    assert_eq!(dial(&sim, &a, &b).err().unwrap().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn a_power_cut_is_silent_until_the_host_is_back() {
    let (sim, a, b) = two_hosts(1);
    let (at_a, at_b) = link(&sim, &a, &b);
    at_b.send(&sim, "never sent");
    b.cut_power();
    at_a.send(&sim, "hello?");
    at_a.expect(&sim, "", None);
    assert_eq!(dial(&sim, &a, &b).err().unwrap().kind(), ErrorKind::TimedOut);
    b.io();
    at_a.expect(&sim, "", Some(ErrorKind::ConnectionReset));
}

#[test]
fn a_reset_reaches_both_ends_and_loses_what_was_on_its_way() {
    let (sim, a, b) = two_hosts(1);
    let (at_a, at_b) = link(&sim, &a, &b);
    at_a.send(&sim, "lost");
    sim.reset_connections(&b, &a);
    at_a.expect(&sim, "", Some(ErrorKind::ConnectionReset));
    at_b.expect(&sim, "", Some(ErrorKind::ConnectionReset));
    assert_eq!(sim.stats().connections_reset, 1);
}

#[test]
fn a_paused_process_reads_when_it_resumes() {
    let (sim, a, b) = two_hosts(1);
    let (at_a, at_b) = link(&sim, &a, &b);
    b.pause();
    at_a.send(&sim, "waiting");
    at_b.expect(&sim, "", None);
    b.resume();
    at_b.expect(&sim, "waiting", None);
}

#[test]
fn a_loopback_listener_is_out_of_reach_of_other_hosts() {
    let (sim, a, b) = two_hosts(1);
    let _listener = b.io().listen(([127, 0, 0, 1], 7000).into()).unwrap();
    assert_eq!(dial(&sim, &a, &b).err().unwrap().kind(), ErrorKind::ConnectionRefused);
    assert_eq!(b.io().listen((a.ip(), 7001).into()).err().unwrap().kind(), ErrorKind::AddrNotAvailable);
}

#[test]
fn two_minutes_of_silence_end_a_connection_and_a_write_that_waits() {
    let (sim, a, b) = two_hosts(1);
    let (at_a, at_b) = link(&sim, &a, &b);
    for _ in 0..2 {
        sim.block(&a, &b);
        sim.run_for(100 * SECOND);
        sim.heal();
    }
    at_a.expect(&sim, "", None);

    sim.block(&a, &b);
    assert!(sim.block_on(at_a.stream.write_all(vec![vec![0; 1 << 20].into()])).0.is_err());
    at_b.expect(&sim, "", Some(ErrorKind::ConnectionReset));
}
