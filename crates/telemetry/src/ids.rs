//! Derives the ids of a case's trace, of its root span and of its passes' spans from the case's id. A case outlives any
//! one process, so every process must be able to work these ids out.

use std::cell::Cell;

use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};
use prosecute_protocol::text::digest;

thread_local! {
    /// The ids that [`Generator`] gives out while [`with_ids`] runs on this thread.
    static CHOSEN: Cell<Option<(TraceId, SpanId)>> = const { Cell::new(None) };
}

pub(crate) fn trace(case: &str) -> TraceId {
    TraceId::from_hex(&digest([case])[..32]).expect("a digest is hex")
}

/// The ids of the span of one pass in one session. Pass 0 stands for the case itself.
pub(crate) fn span(case: &str, session: u32, pass: u32) -> SpanContext {
    let id = SpanId::from_hex(&digest([case, &format!("{session} {pass}")])[..16]).expect("a digest is hex");
    SpanContext::new(trace(case), id, TraceFlags::SAMPLED, true, TraceState::NONE)
}

/// Calls `start`, and gives these ids to the span that it starts. The SDK accepts ids only from its generator.
pub(crate) fn with_ids<T>(ids: &SpanContext, start: impl FnOnce() -> T) -> T {
    CHOSEN.set(Some((ids.trace_id(), ids.span_id())));
    let started = start();
    CHOSEN.set(None);
    started
}

/// Gives out the ids that [`with_ids`] chose, and random ids otherwise.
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
