//! A batch's way through a partition on its leader: the sequence check, the offset, and applying it.

use corelog_partition::{Admission, Partition, UncommittedBatches};
use corelog_protocol::batch::{BatchHeader, ProducerStamp, seal, sequence_after, stamp};
use corelog_protocol::{ProducerId, Term, Timestamp};
use criterion::Criterion;

use crate::batches::{build, noise};

pub fn run(criterion: &mut Criterion) {
    for producers in [1, 1000] {
        let (mut partition, mut tail) = (Partition::default(), UncommittedBatches::default());
        // Each turn needs a new stamp. The batch is tiny, so that its checksum hardly counts.
        let (mut batch, mut sequences, mut turn) = (build(&noise(1), 1), vec![0; producers], 0);
        criterion.bench_function(&format!("partition/apply/{producers}"), |bencher| {
            bencher.iter(|| {
                turn = (turn + 1) % producers;
                let sequence = sequences[turn];
                sequences[turn] = sequence_after(sequence, 1);
                seal(&mut batch, Some(ProducerStamp { id: ProducerId(turn as u64), epoch: 0, sequence }));

                let header = BatchHeader::parse(&batch).unwrap();
                let Ok(Admission::Next(offset)) = tail.check(&partition, &header) else { panic!("it is in sequence") };
                tail.record(&partition, &header);
                stamp(&mut batch, offset, Term(1));
                partition.apply_records(&batch, Timestamp(0)).unwrap();
                tail.settle(&partition);
            });
        });
    }
}
