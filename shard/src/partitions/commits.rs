//! Claims and commits of consumer groups. Those that change nothing are answered as reads.

use corelog_metadata::View;
use corelog_partition::{Command, KIND_COMMAND};
use corelog_protocol::messages::{Claim, Commit, Part};
use corelog_protocol::{ConsensusGroupId, ConsumerGroupId, ErrorCode, ServerError};
use corelog_runtime::Io;

use super::Partitions;
use super::reads::FreshRead;
use super::tally::Waiter;
use crate::call::Origin;
use crate::groups::{Load, Space};
use crate::ports::Ports;

impl Partitions {
    pub(super) fn claim<I: Io>(&mut self, origin: Origin, claim: Claim, view: &View, ports: &mut Ports<I>) {
        let consumers = claim.consumer_group;
        for (&Part { group, ask: epoch }, place) in claim.partitions.iter().zip(self.tallies.claim.open(origin, &claim))
        {
            let checked = self.led(group, view).and_then(|led| {
                if view.check_grant(consumers, led.topic, led.number, epoch)?.member != claim.member {
                    let text = format!("epoch {epoch} was granted to another member; sync with the consumer group");
                    return Err(ServerError::new(ErrorCode::Fenced, text));
                }
                Ok(Command::Claim { group: consumers, epoch })
            });
            self.store_cursor(group, consumers, checked, Waiter::Claim(place, consumers), ports);
        }
    }

    pub(super) fn commit<I: Io>(&mut self, origin: Origin, commit: Commit, view: &View, ports: &mut Ports<I>) {
        let consumers = commit.consumer_group;
        for (&Part { group, ask: at }, place) in commit.partitions.iter().zip(self.tallies.commit.open(origin, &commit))
        {
            // The fence in the log decides. This also stops a former owner whose successor has not claimed yet.
            let checked =
                self.led(group, view).and_then(|led| view.check_grant(consumers, led.topic, led.number, at.epoch));
            let command = checked.map(|_| Command::Commit { group: consumers, at });
            self.store_cursor(group, consumers, command, Waiter::Commit(place), ports);
        }
    }

    /// Takes a claim or a commit for a partition that was just found to be served here, or passes the refusal on.
    fn store_cursor<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        consumers: ConsumerGroupId,
        command: Result<Command, ServerError>,
        waiter: Waiter,
        ports: &mut Ports<I>,
    ) {
        let command = match command {
            Ok(command) => command,
            Err(error) => return self.tallies.resolve(waiter, Err(error), &mut ports.answers),
        };
        let hosted = self.groups.get_mut(group).expect("it serves");
        let space = hosted.space(Load::Commits, ports);
        let office = hosted.machine.office.as_mut().expect("it serves");
        if let Some(outcome) = office.commits.answer(&hosted.machine.state, hosted.applied, command) {
            tracing::debug!(target: "branch", "a claim or commit changes nothing");
            self.confirm(group, FreshRead::Outcome(waiter, outcome), ports);
        } else if space != Space::Enough {
            let refusal = self.refuse_for_space(group, Load::Commits, space, ports);
            self.tallies.resolve(waiter, Err(refusal), &mut ports.answers);
        } else {
            office.commits.record(consumers, hosted.raft.last().next());
            self.log(group, KIND_COMMAND, command.encode(), waiter, ports);
        }
    }
}
