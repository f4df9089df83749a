//! Telling the service manager how the node stands.
//!
//! `READY=1` means that the ports are bound and every shard has replayed its store. It cannot wait for a metadata
//! leader, which needs other nodes: whoever starts three nodes one after another would wait for ever at the first.
//! `STATUS=` and `/ready` tell the rest.

use std::sync::{Arc, Once};
use std::time::Duration;
use std::{env, fs, process, thread};

use corelog_node::Node;
use corelog_runtime::Io;
use sd_notify::NotifyState;

/// The pause between two looks at the node.
const PERIOD: Duration = Duration::from_millis(100);
/// How long a recovery may go without using the disk.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(60);

/// Reports on the node until it stops, if a service manager listens.
pub fn watch<I: Io>(node: Arc<Node<I>>)
where
    Node<I>: Send + Sync,
{
    if env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let mut reporter = Reporter::new(watchdog_timeout());
    let watching = thread::Builder::new().name("supervisor".to_owned()).spawn(move || {
        while !node.is_stopping() {
            let started = node.has_started();
            let disk_bytes = if started { None } else { disk_bytes() };
            send(&reporter.report(Sample { started, ready: node.is_ready(), pulse: node.pulse(), disk_bytes }));
            thread::sleep(PERIOD);
        }
        stopping();
    });
    if let Err(error) = watching {
        tracing::error!("cannot start the thread that reports to the service manager: {error}");
    }
}

/// Says once that the node is on its way out.
pub fn stopping() {
    static SAID: Once = Once::new();
    SAID.call_once(|| send(&[NotifyState::Stopping, NotifyState::Status("Stopping")]));
}

fn send(states: &[NotifyState<'_>]) {
    static WARNED: Once = Once::new();
    if !states.is_empty()
        && let Err(error) = sd_notify::notify(false, states)
    {
        WARNED.call_once(|| tracing::warn!("cannot reach the service manager at NOTIFY_SOCKET: {error}"));
    }
}

/// `WATCHDOG_PID` is optional, though the sd-notify crate insists on it.
fn watchdog_timeout() -> Option<Duration> {
    let number = |name| env::var(name).ok()?.parse::<u64>().ok();
    let is_ours = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(process::id()));
    number("WATCHDOG_USEC").filter(|_| is_ours).map(Duration::from_micros)
}

/// What the process has read from and written to disks, if the kernel counts it.
fn disk_bytes() -> Option<u64> {
    let counters = fs::read_to_string("/proc/self/io").ok()?;
    let counter = |name| counters.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
    Some(counter("read_bytes:")? + counter("write_bytes:")?)
}

/// One look at the node.
struct Sample {
    started: bool,
    ready: bool,
    pulse: Vec<u64>,
    disk_bytes: Option<u64>,
}

/// Decides what there is to tell.
#[derive(Default)]
struct Reporter {
    /// How many samples pass between two meals of the watchdog, if there is one.
    feed_every: Option<u128>,
    since_fed: u128,
    /// The pulse at the last meal.
    fed_at: Vec<u64>,
    announced: bool,
    status: &'static str,
    disk_bytes: Option<u64>,
}

impl Reporter {
    fn new(watchdog: Option<Duration>) -> Self {
        Self { feed_every: watchdog.map(|timeout| timeout.as_micros() / 4 / PERIOD.as_micros()), ..Self::default() }
    }

    fn report(&mut self, sample: Sample) -> Vec<NotifyState<'static>> {
        let mut states = Vec::new();
        // No loop runs before the node has found its cluster.
        let meeting = sample.pulse.iter().all(|beats| *beats == 0);
        let status = match sample {
            Sample { started: false, .. } => "Recovering the data directory",
            Sample { ready: true, .. } => "Serving",
            _ if meeting => "Waiting for the other nodes, to found or join the cluster",
            _ => "Not serving: starting replicas, or waiting for a metadata leader",
        };
        if std::mem::replace(&mut self.status, status) != status {
            states.push(NotifyState::Status(status));
        }
        if !sample.started {
            // A recovery gets all the time that it uses, but one that hangs runs into the start's timeout.
            let before = std::mem::replace(&mut self.disk_bytes, sample.disk_bytes);
            if sample.disk_bytes.is_none() || sample.disk_bytes != before {
                states.push(NotifyState::ExtendTimeoutUsec(RECOVERY_PATIENCE.as_micros() as u32));
            }
            return states;
        }
        if !std::mem::replace(&mut self.announced, true) {
            states.push(NotifyState::Ready);
        }
        self.since_fed += 1;
        self.fed_at.resize(sample.pulse.len(), 0);
        let all_turn = sample.pulse.iter().zip(&self.fed_at).all(|(now, then)| now > then);
        if self.feed_every.is_some_and(|every| self.since_fed >= every) && (meeting || all_turn) {
            (self.since_fed, self.fed_at) = (0, sample.pulse);
            states.push(NotifyState::Watchdog);
        }
        states
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tells(reporter: &mut Reporter, sample: Sample, word: &str) -> bool {
        reporter.report(sample).iter().any(|state| state.to_string().starts_with(word))
    }

    fn recovering(disk_bytes: u64) -> Sample {
        Sample { started: false, ready: false, pulse: vec![0, 0], disk_bytes: Some(disk_bytes) }
    }

    fn running(pulse: [u64; 2]) -> Sample {
        Sample { started: true, ready: false, pulse: pulse.into(), disk_bytes: None }
    }

    #[test]
    fn a_recovery_gets_more_time_only_while_it_uses_the_disk() {
        let mut reporter = Reporter::new(None);
        let extended = [1, 2, 2, 3].map(|bytes| tells(&mut reporter, recovering(bytes), "EXTEND_TIMEOUT_USEC="));
        assert_eq!(extended, [true, true, false, true]);
    }

    #[test]
    fn readiness_is_told_once_and_only_after_the_recovery() {
        let mut reporter = Reporter::new(None);
        let told = [recovering(1), running([0, 0]), running([1, 1])].map(|it| tells(&mut reporter, it, "READY=1"));
        assert_eq!(told, [false, true, false]);
    }

    #[test]
    fn one_shard_that_stands_still_starves_the_watchdog() {
        let mut reporter = Reporter::new(Some(4 * PERIOD));
        let pulses = [[0, 0], [1, 0], [2, 1], [3, 1], [4, 1], [4, 2]];
        let fed = pulses.map(|pulse| tells(&mut reporter, running(pulse), "WATCHDOG=1"));
        assert_eq!(fed, [true, false, true, false, false, true]);
    }
}
