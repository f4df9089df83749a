//! The bound on plain passwords that wait for their slow hash, and a cache of those that were right.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use corelog_protocol::credentials::random_bytes;
use corelog_protocol::{Principal, Secret, UserId};
use ring::hmac;

use super::throttle::Source;

const JOBS: usize = 16;
const JOBS_PER_SOURCE: usize = 2;
const REMEMBERED: usize = 4_096;

pub(super) struct Hashing {
    jobs: Vec<(Source, Weak<()>)>,
    /// It never leaves the process, so the fast hashes below are of no use outside.
    key: hmac::Key,
    /// A Kafka client logs in on each of its connections. This spares all but the first the slow hash.
    right: BTreeMap<UserId, (Principal, hmac::Tag)>,
}

/// A slot in the queue. The job holds it, since a job runs even if its client has gone.
pub(super) struct Ticket {
    _alive: Arc<()>,
}

impl Default for Hashing {
    fn default() -> Self {
        Self { jobs: Vec::new(), key: hmac::Key::new(hmac::HMAC_SHA256, &random_bytes::<32>()), right: BTreeMap::new() }
    }
}

impl Hashing {
    pub fn ticket(&mut self, source: Source) -> Option<Ticket> {
        self.jobs.retain(|(_, ticket)| ticket.strong_count() > 0);
        if self.jobs.len() >= JOBS || self.jobs.iter().filter(|(it, _)| *it == source).count() >= JOBS_PER_SOURCE {
            return None;
        }
        let ticket = Arc::new(());
        self.jobs.push((source, Arc::downgrade(&ticket)));
        Some(Ticket { _alive: ticket })
    }

    /// Whether this password was right before. A principal names one setting of a password, so none outlives a change.
    pub fn knows(&self, principal: Principal, password: &Secret) -> bool {
        self.right.get(&principal.user).is_some_and(|(known, tag)| {
            *known == principal && hmac::verify(&self.key, password.expose().as_bytes(), tag.as_ref()).is_ok()
        })
    }

    pub fn remember(&mut self, principal: Principal, password: &Secret) {
        if self.right.len() >= REMEMBERED {
            self.right.pop_first();
        }
        self.right.insert(principal.user, (principal, hmac::sign(&self.key, password.expose().as_bytes())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_is_bounded_and_no_source_fills_it() {
        let (mut hashing, source) = (Hashing::default(), |host| Source::of(Some([10, 0, 0, host].into())));
        let greedy: Vec<_> = (0..100).filter_map(|_| hashing.ticket(source(0))).collect();
        let others: Vec<_> = (1..100).filter_map(|host| hashing.ticket(source(host))).collect();
        assert_eq!((greedy.len(), others.len()), (JOBS_PER_SOURCE, JOBS - JOBS_PER_SOURCE));

        drop(greedy);
        assert!(hashing.ticket(source(0)).is_some());
    }
}
