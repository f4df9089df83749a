//! Putting one fault in place, and taking it away.

use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::cluster::{Cluster, SMALL_DISK_NODE};
use crate::load::TIMEOUT;
use crate::network::CLIENTS;
use crate::{Fault, Options, Result, files, rot};

/// A fault and the nodes that it hits.
pub(crate) struct Injection {
    pub fault: Fault,
    pub victims: Vec<u16>,
}

impl Injection {
    pub fn new(fault: Fault, options: &Options, rng: &mut Rng) -> Self {
        let mut victims = Vec::from_iter(1..=options.nodes);
        match fault {
            Fault::KillAll => {}
            Fault::FullDisk => victims = vec![SMALL_DISK_NODE],
            _ => {
                rng.shuffle(&mut victims);
                victims.truncate(rng.usize(1..=options.minority().max(1)));
            }
        }
        Self { fault, victims }
    }

    /// Takes the copies for a rollback: of stopped nodes, or as a snapshot of running ones would.
    pub async fn back_up(&self, cluster: &mut Cluster, rng: &mut Rng) -> Result {
        if rng.bool() {
            cluster.stop(&self.victims, Signal::TERM).await?;
        }
        cluster.signal(&self.victims, Signal::STOP)?;
        for id in &self.victims {
            files::back_up(cluster.data_dir(*id)).await?;
        }
        cluster.signal(&self.victims, Signal::CONT)
    }

    /// Returns what it has done to files.
    pub async fn begin(&self, cluster: &mut Cluster, rng: &mut Rng) -> Result<Vec<String>> {
        let victims = &self.victims;
        match self.fault {
            Fault::Kill | Fault::KillAll | Fault::Wipe | Fault::CutFile | Fault::DeleteFile | Fault::RollBack => {
                cluster.stop(victims, Signal::KILL).await?
            }
            Fault::Restart | Fault::FlipStopped => cluster.stop(victims, Signal::TERM).await?,
            Fault::Pause => cluster.signal(victims, Signal::STOP)?,
            Fault::FlipRunning => {}
            Fault::Partition | Fault::OneWay => self.cut_off(cluster, rng)?,
            Fault::FullDisk => fill_disk(cluster, rng).await?,
        }
        let tamper = match self.fault {
            Fault::Wipe => return victims.iter().try_for_each(|id| cluster.wipe(*id)).map(|()| Vec::new()),
            Fault::FlipStopped | Fault::FlipRunning => rot::flip,
            Fault::CutFile => files::cut,
            Fault::DeleteFile => files::delete,
            Fault::RollBack => files::roll_back,
            _ => return Ok(Vec::new()),
        };
        // Flipped bytes must be repaired in place.
        cluster.suspects.extend(victims.iter().filter(|_| !self.flips()));
        victims.iter().map(|id| tamper(&cluster.data_dir(*id), rng)).collect()
    }

    /// Takes the fault away, and starts its victims without waiting for them.
    pub fn end(&self, cluster: &mut Cluster) -> Result {
        match (self.fault, &mut cluster.network, &cluster.small_disk) {
            (Fault::Pause, ..) => cluster.signal(&self.victims, Signal::CONT)?,
            (Fault::Partition | Fault::OneWay, Some(network), _) => network.heal()?,
            (Fault::FullDisk, _, Some(disk)) => disk.free()?,
            _ => {}
        }
        cluster.launch(&self.victims)
    }

    pub fn flips(&self) -> bool {
        matches!(self.fault, Fault::FlipStopped | Fault::FlipRunning)
    }

    fn cut_off(&self, cluster: &mut Cluster, rng: &mut Rng) -> Result {
        let (victims, fault, mut others) = (&self.victims, self.fault, cluster.ids());
        others.retain(|id| !victims.contains(id));
        others.extend(rng.bool().then_some(CLIENTS));
        let outward = rng.bool();
        let network = cluster.network.as_mut().expect("the fault is possible");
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
}

async fn fill_disk(cluster: &mut Cluster, rng: &mut Rng) -> Result {
    cluster.small_disk.as_ref().expect("the fault is possible").fill()?;
    // A running node has allocated space ahead, and may not notice. One that starts needs a new file.
    if rng.bool() {
        cluster.stop(&[SMALL_DISK_NODE], Signal::TERM).await?;
        cluster.start().await?;
    }
    sleep(2 * TIMEOUT).await;
    Ok(())
}
