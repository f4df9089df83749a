//! The options that the produce, consume and end-to-end workloads share.

use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, FromArgMatches, ValueEnum, value_parser};
use corelog_client::Compression;
use corelog_protocol::limits::BATCH_BYTES;

use crate::payload::KEY_BYTES;
use crate::target::{Topic, TopicSpec};
use crate::{Corpus, Error, Result};

const DEFAULT_BATCH_RECORDS: u64 = 250;
const DEFAULT_BATCH_BYTES: u64 = 256 << 10;
/// What encoding adds at most: to a record its lengths and place, to a batch its header and stamp.
const RECORD_FRAMING: u64 = 16;
const BATCH_FRAMING: u64 = 128;
const LONGEST_WARM_UP: Duration = Duration::from_secs(2);
pub(crate) const LONGEST_RUN: Duration = Duration::from_secs(365 * 24 * 3600);

/// The shape of a load.
#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The topic to use, created if it is missing, and kept [default: a temporary one]
    #[arg(long, value_name = "NAME")]
    pub topic: Option<String>,
    /// The partitions of a new topic
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..))]
    pub partitions: u32,
    /// The replicas of a new topic [default: 3, or every node if there are fewer]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub replicas: Option<u32>,
    /// Producers, each with its own connections
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=10_000))]
    pub producers: u32,
    /// Consumers, which divide the partitions between them
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=10_000))]
    pub consumers: u32,
    /// The bytes of each record's value
    #[arg(long, value_name = "BYTES", default_value = "1000")]
    pub record_size: ByteSize,
    /// The records of a batch [default: 250, within 256 KiB and within a millisecond of --rate]
    #[arg(long, value_name = "RECORDS", value_parser = value_parser!(u64).range(1..))]
    pub batch: Option<u64>,
    /// The batches that each producer keeps unanswered
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=100_000))]
    pub in_flight: u32,
    /// Follow this schedule, in total, and count latency from the intended time [default: as fast as possible]
    #[arg(long, value_name = "RECORDS_PER_S", value_parser = value_parser!(u64).range(1..))]
    pub rate: Option<u64>,
    /// How long to run, with the warm-up
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    pub duration: Duration,
    /// The start of the run, which rates and latencies leave out [default: a fifth of it, at most 2s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub warm_up: Option<Duration>,
    /// Give records keys, out of this many [default: no keys]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub keys: Option<u32>,
    /// How batches are compressed
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = codecs())]
    pub compression: Compression,
    /// What values consist of [default: json with --compression, and random without]
    #[arg(long, value_enum)]
    pub values: Option<Corpus>,
    /// Make the consumers of consume and e2e the members of a temporary group, which commit as they go
    #[arg(long)]
    pub group: bool,
    /// Let batches for one shard share a request, as the client does by default
    #[arg(long)]
    pub coalesce: bool,
    /// Do not read produced records back, and do not compare the bytes of received ones
    #[arg(long)]
    pub no_verify: bool,
}

/// Reads the name of a codec on a command line.
pub fn codecs() -> impl TypedValueParser<Value = Compression> {
    let named = |name: String| Compression::ALL.into_iter().find(|codec| codec.name() == name);
    PossibleValuesParser::new(Compression::ALL.map(Compression::name))
        .map(move |name| named(name).expect("it is listed"))
}

/// The options that `flags` give on a command line. They are our own, so they parse.
pub(crate) fn from_flags<T: Args + FromArgMatches>(flags: &str) -> T {
    let command = T::augment_args(clap::Command::new("bench").no_binary_name(true).args_override_self(true));
    let matches = command.try_get_matches_from(flags.split_whitespace());
    matches.and_then(|matches| T::from_arg_matches(&matches)).expect("our own flags are valid")
}

