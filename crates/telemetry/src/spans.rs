//! Defines every span and its attributes. A case's span contains its passes, a pass contains its jobs, and a job
//! contains its model calls and tool calls.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanContext, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use prosecute_protocol::calibration::{Measurement, Recall};
use prosecute_protocol::case::Opening;
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::job::{FailureKind, Job, Output};
use prosecute_protocol::money::{Cost, Usd};
use prosecute_protocol::report::{Report, Session, Verdict};
use prosecute_protocol::time::Timestamp;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::ids;

const TRACEPARENT: &str = "traceparent";

pub(crate) static TRACER: OnceLock<SdkTracer> = OnceLock::new();

fn to_i64(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn parent_context(parent: Option<SpanContext>) -> Context {
    parent.map_or_else(Context::new, |parent| Context::new().with_remote_span_context(parent))
}

/// Records the spans of a case and of its passes, once a session has ended. The span of a resumed session is a child of
/// the first session's span.
pub fn case(opening: &Opening, report: &Report, session: &Session) {
    let Some(tracer) = TRACER.get() else { return };
    let case = opening.case.as_str();
    let time = |at: Timestamp| SystemTime::UNIX_EPOCH + Duration::from_millis(at);
    let start = |name: &'static str, pass, parent, at, attributes: Vec<KeyValue>| {
        let builder = tracer
            .span_builder(name)
            .with_start_time(time(at))
            .with_attributes(attributes);
        ids::with_ids(&ids::span(case, session.number, pass), || {
            builder.start_with_context(tracer, &parent_context(parent))
        })
    };
    for pass in &report.passes {
        let Some((began_at, ended_at)) = session.passes.get(&pass.number) else {
            continue;
        };
        let attributes = vec![
            KeyValue::new("prosecute.pass", to_i64(pass.number)),
            KeyValue::new("prosecute.pass.dry", pass.dry),
            KeyValue::new("prosecute.pass.verified", to_i64(pass.verified)),
        ];
        let parent = Some(ids::span(case, session.number, 0));
        start("pass", pass.number, parent, *began_at, attributes).end_with_timestamp(time(*ended_at));
    }
    let mut attributes = vec![
        KeyValue::new("prosecute.case", case.to_owned()),
        KeyValue::new("prosecute.verdict", report.verdict.as_str()),
        KeyValue::new("prosecute.is_calibration", opening.request.is_calibration),
        KeyValue::new("prosecute.case.usd", report.spend.usd.as_f64()),
        KeyValue::new("prosecute.case.input_tokens", to_i64(report.spend.input_tokens)),
        KeyValue::new("prosecute.case.output_tokens", to_i64(report.spend.output_tokens)),
        KeyValue::new("prosecute.case.passes", to_i64(report.passes.len())),
        KeyValue::new(
            "prosecute.case.gating",
            to_i64(report.findings.iter().filter(|finding| finding.gates).count()),
        ),
    ];
    if let Some(model) = &opening.model {
        attributes.push(KeyValue::new("prosecute.model", model.clone()));
    }
    if let Some(origin) = &opening.origin {
        attributes.push(KeyValue::new("prosecute.team", origin.team.as_str().to_owned()));
        attributes.push(KeyValue::new("prosecute.repository", origin.repository.clone()));
        attributes.push(KeyValue::new("prosecute.change", origin.change.clone()));
    }
    let first_session = if session.number > 0 {
        Some(ids::span(case, 0, 0))
    } else {
        None
    };
    let mut span = start("case", 0, first_session, session.began_at, attributes);
    if report.verdict == Verdict::Blocked {
        span.set_status(Status::error("blocked"));
    }
    span.end_with_timestamp(time(session.ended_at));
}

/// Starts the span of one attempt at a job, as a child of the job's pass.
pub fn job<T>(job: &Job<T>, kind: &'static str) -> Span {
    let span = info_span!(
        parent: None,
        "job",
        otel.name = kind,
        otel.kind = "consumer",
        prosecute.case = job.case.as_str(),
        prosecute.job = job.id.as_str(),
        prosecute.attempt = to_i64(job.attempt),
        prosecute.lens = job.place.lens.as_ref().map(|lens| lens.as_str()),
    );
    let _ = span.set_parent(parent_context(Some(ids::span(
        job.case.as_str(),
        job.place.session,
        job.place.pass,
    ))));
    span
}

