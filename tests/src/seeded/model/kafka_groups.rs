//! What the members of Kafka's groups own, and what they have committed.

use std::collections::{BTreeMap, BTreeSet};

/// One member's time with one partition. Those that begin later have higher numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tenure(u64);

/// The commits of one partition are numbered from 1, in the order of sending. 0 stands for none.
pub(crate) type CommitNumber = usize;

#[derive(Default)]
struct Partition {
    latest: Tenure,
    is_owned: bool,
    /// The tenure and the offset of each commit.
    commits: Vec<(Tenure, u64)>,
    /// The highest commit that was acknowledged.
    acknowledged: CommitNumber,
    /// The commits that were sent and not acknowledged.
    in_doubt: BTreeSet<CommitNumber>,
}

/// By group and partition. A group reads one topic.
#[derive(Default)]
pub(crate) struct KafkaGroups {
    partitions: BTreeMap<(&'static str, u32), Partition>,
    /// The members that chose their own ids.
    pub named_members: Vec<String>,
}

impl KafkaGroups {
    fn partition(&mut self, group: &'static str, partition: u32) -> &mut Partition {
        self.partitions.entry((group, partition)).or_default()
    }

    /// A member is given a partition. Only after a fault can another one still think that it has it.
    pub fn assigned(&mut self, group: &'static str, number: u32, is_disturbed: bool) -> Tenure {
        let partition = self.partition(group, number);
        assert!(is_disturbed || !partition.is_owned, "with no fault, two members of {group} own partition {number}");
        (partition.latest.0, partition.is_owned) = (partition.latest.0 + 1, true);
        partition.latest
    }

    pub fn revoked(&mut self, group: &'static str, partition: u32) {
        self.partition(group, partition).is_owned = false;
    }

    pub fn committing(&mut self, group: &'static str, partition: u32, tenure: Tenure, offset: u64) -> CommitNumber {
        let Partition { commits, in_doubt, .. } = self.partition(group, partition);
        commits.push((tenure, offset));
        in_doubt.insert(commits.len());
        commits.len()
    }

    /// Once an owner's commit is acknowledged, no former owner's is taken.
    pub fn committed(&mut self, group: &'static str, number: u32, commit: CommitNumber) {
        let Partition { commits, acknowledged, in_doubt, .. } = self.partition(group, number);
        in_doubt.remove(&commit);
        if commit > *acknowledged {
            let (earlier, this) = (acknowledged.checked_sub(1).map(|it| commits[it]), commits[commit - 1]);
            let is_in_turn = earlier.is_none_or(|earlier| earlier.0 <= this.0);
            assert!(is_in_turn, "{group} has taken {this:?} of partition {number} after {earlier:?}");
            *acknowledged = commit;
        }
    }

    /// The commit that a read which starts now must find, unless it finds a later one.
    pub fn floor(&mut self, group: &'static str, partition: u32) -> CommitNumber {
        self.partition(group, partition).acknowledged
    }

    /// A read has found this commit, with this offset.
    pub fn read(&mut self, group: &'static str, number: u32, floor: CommitNumber, found: Option<(CommitNumber, u64)>) {
        let commit = found.map_or(0, |(commit, _)| commit);
        let Partition { commits, in_doubt, .. } = self.partition(group, number);
        // Kafka's requests carry no number, so one that its client gave up on may arrive after the same owner's next.
        let is_late = || in_doubt.contains(&commit) && commits[commit - 1].0 == commits[floor - 1].0;
        assert!(
            commit >= floor || is_late(),
            "{group} reads commit {commit} of partition {number}, but {floor} was acknowledged, of {commits:?}"
        );
        if let Some((_, offset)) = found {
            let sent = commits[commit - 1].1;
            assert_eq!(offset, sent, "commit {commit} of {group} in partition {number} has changed its offset");
        }
    }
}
