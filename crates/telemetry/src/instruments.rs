//! Counters, histograms and gauges that can be statics. Each is registered when it is first used.

use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{self as otel, Meter, MeterProvider};
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};
use prometheus::{Registry, TextEncoder};

/// Of one metric. What goes beyond is summed under `otel_metric_overflow`.
const SERIES_MAX: usize = 20_000;

static METER: LazyLock<(Registry, Meter, SdkMeterProvider)> = LazyLock::new(|| {
    let registry = Registry::new();
    let exporter = opentelemetry_prometheus::exporter().with_registry(registry.clone());
    let exporter = exporter.without_target_info().scope_info_enabled(false).build().expect("the registry is empty");
    let bounded = |_: &Instrument| Stream::builder().with_cardinality_limit(SERIES_MAX).build().ok();
    let provider = SdkMeterProvider::builder().with_reader(exporter).with_view(bounded).build();
    (registry, provider.meter(crate::OWN_TARGETS), provider)
});

/// All metrics, as Prometheus reads them.
pub fn text() -> String {
    TextEncoder::new().encode_to_string(&METER.0.gather()).unwrap_or_default()
}

fn labels<const N: usize>(names: [&'static str; N], values: [&str; N]) -> [KeyValue; N] {
    std::array::from_fn(|index| KeyValue::new(names[index], values[index].to_owned()))
}

/// With `N` labels.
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
        Self { name, help, labels, bounds, instrument: OnceLock::new() }
    }
}

impl<const N: usize> Counter<N> {
    /// Add 0 as soon as the labels are known: Prometheus sees no increase in a series' first sample.
    pub fn add(&self, amount: f64, values: [&str; N]) {
        let build = || METER.1.f64_counter(self.name).with_description(self.help).build();
        self.instrument.get_or_init(build).add(amount, &labels(self.labels, values));
    }
}

impl<const N: usize> Histogram<N> {
    pub fn record(&self, value: f64, values: [&str; N]) {
        let build =
            || METER.1.f64_histogram(self.name).with_description(self.help).with_boundaries(self.bounds.into()).build();
        self.instrument.get_or_init(build).record(value, &labels(self.labels, values));
    }
}

impl<const N: usize> Gauge<N> {
    /// A series that is not among them ends.
    pub fn set_all<'a>(&'static self, readings: impl IntoIterator<Item = (f64, [&'a str; N])>) {
        let observe = |observer: &dyn otel::AsyncInstrument<f64>| {
            let readings = self.instrument.get().map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
            readings.iter().flat_map(|all| all.iter()).for_each(|(value, labels)| observer.observe(*value, labels));
        };
        let register = || {
            METER.1.f64_observable_gauge(self.name).with_description(self.help).with_callback(observe).build();
            Mutex::default()
        };
        let readings = readings.into_iter().map(|(value, values)| (value, labels(self.labels, values))).collect();
        *self.instrument.get_or_init(register).lock().unwrap_or_else(PoisonError::into_inner) = readings;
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
        assert!(text().ends_with("gauge\ndepth{lane=\"a\\\"} 9\\nb\"} 2\n"), "{}", text());
    }
}
