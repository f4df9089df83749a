//! What each side of a link says about itself, up to ten times a second and whenever the other may be waiting for it.
//!
//! From format 2 on, tagged sections follow the fields of format 1. A reader passes over those that it does not know.

use corelog_protocol::frame::{Frame, FrameWriter, encode_control};
use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::tagged::{SectionError, Sections, write_section};
use corelog_protocol::{ServerError, Timestamp};
use serde::ser::SerializeTuple;
use serde::{Deserialize, Serialize, Serializer};

use super::wire::{CONTROL_BYTES, HEARTBEAT, expect_shape, header, malformed};
use crate::shared::{ObservedRun, ShardProgress};

const WALL_CLOCK: u16 = 1;
const REFUSES_COMMITS: u16 = 2;
const PROGRESS: u16 = 3;
const OBSERVED_RUNS: u16 = 4;
const REACH: u16 = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Heartbeat {
    pub boot: u64,
    pub beat: u64,
    /// The last beat that the sender has received.
    pub echo: u64,
    /// The weight of the messages on this connection whose entries the sender has made durable.
    pub settled: u64,
    /// Whether the sender's disk has only its reserve left.
    pub full: bool,
    /// The format of the sender's messages from here on.
    pub format: u16,
    /// The sender's wall clock.
    #[serde(skip)]
    pub wall_clock: Option<Timestamp>,
    /// Whether the sender's disk has no room even for commits of offsets.
    #[serde(skip)]
    pub refuses_commits: bool,
    /// How far the sender's store has got, if that has changed.
    #[serde(skip)]
    pub progress: Option<ShardProgress>,
    /// How far other directories were seen to get. The first heartbeat of a link has those of the receiver's.
    #[serde(skip)]
    pub observed_runs: Vec<ObservedRun>,
    /// How many nodes the sender reaches, itself included. 0 while it knows no metadata leader.
    #[serde(skip)]
    pub reach: Option<u16>,
}

impl Heartbeat {
    pub fn write(&self, out: &mut FrameWriter) {
        let mut body = Vec::with_capacity(96);
        encode_control(self, &mut body);
        // A release that has only format 1 refuses any further byte.
        if self.format >= FORMAT_2 {
            self.write_sections(&mut body);
        }
        out.parts(header(HEARTBEAT), &Encoded(&body), Vec::new());
    }

    pub fn read(frame: Frame) -> Result<Self, ServerError> {
        let frame = expect_shape(frame, HEARTBEAT)?;
        if frame.control().len() > CONTROL_BYTES {
            return Err(malformed("a heartbeat is too long"));
        }
        Self::decode(frame.control()).map_err(|error| malformed(&format!("a heartbeat is wrong: {error}")))
    }

    fn write_sections(&self, body: &mut Vec<u8>) {
        if let Some(wall_clock) = &self.wall_clock {
            write_section(body, WALL_CLOCK, wall_clock);
        }
        if self.refuses_commits {
            write_section(body, REFUSES_COMMITS, &());
        }
        if let Some(progress) = &self.progress {
            write_section(body, PROGRESS, progress);
        }
        if !self.observed_runs.is_empty() {
            write_section(body, OBSERVED_RUNS, &self.observed_runs);
        }
        if let Some(reach) = &self.reach {
            write_section(body, REACH, reach);
        }
    }

    fn decode(body: &[u8]) -> Result<Self, SectionError> {
        let (heartbeat, mut sections) = Sections::after(body)?;
        Ok(Self {
            wall_clock: sections.take(WALL_CLOCK)?,
            refuses_commits: sections.take::<()>(REFUSES_COMMITS)?.is_some(),
            progress: sections.take(PROGRESS)?,
            observed_runs: sections.take(OBSERVED_RUNS)?.unwrap_or_default(),
            reach: sections.take(REACH)?,
            ..heartbeat
        })
    }
}

/// Bytes that go into a control body as they are, without a length.
struct Encoded<'a>(&'a [u8]);

impl Serialize for Encoded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::wire::tests::frame;

    fn plain(format: u16) -> Heartbeat {
        Heartbeat { boot: 1, beat: 2, echo: 3, settled: 4, full: true, format, ..Heartbeat::default() }
    }

    fn with_sections(format: u16) -> Heartbeat {
        Heartbeat { wall_clock: Some(Timestamp(3)), refuses_commits: true, ..plain(format) }
    }

    #[test]
    fn a_heartbeat_keeps_its_bytes() {
        let (bytes, read) = frame(|out| plain(5).write(out));
        assert_eq!((bytes, Heartbeat::read(read)), (vec![1, 2, 3, 4, 1, 5], Ok(plain(5))));
        let (bytes, read) = frame(|out| with_sections(2).write(out));
        assert_eq!((bytes, Heartbeat::read(read)), (vec![1, 2, 3, 4, 1, 2, 1, 1, 6, 2, 0], Ok(with_sections(2))));
    }

    #[test]
    fn progress_and_observed_runs_keep_their_bytes() {
        let golden = [1, 2, 3, 4, 1, 2, 3, 4, 9, 1, 7, 5, 4, 7, 1, 3, 8, 1, 6, 1, 4];
        let heartbeat = Heartbeat::decode(&golden).unwrap();
        assert_eq!((heartbeat.progress.unwrap().block, &heartbeat.observed_runs[0].run.blocks[..]), (5, &[4][..]));
        assert_eq!(frame(|out| heartbeat.write(out)).0, golden);
    }

    #[test]
    fn no_section_is_sent_before_the_switch() {
        assert_eq!(frame(|out| with_sections(1).write(out)).0, [1, 2, 3, 4, 1, 1]);
    }

    #[test]
    fn an_unknown_section_is_passed_over() {
        assert_eq!(Heartbeat::decode(&[1, 2, 3, 4, 1, 2, 99, 1, 0]), Ok(plain(2)));
    }
}