impl LoadOptions {
    /// Refuses a load that cannot run.
    pub fn check(&self) -> Result {
        if self.batch_bytes() > BATCH_BYTES as u64 {
            let (records, size, limit) = (self.batch_records(), self.record_size, ByteSize(BATCH_BYTES as u64));
            return Err(Error::Options(format!(
                "{records} × {size} and their framing pass the limit of {limit} a batch; lower --batch or --record-size"
            )));
        }
        if self.warm_up() >= self.duration || self.duration > LONGEST_RUN {
            return Err(Error::Options("--duration must be longer than the warm-up, and at most a year".to_owned()));
        }
        Ok(())
    }

    /// The topic of a load that can run.
    pub(crate) fn plan(&self) -> Result<TopicSpec<'_>> {
        self.check()?;
        Ok(TopicSpec { name: self.topic.as_deref(), partitions: self.partitions, replicas: self.replicas })
    }

    pub(crate) fn corpus(&self) -> Corpus {
        self.values.unwrap_or(if self.compression == Compression::None { Corpus::Random } else { Corpus::Json })
    }

    pub(crate) fn batch_records(&self) -> u64 {
        let by_size = DEFAULT_BATCH_BYTES / self.record_size.0.max(1);
        let by_rate = self.rate.map_or(u64::MAX, |rate| rate / 1000);
        self.batch.unwrap_or(by_size.min(by_rate).clamp(1, DEFAULT_BATCH_RECORDS))
    }

    /// The most that a batch takes when it is encoded.
    pub(crate) fn batch_bytes(&self) -> u64 {
        let framing = RECORD_FRAMING + self.keys.map_or(0, |_| KEY_BYTES as u64);
        self.batch_records().saturating_mul(self.record_size.0.saturating_add(framing)).saturating_add(BATCH_FRAMING)
    }

    /// The flags that repeat this load on `topic`.
    pub(crate) fn flags(&self, topic: &Topic) -> String {
        let Self { producers, consumers, in_flight, .. } = self;
        let (size, batch) = (self.record_size.0, self.batch_records());
        let time = |time| humantime::format_duration(time).to_string().replace(' ', "");
        let flags = [
            Some(format!("--partitions {} --replicas {}", topic.partitions, topic.replicas)),
            Some(format!("--producers {producers} --consumers {consumers}")),
            Some(format!("--record-size {size} --batch {batch} --in-flight {in_flight}")),
            self.rate.map(|rate| format!("--rate {rate}")),
            self.keys.map(|keys| format!("--keys {keys}")),
            (self.duration < LONGEST_RUN).then(|| format!("--duration {}", time(self.duration))),
            self.warm_up.map(|warm_up| format!("--warm-up {}", time(warm_up))),
            (self.compression != Compression::None).then(|| format!("--compression {}", self.compression.name())),
            self.values.and_then(|it| it.to_possible_value()).map(|it| format!("--values {}", it.get_name())),
            self.group.then(|| "--group".to_owned()),
            self.coalesce.then(|| "--coalesce".to_owned()),
            self.no_verify.then(|| "--no-verify".to_owned()),
        ];
        flags.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// The time between two batches of the whole load, if it follows a schedule.
    pub(crate) fn interval(&self) -> Option<Duration> {
        self.rate.map(|rate| Duration::from_secs_f64(self.batch_records() as f64 / rate as f64))
    }

    pub(crate) fn warm_up(&self) -> Duration {
        self.warm_up.unwrap_or((self.duration / 5).min(LONGEST_WARM_UP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(flags: &str) -> LoadOptions {
        from_flags(flags)
    }

    #[test]
    fn the_default_batch_shrinks_for_large_records_and_low_rates() {
        assert_eq!(load("").batch_records(), 250);
        assert_eq!(load("--record-size 1MiB").batch_records(), 1);
        assert_eq!(load("--rate 20000").batch_records(), 20);
        assert_eq!(load("--rate 10 --batch 5").interval(), Some(Duration::from_millis(500)));
    }

    #[test]
    fn a_batch_past_the_limit_is_refused_before_it_is_built() {
        let error = load("--batch 1000000 --record-size 1GB").plan().err().unwrap();
        assert!(error.to_string().contains("8.0 MiB a batch"), "{error}");
    }
}
