//! One fault after another, each followed by a full recovery.

use std::fmt::Display;
use std::path::Path;
use std::time::{Duration, Instant};

use corelog_client::ClusterStatus;
use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::cluster::{Cluster, PATIENCE, SMALL_DISK_NODE};
use crate::load::{Load, TIMEOUT};
use crate::network::CLIENTS;
use crate::{Fault, Options, Report, Result, rot};

/// The records of each partition that are read again after each fault.
const REREAD: u64 = 1000;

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
    Ok(Report { elapsed: runner.began.elapsed(), records, ..runner.report })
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
            // How many numbers a fault draws depends on the files, which must not change the later faults.
            self.inject(fault, &mut rng.fork()).await?;
            self.recover().await?;
            self.load.reread(REREAD).await?;
            *self.report.faults.entry(fault).or_default() += 1;
        }
        self.drain().await
    }

    async fn inject(&mut self, fault: Fault, rng: &mut Rng) -> Result {
        let victims = &self.choose_victims(fault, rng);
        self.say(format_args!("{fault} {victims:?}"));
        // The nodes are idle between two ticks of the load, and a fault is worth most in the middle of a write.
        self.load.sending.notified().await;
        sleep(Duration::from_micros(rng.u64(..3000))).await;
        match fault {
            Fault::Kill | Fault::KillAll => self.cluster.stop(victims, Signal::KILL).await?,
            Fault::Restart => self.cluster.stop(victims, Signal::TERM).await?,
            Fault::Pause => self.cluster.signal(victims, Signal::STOP)?,
            Fault::Wipe => {
                self.cluster.stop(victims, Signal::KILL).await?;
                victims.iter().try_for_each(|id| self.cluster.wipe(*id))?;
            }
            Fault::FlipStopped | Fault::FlipRunning => return self.damage(victims, fault, rng).await,
            Fault::Partition | Fault::OneWay => self.cut_off(victims, fault, rng)?,
            Fault::FullDisk => self.fill_disk(rng).await?,
        }
        self.endure(victims.len(), rng).await?;
        match (fault, &mut self.cluster.network, &self.cluster.small_disk) {
            (Fault::Pause, ..) => self.cluster.signal(victims, Signal::CONT),
            (Fault::Partition | Fault::OneWay, Some(network), _) => network.heal(),
            (Fault::FullDisk, _, Some(disk)) => disk.free(),
            _ => Ok(()),
        }
    }

    fn choose_victims(&self, fault: Fault, rng: &mut Rng) -> Vec<u16> {
        let mut ids = self.cluster.ids();
        match fault {
            Fault::KillAll => {}
            Fault::FullDisk => ids = vec![SMALL_DISK_NODE],
            _ => {
                rng.shuffle(&mut ids);
                ids.truncate(rng.usize(1..=self.options.minority().max(1)));
            }
        }
        ids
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

    fn cut_off(&mut self, victims: &[u16], fault: Fault, rng: &mut Rng) -> Result {
        let mut others = self.cluster.ids();
        others.retain(|id| !victims.contains(id));
        others.extend(rng.bool().then_some(CLIENTS));
        let outward = rng.bool();
        let network = self.cluster.network.as_mut().expect("the fault is possible");
        for (victim, other) in victims.iter().flat_map(|victim| others.iter().map(|other| (*victim, *other))) {
            if fault == Fault::Partition || outward {
                network.block(victim, other)?;
            }
            if fault == Fault::Partition || !outward {
                network.block(other, victim)?;
            }
        }
        Ok(())
    }

    async fn fill_disk(&mut self, rng: &mut Rng) -> Result {
        self.cluster.small_disk.as_ref().expect("the fault is possible").fill()?;
        // A running node has allocated space ahead, and may not notice. One that starts needs a new file.
        if rng.bool() {
            self.cluster.stop(&[SMALL_DISK_NODE], Signal::TERM).await?;
            self.cluster.start().await?;
        }
        sleep(2 * TIMEOUT).await;
        Ok(())
    }

    /// The victims are never killed before their repair, so no flipped byte can pass for a torn write.
    async fn damage(&mut self, victims: &[u16], fault: Fault, rng: &mut Rng) -> Result {
        if fault == Fault::FlipStopped {
            self.cluster.stop(victims, Signal::TERM).await?;
        }
        for id in victims {
            let place = rot::flip(&self.cluster.data_dir(*id), rng)?;
            self.say(format_args!("  flipped bytes in {place}"));
            self.report.flipped_sectors += 1;
        }
        if fault == Fault::FlipStopped && self.find_damage(victims).await?.is_none() {
            return Ok(());
        }
        self.await_repair(victims).await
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
