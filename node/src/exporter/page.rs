//! Prometheus's text format.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use corelog_runtime::Io;
use corelog_store::Latencies;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

/// The families of one scrape.
#[derive(Default)]
pub(super) struct Page(Vec<Family>);

/// The series of one metric.
#[derive(Debug)]
pub(super) struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Vec<(&'static str, String)>, Value)>,
}

#[derive(Debug)]
pub(super) enum Value {
    Count(u64),
    Seconds(Duration),
    /// The sum, and each bucket's upper bound in seconds with its own count.
    Histogram(Duration, Vec<(f64, u64)>),
}

impl Page {
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Counter)
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Gauge)
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Histogram)
    }

    fn family(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Family {
        self.0.push(Family { name, help, kind, series: Vec::new() });
        self.0.last_mut().expect("it was just added")
    }

    /// The shard's loop gets its turn after each family.
    pub async fn encode<I: Io>(self, io: &I) -> Bytes {
        let mut out = String::new();
        for family in self.0 {
            family.write(&mut out);
            io.yield_now().await;
        }
        out.into()
    }
}

impl Family {
    pub fn put(&mut self, labels: &[(&'static str, &dyn fmt::Display)], value: impl Into<Value>) {
        let labels = labels.iter().map(|(key, value)| (*key, escaped(&value.to_string()))).collect();
        self.series.push((labels, value.into()));
    }

    /// Adds the one series without labels, if its value is known.
    pub fn set(&mut self, value: Option<impl Into<Value>>) {
        self.series.extend(value.map(|value| (Vec::new(), value.into())));
    }

    /// Adds a series for each value of one label.
    pub fn by(&mut self, key: &'static str, series: impl IntoIterator<Item = (impl fmt::Display, impl Into<Value>)>) {
        series.into_iter().for_each(|(label, value)| self.put(&[(key, &label)], value));
    }

    fn write(self, out: &mut String) {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        text::encode_registry(out, &registry).expect("a string takes any text");
    }
}

impl Collector for Family {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = encoder.encode_descriptor(self.name, self.help, None, self.kind)?;
        for (labels, value) in &self.series {
            if labels.is_empty() {
                value.encode(&mut family)?;
            } else {
                value.encode(&mut family.encode_family(labels)?)?;
            }
        }
        Ok(())
    }
}

impl Value {
    /// Counters are written as gauges are, under their whole name. The library would put `_total` on the series but
    /// not on the type line, which only readers of OpenMetrics understand.
    fn encode(&self, encoder: &mut MetricEncoder) -> fmt::Result {
        match self {
            Self::Count(count) => encoder.encode_gauge(&i64::try_from(*count).unwrap_or(i64::MAX)),
            Self::Seconds(time) => encoder.encode_gauge(&time.as_secs_f64()),
            Self::Histogram(sum, buckets) => {
                let count = buckets.iter().map(|(_, count)| count).sum();
                encoder.encode_histogram::<NoLabelSet>(sum.as_secs_f64(), count, buckets, None)
            }
        }
    }
}

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<bool> for Value {
    fn from(holds: bool) -> Self {
        Self::Count(holds.into())
    }
}

impl From<Duration> for Value {
    fn from(time: Duration) -> Self {
        Self::Seconds(time)
    }
}

impl From<Latencies> for Value {
    fn from(latencies: Latencies) -> Self {
        let bounds = Latencies::BOUNDS.iter().map(Duration::as_secs_f64).chain([f64::MAX]);
        Self::Histogram(latencies.total, bounds.zip(latencies.buckets).collect())
    }
}

/// The library writes a label's value as it is. The format has no escape for control characters but the newline.
fn escaped(value: &str) -> String {
    let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    // Spelled out, so that two names which differ only there do not share a series.
    value.chars().map(|c| if c.is_control() { format!("\\{}", c.escape_unicode()) } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_quotes_or_its_line() {
        let (mut page, mut out) = (Page::default(), String::new());
        page.counter("a_total", "A.").by("rack", [("x\"} 1\nb \\\u{1b}", u64::MAX)]);
        page.0.remove(0).write(&mut out);
        let series = format!("a_total{{rack=\"x\\\"}} 1\\nb \\\\\\\\u{{1b}}\"}} {}", i64::MAX);
        assert_eq!(out, format!("# HELP a_total A.\n# TYPE a_total counter\n{series}\n"));
    }
}
