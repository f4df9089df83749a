//! A damaged store refuses to open, or serves only what was written. Even forged checksums cause no panic or hang.
//!
//! An input is a list of changes to the files of one small store.

mod damage;
mod specimen;

use std::sync::LazyLock;

use corelog_store::{LogId, ReadError, ReadFrom, RecoveredLog};

use damage::{CHANGE_BYTES, Change, Targets};
use specimen::{Machine, entry};

const MOST_CHANGES: usize = 8;
/// A forged log may claim any length.
const MOST_READS: usize = 64;

static TARGETS: LazyLock<Targets> = LazyLock::new(|| Targets::of(&Machine::with_specimen().0.host));

pub(crate) fn check(input: &[u8]) -> bool {
    let changes: Vec<_> = input.as_chunks().0.iter().take(MOST_CHANGES).map(Change::decode).collect();
    let honest = !changes.iter().any(Change::is_forgery);
    let (mut machine, written) = Machine::with_specimen();
    changes.iter().for_each(|change| change.apply(&machine.host, &TARGETS));

    // The second opening reads what the first has made of the damaged files.
    for opening in 0..2 {
        let Ok(logs) = machine.restart() else {
            assert!(opening == 0 || !honest, "a store that opened does not open again");
            return opening > 0;
        };
        if honest {
            assert_eq!(logs, written);
        }
        logs.iter().for_each(|log| read_everything(&mut machine, log, honest));
        machine.reclaim();
        machine.checkpoint();
    }
    true
}

fn read_everything(machine: &mut Machine, log: &RecoveredLog, honest: bool) {
    let mut next = log.base.index + 1;
    for _ in 0..MOST_READS {
        if next > log.last_index {
            break;
        }
        next = match read(machine, log.id, ReadFrom::Index(next), honest) {
            Ok(indexes) => {
                assert!(!honest || indexes.first() == Some(&next), "entry {next} of {:?} is passed over", log.id);
                next + indexes.len() as u64
            }
            Err(ReadError::Damaged { last_index, .. }) => last_index + 1,
            Err(error) if honest => panic!("entry {next} of {:?} is neither served nor damaged: {error}", log.id),
            Err(_) => break,
        };
    }
    for index in [log.base.index + 1, log.last_index].into_iter().filter(|index| *index <= log.last_index) {
        for from in
            [ReadFrom::Offset(10 * index), ReadFrom::RecordTime(index as i64), ReadFrom::LoggedTime(index as i64)]
        {
            let found = read(machine, log.id, from, honest && index > log.base.index);
            assert!(!honest || index == log.base.index || found.is_err() || found.is_ok_and(|at| at[0] == index));
        }
    }
}

/// The indexes of the entries that were served.
fn read(machine: &mut Machine, log: LogId, from: ReadFrom, honest: bool) -> Result<Vec<u64>, ReadError> {
    let entries = machine.read(log, from)?;
    if honest {
        let expected = entries.first().into_iter().flat_map(|first| first.index..).map(|index| entry(log, index));
        assert_eq!(entries, expected.take(entries.len()).collect::<Vec<_>>());
    }
    Ok(entries.iter().map(|entry| entry.index).collect())
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let change = |kind: u8, place: u8| -> [u8; CHANGE_BYTES] { [kind, 0, place, 4, 1, 0, 0, 0, 0, 0, 0, 0] };
    let seeds = (0..32).map(|number| [change(number % 6, number * 8), change(0, number * 7)].concat());
    seeds.filter(|seed| check(seed)).collect()
}