/// Adds a summary of a job's output to the job's span.
pub fn note_output(span: &Span, output: &Output) {
    match output {
        Output::Review(claims) => span.set_attribute("prosecute.claims", to_i64(claims.len())),
        Output::Trial(trial) => span.set_attribute(
            "prosecute.trial",
            trial
                .rejection()
                .map_or("reproduced", |rejection| rejection.reason.as_str()),
        ),
        Output::Defence(defence) => span.set_attribute("prosecute.stands", defence.objection.is_none()),
        _ => {}
    }
}

/// Marks a span as failed. Only the kind of failure is recorded, because the message may quote a script or a vendor.
pub fn note_failure(span: &Span, kind: FailureKind) {
    span.set_attribute("error.type", kind.as_str());
    span.set_status(Status::error(kind.as_str()));
}

pub fn model_call(provider: &str, model: &str, max_tokens: u64) -> Span {
    let operation = if provider.starts_with("gcp.") {
        "generate_content"
    } else {
        "chat"
    };
    info_span!(
        "model call",
        otel.name = format!("{operation} {model}"),
        otel.kind = "client",
        gen_ai.operation.name = operation,
        gen_ai.provider.name = provider,
        gen_ai.request.model = model,
        gen_ai.request.max_tokens = to_i64(max_tokens),
    )
}

/// Adds the cost of a model call to its span. If the vendor reported no `cost`, the call is recorded at `most`, which
/// is what was reserved for it.
pub fn note_cost(span: &Span, cost: Option<Cost>, most: Usd) {
    let Some(Cost { usd, usage }) = cost else {
        span.set_attribute("prosecute.unknown_usd", most.as_f64());
        return;
    };
    span.set_attribute("prosecute.usd", usd.as_f64());
    span.set_attribute("gen_ai.usage.input_tokens", to_i64(usage.input()));
    span.set_attribute("gen_ai.usage.output_tokens", to_i64(usage.output));
    span.set_attribute("gen_ai.usage.cache_read.input_tokens", to_i64(usage.cache_read));
    span.set_attribute("gen_ai.usage.cache_write.input_tokens", to_i64(usage.cache_write));
}

pub fn tool_call(tool: &'static str) -> Span {
    info_span!(
        "tool call",
        otel.name = format!("execute_tool {tool}"),
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = tool,
    )
}

/// The W3C `traceparent` of the current span, which another process can pass to [`script`].
pub fn traceparent() -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    carrier.remove(TRACEPARENT)
}

/// Starts the span of a script that a verifier runs for a model, as a child of the worker's tool call.
pub fn script(traceparent: Option<String>) -> Span {
    let Some(traceparent) = traceparent else {
        return Span::none();
    };
    let span = info_span!(parent: None, "script", otel.kind = "consumer");
    let carrier = HashMap::from([(TRACEPARENT.to_owned(), traceparent)]);
    let _ = span.set_parent(TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier));
    span
}

pub fn calibration(repository: &str) -> Span {
    info_span!("calibration", prosecute.repository = repository)
}

/// Links the current span, which is a calibration's, to one of its cases. Each case is a trace of its own.
pub fn link_to(case: &CaseId) {
    Span::current().add_link(ids::span(case.as_str(), 0, 0));
}

/// Adds the result of a calibration to its span: the recall overall, and for each category.
pub fn note_measurement(span: &Span, measured: &Measurement) {
    span.set_attribute("prosecute.verdict", measured.verdict.as_str());
    span.set_attribute("prosecute.calibration.usd", measured.spend.usd.as_f64());
    if let Some(stack) = &measured.stack {
        span.set_attribute("prosecute.stack", stack.fingerprint.clone());
        span.set_attribute("prosecute.model", stack.models.join(" "));
    }
    let categories = measured
        .categories
        .iter()
        .map(|(name, recall)| (format!("prosecute.category.{name}"), recall));
    for (
        prefix,
        Recall {
            recall,
            caught,
            total,
            interval,
        },
    ) in [("prosecute".to_owned(), &measured.overall)]
        .into_iter()
        .chain(categories)
    {
        let Some(recall) = recall else { continue };
        for (name, value) in [
            ("recall", *recall),
            ("recall_low", interval[0]),
            ("recall_high", interval[1]),
        ] {
            span.set_attribute(format!("{prefix}.{name}"), value);
        }
        span.set_attribute(format!("{prefix}.caught"), to_i64(*caught));
        span.set_attribute(format!("{prefix}.plants"), to_i64(*total));
    }
}
