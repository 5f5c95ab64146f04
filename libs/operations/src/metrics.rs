//! Metrics are gathered afresh for each scrape, so they cost nothing in between and vanish with their subject.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

/// The upper bounds of a [`Histogram`]'s buckets, in microseconds.
const BOUNDS: [u64; 12] =
    [100, 250, 1000, 2500, 10_000, 25_000, 100_000, 250_000, 1_000_000, 2_500_000, 10_000_000, 60_000_000];

pub type Labels = Vec<(&'static str, String)>;

pub fn label(name: &'static str, value: impl ToString) -> (&'static str, String) {
    (name, value.to_string())
}

/// Durations. Unlike the library's, it takes no lock.
#[derive(Debug, Default)]
pub struct Histogram {
    counts: [AtomicU64; BOUNDS.len() + 1],
    total_micros: AtomicU64,
}

impl Histogram {
    pub fn observe(&self, duration: Duration) {
        let micros = duration.as_micros() as u64;
        self.counts[BOUNDS.partition_point(|bound| *bound < micros)].fetch_add(1, Ordering::Relaxed);
        self.total_micros.fetch_add(micros, Ordering::Relaxed);
    }

    pub fn is_empty(&self) -> bool {
        self.counts.iter().all(|count| count.load(Ordering::Relaxed) == 0)
    }

    fn read(&self) -> Value {
        let bounds = BOUNDS.iter().map(|micros| *micros as f64 / 1e6).chain([f64::INFINITY]);
        let buckets = bounds.zip(&self.counts).map(|(bound, count)| (bound, count.load(Ordering::Relaxed)));
        Value::Histogram(self.total_micros.load(Ordering::Relaxed) as f64 / 1e6, buckets.collect())
    }
}

#[derive(Debug)]
pub(crate) enum Value {
    Gauge(i64),
    Counter(u64),
    /// A counter of time.
    Seconds(f64),
    Histogram(f64, Vec<(f64, u64)>),
}

impl Value {
    fn encode(&self, encoder: &mut MetricEncoder) -> fmt::Result {
        match self {
            Self::Gauge(value) => encoder.encode_gauge(value),
            Self::Counter(value) => encoder.encode_counter::<NoLabelSet, _, u64>(value, None),
            Self::Seconds(value) => encoder.encode_counter::<NoLabelSet, _, u64>(value, None),
            Self::Histogram(sum, buckets) => encoder.encode_histogram::<NoLabelSet>(
                *sum,
                buckets.iter().map(|(_, count)| count).sum(),
                buckets,
                None,
            ),
        }
    }
}

#[derive(Debug)]
struct Series(MetricType, Vec<(Labels, Value)>);

impl EncodeMetric for Series {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.1.iter().try_for_each(|(labels, value)| match labels.is_empty() {
            true => value.encode(&mut encoder),
            false => value.encode(&mut encoder.encode_family(labels)?),
        })
    }

    fn metric_type(&self) -> MetricType {
        self.0
    }
}

pub struct Scrape {
    registry: Registry,
    prefix: String,
}

impl Scrape {
    pub fn new(prefix: &str) -> Self {
        Self { registry: Registry::default(), prefix: prefix.into() }
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: usize) {
        self.gauges(name, help, [(Labels::new(), value as i64)]);
    }

    pub fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, i64)>) {
        let values = values.into_iter().map(|(labels, value)| (labels, Value::Gauge(value)));
        self.add(name, help, Series(MetricType::Gauge, values.collect()));
    }

    pub fn counter(&mut self, name: &str, help: &str, value: &AtomicU64) {
        self.counters(name, help, [(Labels::new(), value.load(Ordering::Relaxed))]);
    }

    pub fn counters(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let values = values.into_iter().map(|(labels, value)| (labels, Value::Counter(value)));
        self.add(name, help, Series(MetricType::Counter, values.collect()));
    }

    pub fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, &'a Histogram)>,
    ) {
        let values = values.into_iter().map(|(labels, histogram)| (labels, histogram.read()));
        self.add(name, help, Series(MetricType::Histogram, values.collect()));
    }

    fn add(&mut self, name: &str, help: &str, series: Series) {
        self.registry.register(format!("{}_{name}", self.prefix), help, series);
    }

    pub(crate) fn unprefixed(&mut self, name: &str, help: &str, value: Option<Value>) {
        let Some(value) = value else { return };
        let kind = if matches!(value, Value::Gauge(_)) { MetricType::Gauge } else { MetricType::Counter };
        self.registry.register(name, help, Series(kind, vec![(Labels::new(), value)]));
    }

    pub(crate) fn encode(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}
