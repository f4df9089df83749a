//! A node's log. Threads queue their lines, and one thread of its own writes them to standard error.

mod filter;
mod limit;
mod line;
mod queue;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub use self::filter::Filter;
use self::line::{Line, Style};
pub use self::queue::Losses;
use self::queue::Queue;

/// How long an ending process waits for standard error to take its last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The target of the lines that tell who did what. A count cannot stand for those, so they have no rate limit.
const AUDIT: &str = "corelog::audit";

static QUEUE: OnceLock<Arc<Queue>> = OnceLock::new();

/// How lines are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Flushes the log when it is dropped.
pub struct Logging(Arc<Queue>);

impl Drop for Logging {
    fn drop(&mut self) {
        self.0.flush(FLUSH_TIMEOUT);
    }
}

/// Starts the log of this process. From then on a panic is a line of it too.
pub fn start(filter: Filter, format: Format) -> Logging {
    let style = match format {
        Format::Json => Style::Json,
        Format::Text if io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none() => Style::Colour,
        Format::Text => Style::Plain,
    };
    let queue = QUEUE.get_or_init(Arc::default).clone();
    let (written, panicking) = (queue.clone(), queue.clone());
    let writer = thread::Builder::new().name("log".to_owned());
    writer.spawn(move || written.write_to(style, io::stderr())).expect("a process can start its second thread");
    tracing::subscriber::set_global_default(subscriber(filter, queue.clone())).expect("the log starts once");
    // The usual hook writes to standard error itself. If that is blocked, the broken node would never exit.
    panic::set_hook(Box::new(move |panic| {
        let mut line = Line::new(tracing::Level::ERROR, module_path!(), panic);
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            line.add_text("backtrace", backtrace);
        }
        panicking.push_last(line);
        panicking.flush(FLUSH_TIMEOUT);
    }));
    Logging(queue)
}

/// The lines that have not been written.
pub fn losses() -> Losses {
    QUEUE.get().map(|queue| queue.losses()).unwrap_or_default()
}

fn subscriber(filter: Filter, queue: Arc<Queue>) -> impl Subscriber {
    tracing_subscriber::registry().with(QueueLayer(queue)).with(filter.0)
}

struct QueueLayer(Arc<Queue>);

impl<S: Subscriber> Layer<S> for QueueLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        match event.metadata().target() {
            AUDIT => self.0.push_audit(Line::of(event)),
            _ => self.0.offer(event.metadata().callsite(), Instant::now(), || Line::of(event)),
        }
    }
}

#[cfg(test)]
mod tests;
