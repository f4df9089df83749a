//! What the code under test says through `tracing`: logs in virtual time, and counts of rare branches.
//!
//! One subscriber serves the process, and keeps its state by thread, since each world lives on one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::sync::Once;

use corelog_runtime::sim::Simulation;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::applied;

/// Names the most detailed level to print.
const LOG_VARIABLE: &str = "CORELOG_SIM_LOG";
const BRANCH: &str = "branch";
const AUDIT: &str = "corelog::audit";

thread_local! {
    static SIMULATION: RefCell<Weak<Simulation>> = RefCell::default();
    static LABEL: RefCell<Option<Rc<str>>> = RefCell::default();
    static BRANCHES: RefCell<BTreeMap<String, u64>> = RefCell::default();
    static AUDIT_LINES: RefCell<Vec<String>> = RefCell::default();
    static SIGHTINGS: RefCell<Vec<Sighting>> = RefCell::default();
    static WARNINGS: RefCell<Option<Vec<String>>> = RefCell::default();
}

/// Forgets the warnings so far, and keeps those that this thread's world logs from now on.
pub fn keep_warnings() {
    WARNINGS.set(Some(Vec::new()));
}

/// The warnings since [`keep_warnings`].
pub fn warnings() -> Vec<String> {
    WARNINGS.with_borrow(Clone::clone).expect("the warnings are being kept")
}

/// The loop of a shard has reached a branch.
pub(crate) struct Sighting {
    pub node: u32,
    pub name: String,
    pub fields: String,
}

/// The sightings since this was last called.
pub(crate) fn take_sightings() -> Vec<Sighting> {
    SIGHTINGS.take()
}

/// The node of the first of them that is `wanted`.
pub(crate) fn sighted(wanted: impl Fn(&Sighting) -> bool) -> Option<u32> {
    SIGHTINGS.with_borrow(|sightings| sightings.iter().find(|sighting| wanted(sighting)).map(|it| it.node))
}

/// How often each `tracing::debug!(target: "branch", "name")` was reached in this thread's latest world.
pub fn branches() -> BTreeMap<String, u64> {
    BRANCHES.with_borrow(Clone::clone)
}

/// What the nodes of this thread's latest world have written to the audit log since this was last called.
pub fn take_audit_lines() -> Vec<String> {
    AUDIT_LINES.take()
}

/// Drops what this thread has noted of each branch and applied entry, for tests that count the heap.
pub fn forget_history() {
    applied::forget();
    SIGHTINGS.take();
}

pub(crate) fn follow(simulation: &Rc<Simulation>) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let level = std::env::var(LOG_VARIABLE).map_or(LevelFilter::OFF, |level| {
            level.parse().unwrap_or_else(|_| panic!("{LOG_VARIABLE} is `{level}`; use warn, info, debug or trace"))
        });
        let recorded = [BRANCH, AUDIT, applied::TARGET].map(|target| (target, LevelFilter::TRACE));
        let filter = Targets::new().with_default(level.max(LevelFilter::WARN)).with_targets(recorded);
        let subscriber = tracing_subscriber::registry().with(Recorder { level }).with(filter);
        tracing::subscriber::set_global_default(subscriber).expect("nothing else subscribes in a simulation");
    });
    SIMULATION.set(Rc::downgrade(simulation));
    LABEL.take();
    WARNINGS.take();
    BRANCHES.take();
    AUDIT_LINES.take();
    applied::forget();
    SIGHTINGS.take();
}

/// Puts `label` on what `future` logs.
pub(crate) fn labelled<T>(label: Rc<str>, future: impl Future<Output = T>) -> impl Future<Output = T> {
    let mut future = Box::pin(future);
    poll_fn(move |cx| {
        let outer = LABEL.replace(Some(label.clone()));
        let poll = future.as_mut().poll(cx);
        LABEL.set(outer);
        poll
    })
}

struct Recorder {
    /// The most detailed level that is printed.
    level: LevelFilter,
}

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if event.metadata().target() == applied::TARGET {
            return applied::note(event);
        }
        let (metadata, mut text) = (event.metadata(), Text::default());
        event.record(&mut text);
        if *metadata.level() <= self.level {
            let now = SIMULATION.with_borrow(Weak::upgrade).map_or(0.0, |simulation| simulation.now().as_secs_f64());
            let label = LABEL.with_borrow(Clone::clone).unwrap_or_else(|| "-".into());
            let (level, target, Text { message, fields }) = (metadata.level(), metadata.target(), &text);
            eprintln!("{now:11.6} {label:9} {level:5} {target}: {message}{fields}");
        }
        if *metadata.level() == Level::WARN {
            WARNINGS.with_borrow_mut(|kept| kept.iter_mut().for_each(|kept| kept.push(text.message.clone())));
        }
        if metadata.target() == AUDIT {
            AUDIT_LINES.with_borrow_mut(|lines| lines.push(text.message + &text.fields));
        } else if metadata.target() == BRANCH {
            let Text { message: name, fields } = text;
            BRANCHES.with_borrow_mut(|branches| *branches.entry(name.clone()).or_default() += 1);
            let node =
                LABEL.with_borrow(|label| label.as_ref()?.strip_prefix("node ")?.split('/').next()?.parse().ok());
            SIGHTINGS.with_borrow_mut(|sightings| sightings.extend(node.map(|node| Sighting { node, name, fields })));
        }
    }
}

#[derive(Default)]
struct Text {
    message: String,
    fields: String,
}

impl Visit for Text {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let written = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.fields, " {name}={value:?}"),
        };
        written.expect("a string takes any text");
    }
}
