//! Writing a produce request, and reading one as a node does from its socket.

use bytes::Bytes;
use corelog_protocol::frame::{FrameReader, FrameWriter};
use corelog_protocol::messages::{Part, Produce};
use corelog_protocol::{ConsensusGroupId, Request, Revision, limits};
use criterion::{Criterion, Throughput};

use crate::batches::{build, noise};

pub fn run(criterion: &mut Criterion) {
    for (batches, records) in [(1, 1), (1, 250), (100, 10)] {
        let mut group = criterion.benchmark_group(format!("frame/{batches}x{records}x1000"));
        group.throughput(Throughput::Elements(batches));
        let batch = build(&noise(records * 1000), 1000).freeze();
        let (mut writer, mut chunks) = (FrameWriter::default(), Vec::<Bytes>::new());
        let mut write = |chunks: &mut Vec<Bytes>| {
            let part = |group| Part { group: ConsensusGroupId(group), ask: batch.clone().into() };
            Request::Produce(Produce { partitions: (1..=batches).map(part).collect() }).write(
                1,
                Revision(1),
                &mut writer,
            );
            chunks.clear();
            writer.take(chunks);
        };
        write(&mut chunks);
        let (wire, mut reader) = (chunks.concat(), FrameReader::new(limits::FRAME_BYTES));

        group.bench_function("write", |bencher| bencher.iter(|| write(&mut chunks)));
        group.bench_function("read", |bencher| bencher.iter(|| receive(&mut reader, &wire)));
    }
}

fn receive(reader: &mut FrameReader, mut wire: &[u8]) -> Request {
    loop {
        let (buffer, room) = reader.space();
        buffer.extend_from_slice(wire.split_off(..room.min(wire.len())).unwrap());
        if let Some(frame) = reader.next_frame().unwrap() {
            return Request::read(frame).unwrap();
        }
    }
}
