//! `corelog produce` from a file and `corelog consume` into one, each from its start to its exit.

use std::borrow::Cow;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::time::{Duration, Instant};

use corelog_client::Compression;
use corelog_launcher::{self as launcher, Process};
use serde::{Deserialize, Serialize};

use super::calls::Records;
use super::{NODE_FLAGS, throughput};
use crate::corpus::Corpus;
use crate::suite::cluster::Cluster;
use crate::suite::harness::Harness;
use crate::{Error, Result};

/// Short, for it is the resolution of the times.
const EXIT_POLL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Lines,
    Json,
}

/// What a line of JSON is written with, and checked for.
#[derive(Serialize, Deserialize)]
struct JsonLine<'a> {
    value: Cow<'a, str>,
}

/// The count of some values and the sum of their hashes. It ignores their order, as partitions are read in any.
#[derive(Default, PartialEq)]
struct Digest {
    values: u64,
    sum: u64,
}

pub(in crate::suite::workloads) async fn commands(harness: &Harness) -> Result {
    for (name, size) in [("100 B", 100), ("10 kB", 10_000)] {
        let records = Records::new(Corpus::Json, size, harness.options.bytes(150_000_000));
        for (format, codecs) in [(Format::Lines, &Compression::ALL[..]), (Format::Json, &[Compression::None])] {
            let cluster = harness.cluster(NODE_FLAGS).await?;
            let (input, sent) = format.write(harness, &records).map_err(Error::doing("write the input"))?;
            let (input_flag, output_flag) = if format == Format::Json { ("json", "--json") } else { ("lines", "") };
            for codec in codecs.iter().map(|codec| codec.name()) {
                let topic = cluster.topic(8).await?.name;
                let output =
                    tempfile::tempfile_in(&harness.root).map_err(Error::doing("make a file for the output"))?;
                let produce = format!("produce {topic} --input {input_flag} --compression {codec}");
                let consume = format!("consume {topic} --until-end {output_flag}");
                for (command, words) in [("produce", produce), ("consume", consume)] {
                    let time = run(harness, &cluster, &words, &input, &output).await?;
                    harness.note(throughput(
                        format!("{input_flag}, {name}, {codec}: {command}"),
                        records.bytes(),
                        time,
                    ));
                }
                if format.read(&output).map_err(Error::doing("read the output"))? != sent {
                    return Err(Error::Stalled(format!("{input_flag}, {name}, {codec}: the output is not the input")));
                }
            }
        }
    }
    Ok(())
}

async fn run(harness: &Harness, cluster: &Cluster, words: &str, mut input: &File, output: &File) -> Result<Duration> {
    let run = async {
        input.rewind()?;
        let mut command = launcher::command(&harness.program);
        command.args(words.split_whitespace()).args(["--server", &cluster.servers]);
        command.stdin(input.try_clone()?).stdout(output.try_clone()?);
        let (began, mut process) = (Instant::now(), Process(command.spawn()?));
        loop {
            match process.0.try_wait()? {
                Some(status) if status.success() => return Ok(began.elapsed()),
                Some(status) => return Err(io::Error::other(status.to_string())),
                None => tokio::time::sleep(EXIT_POLL).await,
            }
        }
    };
    run.await.map_err(Error::doing(format_args!("run `corelog {words}`")))
}

impl Format {
    fn write(self, harness: &Harness, records: &Records) -> io::Result<(File, Digest)> {
        let (mut file, mut digest) = (BufWriter::new(tempfile::tempfile_in(&harness.root)?), Digest::default());
        for value in (0..records.count).map(|number| records.value(number)) {
            digest.add(value);
            match self {
                Self::Lines => file.write_all(value)?,
                Self::Json => serde_json::to_writer(&mut file, &JsonLine { value: String::from_utf8_lossy(value) })?,
            }
            file.write_all(b"\n")?;
        }
        Ok((file.into_inner()?, digest))
    }

    fn read(self, mut file: &File) -> io::Result<Digest> {
        file.rewind()?;
        let mut digest = Digest::default();
        for line in BufReader::new(file).split(b'\n') {
            match self {
                Self::Lines => digest.add(&line?),
                Self::Json => digest.add(serde_json::from_slice::<JsonLine>(&line?)?.value.as_bytes()),
            }
        }
        Ok(digest)
    }
}

impl Digest {
    fn add(&mut self, value: &[u8]) {
        let mut hasher = DefaultHasher::new();
        hasher.write(value);
        *self = Self { values: self.values + 1, sum: self.sum.wrapping_add(hasher.finish()) };
    }
}
