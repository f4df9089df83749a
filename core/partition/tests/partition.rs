//! A partition's rules, one story each.

use bytes::BytesMut;
use corelog_partition::{Admission, Command, Partition, UncommittedBatches};
use corelog_protocol::batch::{self, BatchBuilder, BatchHeader, Compression, ProducerStamp, Rules};
use corelog_protocol::messages::CommitAt;
use corelog_protocol::{ConsumerGroupId, Epoch, ErrorCode, Index, LogChecksum, Offset, ProducerId, Term, Timestamp};

const GROUP: ConsumerGroupId = ConsumerGroupId(9);
const HOUR: i64 = 3_600_000;

#[derive(Default)]
struct Leader {
    state: Partition,
    tail: UncommittedBatches,
    uncommitted: Vec<BytesMut>,
}

impl Leader {
    fn produce(&mut self, producer: u64, epoch: u16, sequence: u32, records: u32) -> Result<Admission, ErrorCode> {
        let mut builder = BatchBuilder::with_capacity(0);
        (0..records).for_each(|_| builder.push(Timestamp(1), None, Some(b"x"), &[]));
        let mut bytes = builder.finish(Compression::None);
        batch::seal(&mut bytes, Some(ProducerStamp { id: ProducerId(producer), epoch, sequence }));
        let header = BatchHeader::parse(&bytes).unwrap();
        let admission = self.tail.check(&self.state, &header).map_err(|error| error.code)?;
        if let Admission::Next(offset) = admission {
            self.tail.record(&self.state, &header);
            batch::stamp(&mut bytes, offset, Term(1));
            self.uncommitted.push(bytes);
        }
        Ok(admission)
    }

    fn commit_log(&mut self, now: i64) {
        self.uncommitted.drain(..).for_each(|bytes| self.state.apply_records(&bytes, Timestamp(now)).unwrap());
        self.tail.settle(&self.state);
    }

    fn with_records(records: u32) -> Self {
        let mut leader = Self::default();
        leader.produce(1, 0, 0, records).unwrap();
        leader.commit_log(0);
        leader
    }

    fn successor(&self) -> Self {
        Self { state: Partition::restore(&self.state.snapshot()).unwrap(), ..Self::default() }
    }

    fn run(&mut self, command: Command) -> Result<(), ErrorCode> {
        self.state.apply_command(Command::decode(&command.encode()).unwrap()).map_err(|error| error.code)
    }

    fn committed(&self) -> Option<u64> {
        self.state.progress(GROUP).committed.map(|offset| offset.0)
    }
}

fn claim(epoch: u64) -> Command {
    Command::Claim { consumer_group: GROUP, epoch: Epoch(epoch) }
}

fn commit(epoch: u64, number: u64, offset: u64) -> Command {
    Command::Commit { consumer_group: GROUP, at: CommitAt { epoch: Epoch(epoch), number, offset: Offset(offset) } }
}

fn trim(start: u64, through: u64) -> Command {
    Command::Trim { start: Offset(start), through: Index(through) }
}

#[test]
fn a_duplicate_is_recognised_in_the_uncommitted_tail_and_by_the_next_leader() {
    let mut leader = Leader::with_records(3);
    assert_eq!(leader.produce(1, 0, 3, 2), Ok(Admission::Next(Offset(3))));
    assert_eq!(leader.produce(1, 0, 3, 2), Ok(Admission::Duplicate(Offset(3))));
    leader.commit_log(0);
    assert_eq!(leader.successor().produce(1, 0, 3, 2), Ok(Admission::Duplicate(Offset(3))));
    assert_eq!(leader.state.end(), Offset(5));
}

#[test]
fn a_gap_is_refused_and_takes_no_offset() {
    let mut leader = Leader::with_records(3);
    assert_eq!(leader.produce(1, 0, 4, 1), Err(ErrorCode::OutOfOrderSequence));
    assert_eq!(leader.produce(2, 0, 1, 1), Err(ErrorCode::UnknownProducer));
    assert_eq!(leader.produce(1, 0, 3, 1), Ok(Admission::Next(Offset(3))));
}

#[test]
fn the_last_five_results_are_kept_and_an_older_batch_is_not_stored_again() {
    let mut leader = Leader::default();
    (0..6).for_each(|sequence| assert!(leader.produce(1, 0, sequence, 1).is_ok()));
    leader.commit_log(0);
    assert_eq!(leader.produce(1, 0, 1, 1), Ok(Admission::Duplicate(Offset(1))));
    assert_eq!(leader.produce(1, 0, 0, 1), Err(ErrorCode::OutOfOrderSequence));
}

