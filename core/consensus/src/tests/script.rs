//! Steps that the scripted tests share.

use corelog_protocol::{Index, Term, Timestamp};

use super::world::{Packet, World, member, ms};
use crate::message::Body;
use crate::{Entry, Membership, Message, Position, Replica};

pub fn at(index: u64, term: u32) -> Position {
    Position { index: Index(index), term: Term(term) }
}

pub fn entry(term: u32, text: &'static str) -> Entry {
    Entry { term: Term(term), logged_at: Timestamp(0), kind: Entry::FIRST_HOST_KIND, payload: text.into() }
}

pub fn append(previous: Position, commit: u64, entries: &[Entry]) -> Body {
    Body::Append { previous, commit: Index(commit), entries: entries.to_vec() }
}

pub fn voters(ids: &[usize]) -> Membership {
    Membership { voters: ids.iter().copied().map(member).collect(), learners: Vec::new() }
}

impl Packet {
    pub fn involves(&self, id: usize) -> bool {
        [self.from.replica, self.to.replica].contains(&member(id).replica)
    }

    pub fn is_pre_vote(&self) -> bool {
        matches!(self.message.body, Body::PreVote { .. })
    }
}

impl World {
    /// Founders asleep in term 1. Host 0 leads, and has committed its first entry.
    pub fn asleep(size: usize) -> Self {
        let mut world = Self::unborn(size, Some(0), 7);
        world.revive(0..size);
        world.sent.clear();
        world
    }

    /// Hands a made-up message to a host.
    pub fn tell(&mut self, to: usize, from: usize, term: u32, body: Body) {
        self.call(to, |replica, cx| replica.handle_message(member(from), Message { term: Term(term), body }, cx));
    }

    /// Makes a host campaign, without pre-votes, until it has won a term.
    pub fn elect(&mut self, id: usize) {
        for _ in 0..3 {
            self.call(id, Replica::start_election);
            self.run_for(ms(15));
            if self.replica(id).is_leader() {
                return;
            }
        }
        panic!("host {id} cannot win");
    }

    pub fn lose(&mut self, chosen: impl Fn(&Packet) -> bool + 'static) {
        self.drops = Box::new(chosen);
    }

    pub fn lose_nothing(&mut self) {
        self.lose(|_| false);
    }

    /// Ends all losses, and runs until the group sleeps.
    #[track_caller]
    pub fn heal(&mut self) {
        self.lose_nothing();
        self.settle();
    }

    /// Starts these hosts, and runs until the group sleeps.
    #[track_caller]
    pub fn revive(&mut self, ids: impl IntoIterator<Item = usize>) {
        ids.into_iter().for_each(|id| self.start(id));
        self.settle();
    }

    /// Proposes these entries at host 0, and runs until the group sleeps.
    #[track_caller]
    pub fn write(&mut self, texts: &[&str]) {
        texts.iter().for_each(|text| _ = self.propose(0, text).unwrap());
        self.settle();
    }

    pub fn count_sent(&self, chosen: impl Fn(&Body) -> bool) -> usize {
        self.sent.iter().filter(|packet| chosen(&packet.message.body)).count()
    }

    /// The host's own entries on a disk.
    pub fn stored(&self, id: usize) -> Vec<&str> {
        let entries = self.hosts[id].disk.entries.iter().filter(|entry| entry.kind >= Entry::FIRST_HOST_KIND);
        entries.map(|entry| str::from_utf8(&entry.payload).unwrap()).collect()
    }

    pub fn serving(&self) -> Option<usize> {
        self.leader().filter(|&id| self.replica(id).is_serving())
    }

    pub fn in_sync(&self, leader: usize) -> Vec<u64> {
        self.replica(leader).in_sync().map(|member| member.replica.0).collect()
    }
}
