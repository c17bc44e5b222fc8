//! Counters, histograms and gauges that can be statics. Each is registered when it is first used.

use std::sync::{LazyLock, OnceLock};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{self as otel, Meter, MeterProvider};
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};
use parking_lot::Mutex;
use prometheus::{Registry, TextEncoder};

/// The most series that one metric may have. Any further series are summed under `otel_metric_overflow`.
const SERIES_MAX: usize = 20_000;

/// The process's one meter, with the registry that Prometheus reads.
struct Pipeline {
    registry: Registry,
    meter: Meter,
    /// Dropping the provider would shut the meter down.
    _provider: SdkMeterProvider,
}

static PIPELINE: LazyLock<Pipeline> = LazyLock::new(|| {
    let registry = Registry::new();
    let exporter = opentelemetry_prometheus::exporter().with_registry(registry.clone());
    let exporter = exporter
        .without_target_info()
        .scope_info_enabled(false)
        .build()
        .expect("the registry is empty");
    let bounded = |_: &Instrument| Stream::builder().with_cardinality_limit(SERIES_MAX).build().ok();
    let provider = SdkMeterProvider::builder()
        .with_reader(exporter)
        .with_view(bounded)
        .build();
    Pipeline {
        registry,
        meter: provider.meter(crate::OWN_TARGETS),
        _provider: provider,
    }
});

/// Renders all metrics in Prometheus's text format.
pub fn text() -> String {
    TextEncoder::new()
        .encode_to_string(&PIPELINE.registry.gather())
        .unwrap_or_default()
}

fn labels<const N: usize>(names: [&'static str; N], values: [&str; N]) -> [KeyValue; N] {
    std::array::from_fn(|index| KeyValue::new(names[index], values[index].to_owned()))
}

/// A metric with `N` labels, which records through an instrument of type `I`.
pub struct Metric<I, const N: usize> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    bounds: &'static [f64],
    instrument: OnceLock<I>,
}

type Readings<const N: usize> = Mutex<Vec<(f64, [KeyValue; N])>>;

pub(crate) type Counter<const N: usize> = Metric<otel::Counter<f64>, N>;
pub(crate) type Histogram<const N: usize> = Metric<otel::Histogram<f64>, N>;
pub(crate) type Gauge<const N: usize> = Metric<Readings<N>, N>;

impl<I, const N: usize> Metric<I, N> {
    pub(crate) const fn new(name: &'static str, labels: [&'static str; N], help: &'static str) -> Self {
        Self::with_bounds(name, labels, &[], help)
    }

    pub(crate) const fn with_bounds(
        name: &'static str,
        labels: [&'static str; N],
        bounds: &'static [f64],
        help: &'static str,
    ) -> Self {
        Self {
            name,
            help,
            labels,
            bounds,
            instrument: OnceLock::new(),
        }
    }
}

impl<const N: usize> Counter<N> {
    /// Adds to the series with these label values. Callers should add 0 as soon as the labels are known, because
    /// Prometheus sees no increase in the first sample of a series.
    pub fn add(&self, amount: f64, values: [&str; N]) {
        let build = || {
            PIPELINE
                .meter
                .f64_counter(self.name)
                .with_description(self.help)
                .build()
        };
        self.instrument
            .get_or_init(build)
            .add(amount, &labels(self.labels, values));
    }
}

impl<const N: usize> Histogram<N> {
    pub fn record(&self, value: f64, values: [&str; N]) {
        let build = || {
            PIPELINE
                .meter
                .f64_histogram(self.name)
                .with_description(self.help)
                .with_boundaries(self.bounds.into())
                .build()
        };
        self.instrument
            .get_or_init(build)
            .record(value, &labels(self.labels, values));
    }
}

impl<const N: usize> Gauge<N> {
    /// Replaces all series of the gauge. A series that is not among `readings` is no longer reported.
    pub fn set_all<'a>(&'static self, readings: impl IntoIterator<Item = (f64, [&'a str; N])>) {
        let observe = |observer: &dyn otel::AsyncInstrument<f64>| {
            let Some(readings) = self.instrument.get() else { return };
            for (value, labels) in readings.lock().iter() {
                observer.observe(*value, labels);
            }
        };
        let register = || {
            PIPELINE
                .meter
                .f64_observable_gauge(self.name)
                .with_description(self.help)
                .with_callback(observe)
                .build();
            Mutex::default()
        };
        let readings = readings
            .into_iter()
            .map(|(value, values)| (value, labels(self.labels, values)))
            .collect();
        *self.instrument.get_or_init(register).lock() = readings;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gauge_forgets_a_series_and_a_label_stays_text() {
        static DEPTH: Gauge<1> = Gauge::new("depth", ["lane"], "");
        DEPTH.set_all([(1.0, ["gone"])]);
        assert!(text().contains("depth{lane=\"gone\"} 1"));
        DEPTH.set_all([(2.0, ["a\"} 9\nb"])]);
        assert!(
            text().ends_with("gauge\ndepth{lane=\"a\\\"} 9\\nb\"} 2\n"),
            "{}",
            text()
        );
    }
}