#[test]
fn a_higher_epoch_starts_at_zero_and_fences_the_lower() {
    let mut leader = Leader::with_records(3);
    assert_eq!(leader.produce(1, 1, 3, 1), Err(ErrorCode::OutOfOrderSequence));
    assert_eq!(leader.produce(1, 1, 0, 3), Ok(Admission::Next(Offset(3))));
    assert_eq!(leader.produce(1, 0, 3, 1), Err(ErrorCode::ProducerFenced));
}

#[test]
fn a_producer_outlives_a_leap_of_the_clock_but_not_a_silent_day() {
    let mut leader = Leader::with_records(1);
    for hour in 0..25 {
        assert_eq!(leader.produce(1, 0, 0, 1), Ok(Admission::Duplicate(Offset(0))), "hour {hour}");
        leader.produce(2, 0, hour, 1).unwrap();
        leader.commit_log((9000 + i64::from(hour)) * HOUR);
    }
    assert_eq!(leader.produce(1, 0, 1, 1), Err(ErrorCode::UnknownProducer));
}

#[test]
fn a_flood_of_producers_pushes_out_the_longest_silent() {
    let mut leader = Leader::default();
    for producer in 0..=1 << 16 {
        leader.produce(producer, 0, 0, 1).unwrap();
        leader.commit_log(0);
    }
    assert_eq!(leader.produce(0, 0, 1, 1), Err(ErrorCode::UnknownProducer));
    assert_eq!(leader.produce(10_000, 0, 0, 1), Ok(Admission::Duplicate(Offset(10_000))));
}

#[test]
fn a_trim_keeps_the_next_offset_and_the_results_of_producers() {
    let mut leader = Leader::with_records(3);
    assert_eq!(leader.run(trim(4, 9)), Err(ErrorCode::OffsetAhead));
    leader.run(trim(3, 2)).unwrap();
    leader.run(trim(1, 1)).unwrap();
    let mut next = leader.successor();
    assert_eq!((next.state.start(), next.state.end(), next.state.droppable()), (Offset(3), Offset(3), Index(2)));
    assert_eq!(next.state.readable(Offset(2)).unwrap_err().code, ErrorCode::OffsetExpired);
    assert_eq!(next.produce(1, 0, 0, 3), Ok(Admission::Duplicate(Offset(0))));
}

#[test]
fn only_the_exact_epoch_commits_and_fences_only_rise() {
    let mut leader = Leader::with_records(9);
    assert_eq!(leader.run(commit(5, 1, 1)), Err(ErrorCode::Fenced));
    leader.run(claim(5)).unwrap();
    leader.run(commit(5, 1, 2)).unwrap();
    leader.run(claim(7)).unwrap();
    for late in [claim(5), commit(5, 2, 3), commit(8, 1, 3)] {
        assert_eq!(leader.run(late), Err(ErrorCode::Fenced));
    }
    assert_eq!(leader.committed(), Some(2));
    leader.run(commit(7, 1, 4)).unwrap();
    assert_eq!(leader.successor().committed(), Some(4));
}

#[test]
fn a_delayed_commit_moves_nothing_even_after_a_repeated_claim() {
    let mut leader = Leader::with_records(9);
    for command in [claim(5), commit(5, 2, 6), commit(5, 2, 6), claim(5)] {
        leader.run(command).unwrap();
    }
    assert_eq!(leader.run(commit(5, 1, 3)), Err(ErrorCode::StaleCommit));
    assert_eq!(leader.run(commit(5, 3, 10)), Err(ErrorCode::OffsetAhead));
    assert_eq!(leader.committed(), Some(6));
    leader.run(Command::Forget { consumer_group: GROUP }).unwrap();
    assert_eq!(leader.state.consumer_groups().count(), 0);
}

#[test]
fn a_batch_at_the_wrong_offset_is_not_applied() {
    let mut leader = Leader::default();
    leader.produce(1, 0, 0, 1).unwrap();
    leader.produce(1, 0, 1, 1).unwrap();
    assert!(leader.state.apply_records(&leader.uncommitted[1], Timestamp(0)).is_err());
    assert_eq!(leader.state, Partition::default());
}

#[test]
fn stored_shapes_keep_their_bytes() {
    let commands = [claim(5), commit(5, 2, 3), Command::Forget { consumer_group: GROUP }, trim(1, 4), Command::Barrier];
    let golden: [&[u8]; 5] = [&[1, 0, 9, 5], &[1, 1, 9, 5, 2, 3], &[1, 2, 9], &[1, 3, 1, 4], &[1, 4]];
    assert_eq!(commands.map(|command| command.encode()), golden);

    let mut leader = Leader::with_records(3);
    [claim(5), commit(5, 2, 3), trim(1, 4)].into_iter().for_each(|command| leader.run(command).unwrap());
    let producers = [1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0];
    assert_eq!(leader.state.snapshot(), [&[1, 1, 3, 4][..], &producers, &[1, 9, 5, 2, 1, 3]].concat());
    assert!(Partition::restore(&[2]).unwrap_err().to_string().contains("newer release"));
}

