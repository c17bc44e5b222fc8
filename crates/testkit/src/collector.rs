//! A receiver of OTLP traces over HTTP.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use prost::Message;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::server::listen;

/// A span as it was received. Its ids are in hex, and the parent of a root span is empty.
#[derive(Debug, Clone)]
pub struct Span {
    pub name: String,
    pub service: String,
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub linked_traces: Vec<String>,
    pub attributes: Value,
}

#[derive(Default)]
struct Received {
    spans: Vec<Span>,
    raw: String,
}

pub struct FakeCollector {
    port: u16,
    received: Arc<Mutex<Received>>,
    _runtime: Runtime,
}

impl FakeCollector {
    pub fn start() -> Self {
        let received = Arc::<Mutex<Received>>::default();
        let (port, runtime) = listen(
            Router::new()
                .route("/v1/traces", post(receive))
                .with_state(received.clone()),
        );
        Self {
            port,
            received,
            _runtime: runtime,
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn spans(&self) -> Vec<Span> {
        self.received.lock().expect("a test has failed already").spans.clone()
    }

    /// Every header and body that the collector has received, as text.
    pub fn raw(&self) -> String {
        self.received.lock().expect("a test has failed already").raw.clone()
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn object(attributes: Vec<KeyValue>) -> Value {
    let value = |attribute: &KeyValue| match attribute.value.clone()?.value? {
        any_value::Value::StringValue(text) => Some(Value::from(text)),
        any_value::Value::IntValue(number) => Some(number.into()),
        any_value::Value::DoubleValue(number) => Some(number.into()),
        any_value::Value::BoolValue(truth) => Some(truth.into()),
        _ => None,
    };
    attributes
        .iter()
        .map(|attribute| (attribute.key.clone(), value(attribute)))
        .collect()
}

async fn receive(State(received): State<Arc<Mutex<Received>>>, headers: HeaderMap, body: Bytes) -> StatusCode {
    let is_protobuf = headers
        .get("content-type")
        .is_some_and(|kind| kind == "application/x-protobuf");
    if !is_protobuf {
        return StatusCode::BAD_REQUEST;
    }
    let Ok(request) = ExportTraceServiceRequest::decode(&body[..]) else {
        return StatusCode::BAD_REQUEST;
    };
    let mut received = received.lock().expect("a test has failed already");
    received.raw += &format!("{headers:?}{}", String::from_utf8_lossy(&body));
    for batch in request.resource_spans {
        let resource = object(batch.resource.unwrap_or_default().attributes);
        received.spans.extend(
            batch
                .scope_spans
                .into_iter()
                .flat_map(|scope| scope.spans)
                .map(|span| Span {
                    service: resource["service.name"].as_str().unwrap_or_default().to_owned(),
                    trace: hex(&span.trace_id),
                    id: hex(&span.span_id),
                    parent: hex(&span.parent_span_id),
                    linked_traces: span.links.iter().map(|link| hex(&link.trace_id)).collect(),
                    attributes: object(span.attributes),
                    name: span.name,
                }),
        );
    }
    StatusCode::OK
}
