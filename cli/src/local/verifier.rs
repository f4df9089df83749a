//! The demo's records, and the check that each came back as it was acknowledged.

use corelog_client::Record;

/// The record with this number.
pub fn record(number: usize) -> Record {
    Record::new(value(number)).key(format!("customer-{}", number % 1000))
}

fn value(number: usize) -> String {
    format!("order {number}")
}

/// What each partition must hold, and how much of it has been seen.
pub struct Verifier {
    /// By partition and offset, the number of the record.
    logs: Vec<Vec<usize>>,
    seen: Vec<usize>,
}

impl Verifier {
    /// Takes the partition and offset of every record, in the order in which they were sent.
    pub fn new(partitions: u32, acks: impl IntoIterator<Item = (u32, u64)>) -> Result<Self, String> {
        let mut logs = vec![Vec::new(); partitions as usize];
        for (number, (partition, offset)) in acks.into_iter().enumerate() {
            match logs.get_mut(partition as usize) {
                Some(log) if log.len() as u64 == offset => log.push(number),
                _ => return Err(format!("record {number} was stored out of turn, at {partition}:{offset}")),
            }
        }
        Ok(Self { seen: vec![0; logs.len()], logs })
    }

    /// Checks that a delivery is the next record of its partition.
    pub fn check(&mut self, partition: u32, offset: u64, delivered: &[u8]) -> Result<(), String> {
        let at = partition as usize;
        let next = self.seen.get(at).filter(|seen| **seen as u64 == offset).and_then(|seen| self.logs[at].get(*seen));
        match next {
            Some(number) if value(*number).as_bytes() == delivered => {
                self.seen[at] += 1;
                Ok(())
            }
            Some(number) => Err(format!("{partition}:{offset} does not hold record {number}")),
            None => Err(format!("{partition}:{offset} was delivered twice, out of order, or without being sent")),
        }
    }

    /// The acknowledged records that have not been delivered.
    pub fn missing(&self) -> usize {
        self.logs.iter().zip(&self.seen).map(|(log, seen)| log.len() - seen).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_skipped_changed_or_extra_record_fails_the_audit() {
        let mut verifier = Verifier::new(2, [(0, 0), (1, 0), (0, 1)]).unwrap();
        assert!(verifier.check(0, 1, b"order 2").is_err());
        assert!(verifier.check(0, 0, b"order 1").is_err());
        verifier.check(0, 0, b"order 0").unwrap();
        assert!(verifier.check(0, 0, b"order 0").is_err());
        verifier.check(1, 0, b"order 1").unwrap();
        assert!(verifier.check(1, 1, b"order 1").is_err());
        assert_eq!(verifier.missing(), 1);
    }

    #[test]
    fn a_gap_in_the_acknowledged_offsets_fails_the_audit() {
        assert!(Verifier::new(1, [(0, 0), (0, 2)]).is_err());
    }
}
