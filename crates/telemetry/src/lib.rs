//! Defines every span and metric of the product, and exports them: traces by OTLP, metrics in Prometheus's text format,
//! and the log to stderr.
//!
//! Invariant: no attribute or label holds source, a prompt, a model's words or a key. Log lines never reach a trace.
//! Invariant: nothing waits for a collector, except briefly at exit.

mod export;
mod ids;
mod instruments;
mod log;
pub mod metrics;
pub mod spans;

use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub use crate::export::ExportError;
pub use crate::log::LogFormat;

const FLUSH_TIME_MAX: Duration = Duration::from_millis(500);
/// Only spans and log lines whose target starts with this are kept. Libraries would log what they send, which includes
/// source code.
const OWN_TARGETS: &str = "prosecute";

/// Keeps the export of traces running. Dropping this value sends the remaining spans.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Sets up the log and the export of traces. Call this once in a process. If traces cannot be exported, the error
    /// is returned as a warning, and everything else still works.
    pub fn start(role: &str, log: Option<LogFormat>) -> (Self, Option<ExportError>) {
        let (provider, error) = match export::provider(role) {
            Ok(provider) => (provider, None),
            Err(error) => (None, Some(error)),
        };
        let spans = provider.as_ref().map(|provider| {
            let tracer = provider.tracer(OWN_TARGETS);
            spans::TRACER.get_or_init(|| tracer.clone());
            let layer = tracing_opentelemetry::layer()
                .with_tracer(tracer)
                .with_tracked_inactivity(false);
            let layer = layer.with_location(false).with_threads(false).with_target(false);
            layer.with_filter(filter_fn(|metadata| {
                metadata.is_span() && metadata.target().starts_with(OWN_TARGETS)
            }))
        });
        if spans.is_some() || log.is_some() {
            tracing_subscriber::registry()
                .with(log.map(log::layer))
                .with(spans)
                .init();
        }
        (Self(provider), error)
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.0 {
            let _ = provider.shutdown_with_timeout(FLUSH_TIME_MAX);
        }
    }
}
