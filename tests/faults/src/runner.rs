//! Rounds of faults that overlap, each followed by a full recovery.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;
use std::time::{Duration, Instant};

use corelog_client::ClusterStatus;
use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, PATIENCE};
use crate::injector::Injection;
use crate::load::{Load, TIMEOUT};
use crate::{Fault, Options, Report, Result};

/// The records of each partition that are read again after each round.
const REREAD: u64 = 1000;
/// Nodes write down their peers' progress once a second, and a second fault may kill them all.
const REMEMBERING: Duration = Duration::from_secs(2);

struct Runner<'a> {
    options: &'a Options,
    cluster: Cluster,
    load: &'a Load,
    began: Instant,
    report: Report,
}

pub(crate) async fn run(options: &Options, root: &Path) -> Result<Report> {
    let mut cluster = Cluster::new(options, root)?;
    cluster.start().await?;
    let load = Load::prepare(&cluster.servers(), &cluster.security, options).await?;
    let mut runner = Runner { options, cluster, load: &load, began: Instant::now(), report: Report::default() };
    tokio::select! {
        failed = load.run() => failed?,
        done = runner.drive() => done?,
    }
    let records = load.ledger.borrow().close()?;
    runner.cluster.stop(&runner.cluster.ids(), Signal::TERM).await?;
    Ok(Report { elapsed: runner.began.elapsed(), records, refusals: runner.cluster.refusals, ..runner.report })
}

