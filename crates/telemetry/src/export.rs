//! OTLP over HTTP, as the standard `OTEL_` variables set it up.

use std::env;
use std::time::Duration;

use async_trait::async_trait;
use opentelemetry::trace::{Link, SpanKind, TraceId};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{RetryPolicy, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Config, SamplingResult, SdkTracerProvider, ShouldSample};
use tokio::runtime::{Builder, Runtime};

use crate::ids;

const PROTOCOL: &str = "http/protobuf";
const TIMEOUT_USUAL: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("OTEL_EXPORTER_OTLP_ENDPOINT is not an HTTP address; write it like http://127.0.0.1:4318")]
    BadEndpoint,
    #[error(
        "OTEL_EXPORTER_OTLP_PROTOCOL is {0:?}; set it to {PROTOCOL}, and name the collector's HTTP port, usually 4318"
    )]
    BadProtocol(String),
    #[error("{0}; check the OTEL_ variables")]
    Setup(String),
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// None unless a collector is named.
pub(crate) fn provider(role: &str) -> Result<Option<SdkTracerProvider>, ExportError> {
    let says = |name, word| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    let is_off = says("OTEL_SDK_DISABLED", "true") || says("OTEL_TRACES_EXPORTER", "none");
    let Some(endpoint) = setting("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
    if let Some(protocol) = setting("PROTOCOL").filter(|protocol| protocol != PROTOCOL) {
        return Err(ExportError::BadProtocol(protocol));
    }
    let address = prosecute_http::address(&endpoint).ok_or(ExportError::BadEndpoint)?;
    let timeout = setting("TIMEOUT").and_then(|it| it.parse().ok()).map_or(TIMEOUT_USUAL, Duration::from_millis);
    let courier = Courier {
        client: prosecute_http::client(&address, timeout).map_err(ExportError::Setup)?,
        runtime: Builder::new_current_thread().enable_all().build().map_err(|it| ExportError::Setup(it.to_string()))?,
    };
    let exporter = SpanExporter::builder().with_http().with_http_client(courier);
    // A retry would hold up the exit.
    let exporter = exporter.with_retry_policy(RetryPolicy::disabled()).build();
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter.map_err(|error| ExportError::Setup(error.to_string()))?)
        .with_id_generator(ids::Generator::default())
        .with_sampler(ByTrace(Config::default().sampler));
    Ok(Some(provider.with_resource(resource(role)).build()))
}

fn resource(role: &str) -> Resource {
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    if is_named { resource } else { resource.with_service_name(role.to_owned()) }.build()
}

/// The exporter has a thread of its own, and no runtime.
#[derive(Debug)]
struct Courier {
    client: reqwest::Client,
    runtime: Runtime,
}

#[async_trait]
impl HttpClient for Courier {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        self.runtime.block_on(self.client.send_bytes(request))
    }
}

/// A case's own span comes last, so there is no parent's choice to follow. All processes choose by the trace's id.
#[derive(Debug, Clone)]
struct ByTrace(Box<dyn ShouldSample>);

impl ShouldSample for ByTrace {
    fn should_sample(
        &self,
        _parent: Option<&Context>,
        trace: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        self.0.should_sample(None, trace, name, kind, attributes, links)
    }
}
