//! A member's claims and commits, which go to the partitions' leaders.

use std::task::Context;
use std::time::Duration;

use corelog_protocol::messages::{Claim, Commit, CommitAt, Joined, OffsetSpec, Progress, StoreAt, StoreOffsets};
use corelog_protocol::{ConsensusGroupId, Offset};

use super::fetcher::give_up_or_rest;
use super::inbox::Inbox;
use super::partition_state::{FencingToken, PartitionState, PendingCommit, Phase};
use crate::calls::Scatter;
use crate::position::to_timestamp;
use crate::{Client, Error, ErrorKind, Position, Result};

pub(super) struct Offsets {
    start: Position,
    /// The last partition that `start` applies to. Ids rise, so those after it were added since the member joined.
    newest: Option<ConsensusGroupId>,
    timeout: Duration,
    claims: Scatter<Claim, FencingToken>,
    commits: Scatter<Commit, (FencingToken, PendingCommit)>,
    /// The commits with metadata. The others also work before a cluster has finished its upgrade.
    stores: Scatter<StoreOffsets, (FencingToken, PendingCommit)>,
    /// The first commit that has failed since this was cleared, unless by the loss of its partition.
    pub failure: Option<Error>,
}

impl Offsets {
    pub fn new(client: &Client, joined: Joined, start: Position, newest: Option<ConsensusGroupId>) -> Self {
        let Joined { group, member } = joined;
        Self {
            start,
            newest,
            timeout: client.engine.timeout,
            claims: Scatter::new(client, Claim { consumer_group: group, member: Some(member), partitions: Vec::new() }),
            commits: Scatter::new(client, Commit { consumer_group: group, partitions: Vec::new() }),
            stores: Scatter::new(client, StoreOffsets { consumer_group: group, partitions: Vec::new() }),
            failure: None,
        }
    }

    pub fn claim(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>, now: Duration) {
        for state in inbox.live().filter(|state| state.phase == Phase::Unclaimed && state.retry_at <= now) {
            state.phase = Phase::Claiming;
            self.claims.push(state.token(), state.placement.clone(), state.epoch, now + self.timeout);
        }
        for (token, claimed) in self.claims.poll(cx) {
            let Some(state) = inbox.granted(token) else { continue };
            match claimed {
                Ok(progress) => self.begin(state, &progress),
                Err(error) => {
                    state.phase = Phase::Unclaimed;
                    state.commits.wish.take().into_iter().for_each(|wish| wish.answer(&Err(error.clone())));
                    give_up_or_rest(inbox, token, error, now);
                }
            }
            inbox.application.wake();
        }
    }

    fn begin(&self, state: &mut PartitionState, Progress { committed, start, end }: &Progress) {
        let committed = committed.map(|offset| offset.0);
        state.phase = Phase::Reading;
        (state.commits.requested, state.commits.confirmed) = (committed, committed);
        let inside = |offset: u64| offset.min(end.0).max(start.0);
        match (committed, self.start) {
            // The application has sought while the claim was under way.
            _ if state.placed => {}
            (Some(committed), _) => state.place(committed),
            (None, Position::Earliest) => state.start_at(start.0, false),
            (None, _) if Some(state.placement.group) > self.newest => state.start_at(start.0, true),
            (None, Position::Latest) => state.start_at(end.0, true),
            (None, Position::Offset(offset)) => state.start_at(inside(offset), true),
            (None, Position::Last(count)) => state.start_at(inside(end.0.saturating_sub(count)), true),
            (None, Position::Time(time)) => state.phase = Phase::Unlocated(OffsetSpec::Time(to_timestamp(time))),
            (None, Position::MaxTimestamp) => state.phase = Phase::Unlocated(OffsetSpec::MaxTime),
        }
    }

    pub fn commit(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>, now: Duration) {
        loop {
            for state in inbox.live().filter(|state| state.is_claimed() && !state.commits.in_flight) {
                let Some(mut wish) = state.commits.wish.take() else { continue };
                state.commits.in_flight = true;
                state.commits.last_number += 1;
                let at =
                    CommitAt { epoch: state.epoch, number: state.commits.last_number, offset: Offset(wish.offset) };
                let (placement, deadline) = (state.placement.clone(), now + self.timeout);
                if wish.metadata.is_empty() {
                    self.commits.push((state.token(), wish), placement, at, deadline);
                } else {
                    let mut at = StoreAt::from(at);
                    at.committed.iter_mut().for_each(|it| it.metadata = std::mem::take(&mut wish.metadata));
                    self.stores.push((state.token(), wish), placement, at, deadline);
                }
            }
            let mut ended = self.commits.poll(cx);
            ended.extend(self.stores.poll(cx));
            if ended.is_empty() {
                return;
            }
            for ((token, wish), result) in ended {
                if result.is_err() {
                    // A handoff that waits for this commit has to ask for it again.
                    cx.waker().wake_by_ref();
                }
                self.handle_commit(inbox, token, wish, result.map(drop));
            }
        }
    }

    fn handle_commit(&mut self, inbox: &mut Inbox, token: FencingToken, wish: PendingCommit, result: Result<()>) {
        let Some(state) = inbox.granted(token) else { return wish.answer(&result) };
        state.commits.in_flight = false;
        let Err(cause) = result else {
            state.commits.confirmed = Some(wish.offset);
            return wish.answer(&result);
        };
        let error = cause.clone().context(format_args!("cannot commit {}", state.name));
        if cause.is_retriable() {
            // It may have been applied, so nothing is known any more of what is committed.
            (state.commits.requested, state.commits.confirmed) = (None, None);
        } else if state.commits.requested == Some(wish.offset) {
            // Asking again would not help, but the partition must not be handed over as if this were committed.
            state.commits.confirmed = None;
        }
        if matches!(cause.kind(), ErrorKind::Lost | ErrorKind::NotFound) {
            inbox.lose(token.group, &cause);
        } else {
            self.failure.get_or_insert_with(|| error.clone());
            if wish.waiters.is_empty() {
                inbox.report(error.clone());
            }
        }
        wish.answer(&Err(error));
    }
}