impl Runner<'_> {
    async fn drive(&mut self) -> Result {
        let (mut rng, kinds) = (Rng::with_seed(self.options.seed), Fault::possible(self.options));
        if kinds.is_empty() {
            fail!("every fault is skipped; leave at least one");
        }
        self.recover().await?;
        let mut deck = Vec::new();
        while self.began.elapsed() < self.options.duration || self.report.faults.len() < kinds.len() {
            if deck.is_empty() {
                deck.clone_from(&kinds);
                rng.shuffle(&mut deck);
            }
            let fault = deck.pop().expect("the deck was refilled");
            if self.began.elapsed() >= self.options.duration && self.report.faults.contains_key(&fault) {
                continue;
            }
            // How many numbers a fault draws depends on the files, which must not change the later faults.
            self.play_round(fault, &kinds, &mut rng.fork()).await?;
            self.load.reread(REREAD).await?;
        }
        self.drain().await
    }

    /// One fault, mostly with a second one on top, and the recovery from both.
    async fn play_round(&mut self, fault: Fault, kinds: &[Fault], rng: &mut Rng) -> Result {
        let first = Injection::new(fault, self.options, rng);
        let second = rng.choice(Vec::from_iter(kinds.iter().filter(|second| second.may_overlap(fault))));
        let second = second.filter(|_| rng.u8(..3) > 0).map(|second| Injection::new(*second, self.options, rng));
        let (ends_early, rng) = (rng.bool(), &mut rng.fork());
        if fault == Fault::RollBack {
            first.back_up(&mut self.cluster, rng).await?;
            self.recover().await?;
            sleep(REMEMBERING).await;
        }
        self.begin(&first, rng).await?;
        if fault == Fault::FlipStopped {
            self.find_damage(&first.victims).await?;
        }
        self.endure(first.victims.len(), rng).await?;
        let mut in_place = vec![&first];
        if let Some(second) = &second {
            // The second then meets the victims of the first as they start, catch up or repair.
            if ends_early {
                in_place.drain(..).try_for_each(|first| first.end(&mut self.cluster))?;
                sleep(Duration::from_millis(rng.u64(..500))).await;
            }
            self.begin(second, rng).await?;
            self.report.overlaps += 1;
            self.endure(BTreeSet::from_iter(first.victims.iter().chain(&second.victims)).len(), rng).await?;
            in_place.insert(rng.usize(..=in_place.len()), second);
        }
        for injection in in_place {
            injection.end(&mut self.cluster)?;
            sleep(Duration::from_millis(rng.u64(..500))).await;
        }
        if fault == Fault::RollBack {
            self.cluster.await_refusals().await?;
        } else if first.flips() || !self.cluster.suspects.is_empty() {
            self.await_repair(&first.victims).await?;
        }
        self.recover().await?;
        self.cluster.suspects.clear();
        Ok(())
    }

    async fn begin(&mut self, injection: &Injection, rng: &mut Rng) -> Result {
        self.say(format_args!("{} {:?}", injection.fault, injection.victims));
        // The nodes are idle between two ticks of the load, and a fault is worth most in the middle of a write. The
        // producers stand still while an earlier fault keeps their buffers full.
        _ = timeout(TIMEOUT, self.load.sending.notified()).await;
        sleep(Duration::from_micros(rng.u64(..3000))).await;
        for deed in injection.begin(&mut self.cluster, rng).await? {
            self.say(format_args!("  {deed}"));
            self.report.flipped_sectors += u64::from(injection.flips());
        }
        *self.report.faults.entry(injection.fault).or_default() += 1;
        Ok(())
    }

    /// Leaves a fault in place: for a moment, past the clients' timeout, or until the majority has gone on.
    async fn endure(&mut self, victims: usize, rng: &mut Rng) -> Result {
        let brief = Duration::from_millis(rng.u64(..1500));
        let has_majority = victims <= self.options.minority();
        // Only a long outage of the majority makes records fail.
        let is_long = rng.u8(..6) < if has_majority { 1 } else { 3 };
        sleep(if is_long { TIMEOUT + brief } else { brief }).await;
        if has_majority && rng.u8(..4) > 0 {
            self.await_progress().await?;
        }
        Ok(())
    }

    /// Only a stopped node can be inspected, and a stop cuts its scrub short. So each try gives it twice the time.
    async fn await_repair(&mut self, victims: &[u16]) -> Result {
        let mut allowed = Duration::from_secs(3);
        loop {
            self.recover().await?;
            sleep(allowed).await;
            self.cluster.stop(victims, Signal::TERM).await?;
            match self.find_damage(victims).await? {
                None => return Ok(()),
                Some(damage) if allowed > PATIENCE => fail!("{victims:?} is not repaired after {allowed:?}:\n{damage}"),
                Some(_) => allowed *= 2,
            }
        }
    }

    async fn find_damage(&mut self, victims: &[u16]) -> Result<Option<String>> {
        for id in victims {
            if let Some(damage) = self.cluster.find_damage(*id).await? {
                self.report.damage_found += 1;
                return Ok(Some(damage));
            }
        }
        Ok(None)
    }

    async fn recover(&mut self) -> Result {
        self.cluster.start().await?;
        self.await_progress().await?;
        let is_whole = |status: ClusterStatus| {
            status.leaderless == 0 && status.under_replicated == 0 && status.nodes.iter().all(|node| node.alive)
        };
        let whole = async || self.load.client.cluster_status().await.is_ok_and(is_whole);
        self.cluster.wait_until("every replica is in sync", whole).await
    }

    /// In every partition, a record sent from now on is acknowledged, and reaches the group and the reader.
    async fn await_progress(&mut self) -> Result {
        let ledger = &self.load.ledger;
        let first = ledger.borrow().sent();
        let acknowledged = || ledger.borrow().acknowledged_since(first);
        self.cluster.wait_until("every partition takes records", async || acknowledged().is_some()).await?;
        let ends = acknowledged().expect("it was waited for");
        self.cluster.wait_until("new records are delivered", async || ledger.borrow().is_delivered(ends)).await
    }

    async fn drain(&mut self) -> Result {
        self.say("reading everything again");
        let ledger = &self.load.ledger;
        self.load.producing.set(false);
        self.cluster.wait_until("every record has its outcome", async || ledger.borrow().is_settled()).await?;
        let ends = self.load.reread(u64::MAX).await?;
        self.cluster.wait_until("all records are delivered", async || ledger.borrow().is_delivered(ends)).await
    }

    fn say(&self, what: impl Display) {
        eprintln!("{:7.1} s  {what}", self.began.elapsed().as_secs_f64());
    }
}
