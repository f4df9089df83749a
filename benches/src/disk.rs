//! The disk's own durable write rate and latency, through the same I/O path as a node.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytesize::ByteSize;
use corelog_runtime::{AlignedBuf, File, Io, Monoio, SECTOR};
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::stats::Stats;
use crate::{Error, Report, Result};

const MIB: usize = 1 << 20;
/// The bytes of a block, and the writes in flight.
const SHAPES: [(usize, usize); 2] = [(MIB, 4), (SECTOR, 1)];

/// Where and how long to write.
#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct DiskOptions {
    /// A directory on the disk to measure
    #[arg(long, value_name = "DIR")]
    pub dir: PathBuf,
    /// The size of the temporary file
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    pub size: ByteSize,
    /// The longest that each of the four cases runs
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = humantime::parse_duration)]
    pub duration: Duration,
}

/// What the disk achieved.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DiskReport {
    /// The case that bounds a node's throughput: large blocks over written ones.
    #[serde(flatten)]
    pub headline: Report,
    /// All four cases.
    pub cases: Vec<DiskCase>,
}

/// One way of writing. Each write counts as a record.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DiskCase {
    /// The bytes of each write.
    pub block_bytes: usize,
    /// The writes in flight.
    pub depth: usize,
    /// `fresh` blocks were allocated and never written; `written` ones are overwritten.
    pub blocks: &'static str,
    /// The figures.
    #[serde(flatten)]
    pub report: Report,
}

/// Measures durable sequential writes, large and small, to fresh and to written blocks.
pub fn disk(options: &DiskOptions) -> Result<DiskReport> {
    if options.size.0 < MIB as u64 || options.duration.is_zero() || options.duration.as_secs() > 86_400 {
        return Err(Error::Options("give a --size of at least 1MiB, and a --duration between 1ms and 1d".to_owned()));
    }
    let cases = Monoio::run(async |io| all_cases(&io, options).await)
        .flatten()
        .map_err(|source| Error::Disk { dir: options.dir.clone(), source })?;
    Ok(DiskReport { headline: cases[1].report.clone(), cases })
}

async fn all_cases(io: &impl Io, options: &DiskOptions) -> io::Result<Vec<DiskCase>> {
    io.create_dir(&options.dir).await?;
    let mut cases = Vec::new();
    for (block_bytes, depth) in SHAPES {
        let file = scratch_file(io, options).await?;
        let capacity = options.size.0 / block_bytes as u64;
        let pass = Pass { block_bytes, depth, span: capacity, writes: capacity };
        let fresh = pass.run(&file, options.duration).await?;
        let written = Pass { span: fresh.records, writes: u64::MAX, ..pass }.run(&file, options.duration).await?;
        cases.push(DiskCase { block_bytes, depth, blocks: "fresh", report: fresh });
        cases.push(DiskCase { block_bytes, depth, blocks: "written", report: written });
    }
    Ok(cases)
}

/// Durable writes of 1 MiB, four at once, over a file that has been written whole before.
pub(crate) fn sustained_writes(options: &DiskOptions) -> Result<Report> {
    let measure = async |io: &Monoio| {
        let (file, span) = written_file(io, options).await?;
        Pass { block_bytes: MIB, depth: 4, span, writes: u64::MAX }.run(&file, options.duration).await
    };
    let report = Monoio::run(async |io| measure(&io).await).flatten();
    report.map_err(|source| Error::Disk { dir: options.dir.clone(), source })
}

/// The rate of direct reads of `block_bytes`, in MiB a second, from a file that has just been written.
pub(crate) fn read_rate(options: &DiskOptions, block_bytes: usize, depth: usize, random: bool) -> Result<f64> {
    let measure = async |io: &Monoio| {
        let (file, written) = written_file(io, options).await?;
        let (start, reads, places) = (Instant::now(), Cell::new(0), written * MIB as u64 / block_bytes as u64);
        let lane = async |_| {
            while start.elapsed() < options.duration {
                let turn = reads.replace(reads.get() + 1);
                let place = if random { fastrand::u64(..places) } else { turn % places };
                file.read_at(place * block_bytes as u64, block_bytes).await?;
            }
            io::Result::Ok(())
        };
        try_join_all((0..depth).map(lane)).await?;
        Ok((reads.get() * block_bytes as u64) as f64 / MIB as f64 / start.elapsed().as_secs_f64())
    };
    let rate = Monoio::run(async |io| measure(&io).await).flatten();
    rate.map_err(|source| Error::Disk { dir: options.dir.clone(), source })
}

/// A file, and how many MiB of it could be written in ten times the duration.
async fn written_file<I: Io>(io: &I, options: &DiskOptions) -> io::Result<(I::File, u64)> {
    let (file, blocks) = (scratch_file(io, options).await?, options.size.0 / MIB as u64);
    let fill = Pass { block_bytes: MIB, depth: 4, span: blocks, writes: blocks };
    let written = fill.run(&file, options.duration * 10).await?.records;
    Ok((file, written))
}

async fn scratch_file<I: Io>(io: &I, options: &DiskOptions) -> io::Result<I::File> {
    let path = options.dir.join(format!("corelog-bench-{:016x}", io.random()));
    let file = io.create(&path).await?;
    // Without a name the file goes away however this process ends.
    io.remove(&path).await?;
    file.allocate(options.size.0).await?;
    Ok(file)
}

/// At most `writes` sequential writes, which wrap around after `span` blocks.
struct Pass {
    block_bytes: usize,
    depth: usize,
    span: u64,
    writes: u64,
}

impl Pass {
    async fn run(&self, file: &impl File, duration: Duration) -> io::Result<Report> {
        let buffers: Vec<_> = (0..self.depth).map(|_| noise(self.block_bytes)).collect();
        let start = Instant::now();
        let (next, stats) = (Cell::new(0), RefCell::new(Stats::new(start, Duration::ZERO, duration)));
        let lane = async |mut buffer| {
            while next.get() < self.writes && (next.get() == 0 || start.elapsed() < duration) {
                let block = next.replace(next.get() + 1) % self.span;
                let began = Instant::now();
                let written;
                (written, buffer) = file.write_at(block * self.block_bytes as u64, buffer).await;
                written?;
                let (now, mut stats) = (Instant::now(), stats.borrow_mut());
                stats.count(now, 1, self.block_bytes as u64);
                stats.time(began, now);
            }
            io::Result::Ok(())
        };
        try_join_all(buffers.into_iter().map(lane)).await?;
        Ok(Report { timeline: Vec::new(), percentiles: Vec::new(), ..stats.into_inner().report(Instant::now()) })
    }
}

fn noise(len: usize) -> AlignedBuf {
    let mut buffer = AlignedBuf::zeroed(len);
    fastrand::fill(&mut buffer);
    buffer
}

impl fmt::Display for DiskReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BLOCK     DEPTH  BLOCKS      MIB/S  WRITES/S  LATENCY")?;
        for DiskCase { block_bytes, depth, blocks, report } in &self.cases {
            let (block, Report { mib_per_s, records_per_s, latency_us, .. }) = (ByteSize(*block_bytes as u64), report);
            write!(f, "\n{block:<8}  {depth:<5}  {blocks:<7}  {mib_per_s:>8.1}  {records_per_s:>8.0}  {latency_us}")?;
        }
        Ok(())
    }
}
