//! A case outlives any process, so the ids of its trace, and of its own span and its passes', follow from its id.

use std::cell::Cell;

use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};
use prosecute_protocol::text::digest;

thread_local! {
    static CHOSEN: Cell<Option<(TraceId, SpanId)>> = const { Cell::new(None) };
}

pub(crate) fn trace(case: &str) -> TraceId {
    TraceId::from_hex(&digest([case])[..32]).expect("a digest is hex")
}

/// Pass 0 is the case itself.
pub(crate) fn span(case: &str, session: u32, pass: u32) -> SpanContext {
    let id = SpanId::from_hex(&digest([case, &format!("{session} {pass}")])[..16]).expect("a digest is hex");
    SpanContext::new(trace(case), id, TraceFlags::SAMPLED, true, TraceState::NONE)
}

/// The SDK takes ids only from its generator.
pub(crate) fn choosing<T>(ids: &SpanContext, start: impl FnOnce() -> T) -> T {
    CHOSEN.set(Some((ids.trace_id(), ids.span_id())));
    let started = start();
    CHOSEN.set(None);
    started
}

#[derive(Debug, Default)]
pub(crate) struct Generator(RandomIdGenerator);

impl IdGenerator for Generator {
    fn new_trace_id(&self) -> TraceId {
        CHOSEN.get().map_or_else(|| self.0.new_trace_id(), |(trace, _)| trace)
    }

    fn new_span_id(&self) -> SpanId {
        CHOSEN.get().map_or_else(|| self.0.new_span_id(), |(_, span)| span)
    }
}
