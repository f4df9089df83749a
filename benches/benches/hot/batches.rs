//! Building, validating and reading batches, and choosing their partition.

use std::hint::black_box;

use bytes::BytesMut;
use corelog_protocol::batch::{BatchBuilder, Compression, ProducerStamp, Records, seal, validate};
use corelog_protocol::{ProducerId, Timestamp, partition_for_key};
use criterion::{Criterion, Throughput};

/// The records of a batch, and the bytes of each.
const SHAPES: [(usize, usize); 3] = [(1, 1000), (250, 1000), (1000, 100)];

pub fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
}

/// A sealed batch of `values`, cut into records of `size`.
pub fn build(values: &[u8], size: usize) -> BytesMut {
    let mut builder = BatchBuilder::with_capacity(values.len() + values.len() / size * 16 + 64);
    values.chunks(size).for_each(|value| builder.push(Timestamp(0), None, Some(value), &[]));
    let mut batch = builder.finish(Compression::None);
    seal(&mut batch, Some(ProducerStamp { id: ProducerId(1), epoch: 0, sequence: 0 }));
    batch
}

pub fn run(criterion: &mut Criterion) {
    for (records, size) in SHAPES {
        let mut group = criterion.benchmark_group(format!("batch/{records}x{size}"));
        group.throughput(Throughput::Elements(records as u64));
        let values = noise(records * size);
        let batch = build(&values, size).freeze();
        group.bench_function("build", |bencher| bencher.iter(|| build(black_box(&values), size)));
        group.bench_function("validate", |bencher| bencher.iter(|| validate(black_box(&batch)).unwrap()));
        group.bench_function("read", |bencher| {
            bencher.iter(|| Records::new(batch.clone()).unwrap().for_each(|record| drop(black_box(record.unwrap()))));
        });
    }
}

pub fn partitioner(criterion: &mut Criterion) {
    for bytes in [8, 36] {
        let key = noise(bytes);
        criterion.bench_function(&format!("partitioner/{bytes}"), |bencher| {
            bencher.iter(|| partition_for_key(black_box(&key), black_box(1000)));
        });
    }
}