#[test]
fn a_floor_leaves_a_gap_that_counts_as_no_records_and_goes_once_the_start_passes_it() {
    let mut leader = Leader::with_records(3);
    let without_gaps = leader.state.snapshot();
    assert_eq!(leader.state.apply_floor(Offset(3)), Ok(None));
    assert_eq!(leader.state.snapshot(), without_gaps);
    assert_eq!(leader.state.apply_floor(Offset(5)), Ok(Some(Offset(3)..Offset(5))));
    assert_eq!(leader.state.apply_floor(Offset(9)), Ok(Some(Offset(5)..Offset(9))));
    assert!(leader.state.snapshot().ends_with(&[1, 3, 1, 3, 9]));

    let mut next = leader.successor();
    assert_eq!(next.produce(1, 0, 5, 2), Err(ErrorCode::OutOfOrderSequence));
    assert_eq!(next.produce(1, 1, 0, 2), Ok(Admission::Next(Offset(9))));
    next.commit_log(0);
    let gap = Some(Offset(3)..Offset(9));
    assert_eq!([2, 3, 8, 9].map(|offset| next.state.gap_at(Offset(offset))), [None, gap.clone(), gap, None]);
    assert_eq!([0, 4, 10, 99].map(|offset| next.state.records_from(Offset(offset))), [5, 2, 1, 0]);
    next.run(trim(4, 1)).unwrap();
    assert_eq!(next.successor().state.records_from(Offset(0)), 2);
    next.run(trim(9, 2)).unwrap();
    assert!(next.state.snapshot().ends_with(&[0, 0, 0]), "no section is left");
}

#[test]
fn the_batch_after_a_placeholder_says_where_the_lost_offsets_ended() {
    for claimed in [1, 9] {
        let mut leader = Leader::with_records(3);
        leader.produce(1, 0, 3, 1).unwrap();
        let mut later = Partition::default();
        later.apply_loss(Offset(claimed));
        later.log_checksum = Some(LogChecksum::after(Index(3)));
        let mut later = Partition::restore(&later.snapshot()).unwrap();
        later.apply_records(&leader.uncommitted[0], Timestamp(0)).unwrap();
        assert_eq!(later.end(), Offset(4));
        assert!(later.apply_records(&leader.uncommitted[0], Timestamp(0)).is_err());
    }
}

#[test]
fn an_accepted_loss_keeps_its_bytes_and_is_remembered_until_its_entries_are_trimmed() {
    let accept = Command::AcceptLoss { first: Index(4), last: Index(6), end: Offset(3) };
    assert_eq!(accept.encode(), [1, 5, 4, 6, 3][..]);
    let mut leader = Leader::with_records(3);
    leader.run(accept).unwrap();
    assert!(leader.state.snapshot().ends_with(&[2, 3, 1, 4, 6]));
    let mut next = leader.successor();
    assert!(next.state.is_given_up(Index(5)..=Index(6)) && !next.state.is_given_up(Index(5)..=Index(7)));
    next.run(trim(3, 6)).unwrap();
    assert!(!next.state.has_accepted_losses());
}

#[test]
fn an_append_time_is_kept_as_long_as_its_batch_is_remembered() {
    let (mut state, rules) = (Partition::default(), Rules { append_time: true, ..Rules::default() });
    let mut append = |epoch, sequence| {
        let mut builder = BatchBuilder::with_capacity(0);
        builder.push(Timestamp(0), None, None, &[]);
        let mut sent = builder.finish(Compression::None);
        batch::seal(&mut sent, Some(ProducerStamp { id: ProducerId(1), epoch, sequence }));
        batch::stamp(&mut sent, state.end(), Term(1));
        let (_, stored) = rules.admit(sent.into(), 0, Timestamp(100 + state.end().0 as i64)).unwrap();
        state.apply_records(&stored, Timestamp(0)).unwrap();
        state = Partition::restore(&state.snapshot()).unwrap();
        Vec::from_iter((0..10).filter_map(|offset| Some(state.append_time(Offset(offset))?.0)))
    };
    (0..5).for_each(|sequence| drop(append(0, sequence)));
    assert_eq!(append(0, 5), [101, 102, 103, 104, 105]);
    assert_eq!(append(1, 0), [106]);
}
