//! Writes a service's log to stderr, as text or as one JSON object a line.

use std::fmt;
use std::time::SystemTime;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::{Layer, Registry};

use crate::{OWN_TARGETS, ids};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

pub(crate) fn layer(format: LogFormat) -> impl Layer<Registry> {
    let level = std::env::var("PROSECUTE_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(Level::INFO);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_target(false).boxed(),
        LogFormat::Json => lines.event_format(JsonLines).boxed(),
    };
    lines.with_filter(filter_fn(move |metadata| {
        metadata.is_event() && *metadata.level() <= level && metadata.target().starts_with(OWN_TARGETS)
    }))
}

/// Formats an event as one line of JSON. An event that names a case also gets the id of that case's trace.
struct JsonLines;

/// Collects the fields of an event, each as a string.
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl<S, N> FormatEvent<S, N> for JsonLines
where
    S: Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let first = [
            ("time", time),
            ("level", event.metadata().level().as_str().to_lowercase()),
        ];
        let mut fields = Fields(
            first
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value.into()))
                .collect(),
        );
        event.record(&mut fields);
        let Fields(mut line) = fields;
        if let Some(case) = line.get("case").and_then(Value::as_str) {
            line.insert("trace_id".to_owned(), ids::trace(case).to_string().into());
        }
        writeln!(writer, "{}", Value::Object(line))
    }
}
