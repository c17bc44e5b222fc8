//! Exports traces by OTLP over HTTP, as configured by the standard `OTEL_` variables.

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
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Why traces cannot be exported.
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

/// Reads an environment variable. A blank value counts as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// Reads a setting of the exporter. The variable for traces takes precedence over the general one.
fn otlp_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// Builds the provider that exports spans. Returns None if no collector is named, or if export is switched off.
pub(crate) fn provider(role: &str) -> Result<Option<SdkTracerProvider>, ExportError> {
    let is_set_to = |name, word| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    if is_set_to("OTEL_SDK_DISABLED", "true") || is_set_to("OTEL_TRACES_EXPORTER", "none") {
        return Ok(None);
    }
    let Some(endpoint) = otlp_setting("ENDPOINT") else {
        return Ok(None);
    };
    if let Some(protocol) = otlp_setting("PROTOCOL").filter(|protocol| protocol != PROTOCOL) {
        return Err(ExportError::BadProtocol(protocol));
    }
    let address = prosecute_http::address(&endpoint).ok_or(ExportError::BadEndpoint)?;
    let timeout = otlp_setting("TIMEOUT")
        .and_then(|millis| millis.parse().ok())
        .map_or(DEFAULT_TIMEOUT, Duration::from_millis);
    let http_client = BlockingClient {
        client: prosecute_http::client(&address, timeout).map_err(ExportError::Setup)?,
        runtime: Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| ExportError::Setup(error.to_string()))?,
    };
    let exporter = SpanExporter::builder().with_http().with_http_client(http_client);
    // A retry would hold up the exit.
    let exporter = exporter.with_retry_policy(RetryPolicy::disabled()).build();
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter.map_err(|error| ExportError::Setup(error.to_string()))?)
        .with_id_generator(ids::Generator::default())
        .with_sampler(TraceIdSampler(Config::default().sampler));
    Ok(Some(provider.with_resource(resource(role)).build()))
}

/// Describes this process to the collector. The service is named after the role, unless the operator has named it.
fn resource(role: &str) -> Resource {
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let resource = if is_named {
        resource
    } else {
        resource.with_service_name(role.to_owned())
    };
    resource.build()
}

/// An HTTP client that brings its own runtime, because the exporter calls it from a thread that has none.
#[derive(Debug)]
struct BlockingClient {
    client: reqwest::Client,
    runtime: Runtime,
}

#[async_trait]
impl HttpClient for BlockingClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        self.runtime.block_on(self.client.send_bytes(request))
    }
}

/// A sampler that ignores a span's parent. The root span of a case is recorded last, so there is no parent's decision
/// to follow. Every process decides by the trace's id instead, and so they all agree.
#[derive(Debug, Clone)]
struct TraceIdSampler(Box<dyn ShouldSample>);

impl ShouldSample for TraceIdSampler {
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
