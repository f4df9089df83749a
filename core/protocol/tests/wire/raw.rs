//! Frames and batches as plain bytes, made without the encoders under test.

use corelog_protocol::frame::{Frame, FrameReader, FrameWriter, Kind};
use corelog_protocol::{ServerError, limits};

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn unhex(text: &str) -> Vec<u8> {
    let text = text.replace(' ', "");
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

/// A frame of request 1, group 0 and revision 0.
pub fn frame(kind: Kind, operation: u16, control: &[u8], payloads: &[u8]) -> Vec<u8> {
    let mut frame = vec![1, kind as u8];
    frame.extend(operation.to_le_bytes());
    frame.extend((36 + control.len() as u32 + payloads.len() as u32).to_le_bytes());
    frame.extend((control.len() as u32).to_le_bytes());
    frame.extend([1u64, 0, 0].into_iter().flat_map(u64::to_le_bytes));
    [&frame, control, payloads].concat()
}

pub fn try_parse(bytes: &[u8]) -> Result<Option<Frame>, ServerError> {
    let mut reader = FrameReader::new(limits::FRAME_BYTES);
    reader.push(bytes);
    reader.next_frame()
}

pub fn parse(bytes: &[u8]) -> Frame {
    try_parse(bytes).unwrap().expect("the frame is whole")
}

pub fn written(write: impl FnOnce(&mut FrameWriter)) -> Vec<u8> {
    let (mut writer, mut chunks) = (FrameWriter::default(), Vec::new());
    writer.set_tagged_fields(true);
    write(&mut writer);
    let length = writer.len();
    writer.take(&mut chunks);
    let bytes = chunks.concat();
    assert!(writer.is_empty() && bytes.len() == length);
    bytes
}

/// The same three records under each codec, as `DefaultRecordBatchBuilder` of kafka-python 3.0.13 encodes them.
/// `raw-snappy` has one block without framing, as librdkafka sends it.
pub fn kafka_batch(codec: &str) -> Vec<u8> {
    unhex(include_str!("golden/batches.txt").lines().find_map(|line| line.strip_prefix(codec)).unwrap())
}

/// Makes the length and the checksum of a changed batch right again.
pub fn mended(mut batch: Vec<u8>) -> Vec<u8> {
    let (length, checksum) = (batch.len() as u32 - 12, crc_fast::crc32_iscsi(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}
