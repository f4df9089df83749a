//! One line of the log, as text or as JSON.

use std::fmt::{self, Display, Write};
use std::thread::{self, Thread};
use std::time::SystemTime;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use super::AUDIT;

/// A message or a field is cut after this many bytes.
pub const TEXT_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
pub enum Style {
    Plain,
    Colour,
    Json,
}

pub struct Line {
    time: SystemTime,
    level: Level,
    thread: Thread,
    target: &'static str,
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Line {
    pub fn new(level: Level, target: &'static str, message: impl Display) -> Self {
        let (time, thread) = (SystemTime::now(), thread::current());
        Self { time, level, thread, target, message: bounded(message), fields: Vec::new() }
    }

    pub fn of(event: &Event<'_>) -> Self {
        let mut line = Self::new(*event.metadata().level(), event.metadata().target(), "");
        event.record(&mut line);
        line
    }

    pub fn add(&mut self, name: &'static str, value: impl Into<Value>) {
        self.fields.push((name, value.into()));
    }

    pub fn add_text(&mut self, name: &'static str, text: impl Display) {
        match name {
            "message" => self.message = bounded(text),
            _ => self.add(name, bounded(text)),
        }
    }

    /// Makes it the one line for `count` that the rate limit has held back.
    pub fn standing_for(mut self, count: u64) -> Self {
        self.time = SystemTime::now();
        self.add("repeats", count);
        self
    }

    /// About the memory that it holds.
    pub fn size(&self) -> usize {
        let field = |(_, value): &(&str, Value)| size_of::<(&str, Value)>() + value.as_str().map_or(0, str::len);
        size_of::<Self>() + self.message.len() + self.fields.iter().map(field).sum::<usize>()
    }

    /// The result ends in its only newline, and holds no control character that came from a message or a field.
    pub fn render(&self, style: Style) -> String {
        let time = humantime::format_rfc3339_micros(self.time.max(SystemTime::UNIX_EPOCH));
        let (level, thread) = (self.level.as_str(), self.thread.name().unwrap_or("-"));
        match style {
            Style::Plain => format!("{time} {level:>5} {thread} {}\n", self.text()),
            Style::Colour => {
                let colour = match self.level {
                    Level::ERROR => 31,
                    Level::WARN => 33,
                    Level::INFO => 32,
                    _ => 34,
                };
                format!("\x1b[2m{time}\x1b[0m \x1b[{colour}m{level:>5}\x1b[0m {thread} {}\n", self.text())
            }
            Style::Json => {
                let [thread, target, message] = [thread, self.target, &self.message].map(Value::from);
                let fields = self.fields.iter().map(|(name, value)| (name.to_string(), value.clone()));
                let (level, fields) = (level.to_lowercase(), Value::from(Map::from_iter(fields)));
                let head = format!(r#""time":"{time}","level":"{level}","thread":{thread},"target":{target}"#);
                let object = format!(r#"{{{head},"message":{message},"fields":{fields}}}"#);
                // JSON itself lets the controls above ASCII pass.
                escaped(&object, |c| format!("\\u{:04x}", u32::from(c))) + "\n"
            }
        }
    }

    fn text(&self) -> String {
        let mut text = if self.target == AUDIT { format!("audit: {}", self.message) } else { self.message.clone() };
        for (name, value) in &self.fields {
            // Quotes keep a value from passing for further fields.
            let bare = value.as_str().filter(|it| !it.is_empty() && !it.contains([' ', '"', '=']));
            text += &bare.map_or_else(|| format!(" {name}={value}"), |bare| format!(" {name}={bare}"));
        }
        escaped(&text, |c| c.escape_default().to_string())
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add_text(field.name(), format_args!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add_text(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field.name(), value);
    }
}

/// Replaces whatever could end a line, steer a terminal or turn the direction of the text.
fn escaped(text: &str, escape: fn(char) -> String) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            out += &escape(c);
        } else {
            out.push(c);
        }
    }
    out
}

fn bounded(text: impl Display) -> String {
    struct Bounded(String);

    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let fits = text.floor_char_boundary(TEXT_BYTES - self.0.len());
            self.0.push_str(&text[..fits]);
            if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }

    let mut out = Bounded(String::new());
    if write!(out, "{text}").is_err() { out.0 + "…" } else { out.0 }
}
