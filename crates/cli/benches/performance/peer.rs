//! Compares a whole case with one review by open-code-review. Both use the same model, which answers at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::serve::ListenerExt;
use prosecute_testkit::tool;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::Target;
use crate::workload::{change, median, timed};

const RUNS: usize = 9;

/// A Chat Completions server whose model finds nothing. Unlike the fake vendor, it neither checks nor keeps requests, so
/// that it takes little of the machine.
pub(crate) struct QuickModel {
    pub(crate) url: String,
    calls: Arc<AtomicUsize>,
    _runtime: Runtime,
}

impl QuickModel {
    pub(crate) fn start(latency: std::time::Duration) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let calls = Arc::<AtomicUsize>::default();
        let counter = calls.clone();
        let reply = |name: &str, arguments: &str| {
            let call = json!({"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}});
            let choice = json!({"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "content": "", "tool_calls": [call]}});
            let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110});
            Bytes::from(
                json!({"id": "1", "object": "chat.completion", "choices": [choice], "usage": usage}).to_string(),
            )
        };
        let for_peer = reply("task_done", r#"{"state":"DONE"}"#);
        let for_us = reply("report_findings", r#"{"findings":[]}"#);
        let answer = move |request: String| async move {
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
            counter.fetch_add(1, Ordering::Relaxed);
            let body = if request.contains("report_findings") {
                for_us
            } else {
                for_peer
            };
            ([(CONTENT_TYPE, "application/json")], body)
        };
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        runtime.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self {
            url,
            calls,
            _runtime: runtime,
        }
    }

    /// Returns the number of calls so far, and starts the count again.
    pub(crate) fn take_calls(&self) -> usize {
        self.calls.swap(0, Ordering::Relaxed)
    }
}

/// What one run of either tool took.
struct Cost {
    seconds: f64,
    mebibytes: f64,
    calls: f64,
}

pub(crate) fn run() {
    let model = QuickModel::start(Default::default());
    for lines in [400, 4800] {
        let project = change(lines, 0, 0);
        let mut ours = project.command(&[
            "run", "--fresh", "--base", "main", "--head", "topic", "--format", "json",
        ]);
        ours.args(["--model", "compat/quick", "--price", "1,3", "--base-url", &model.url]);
        let mut theirs = project.program(tool(
            "peer/node_modules/@alibaba-group/ocr-linux-x64/bin/opencodereview",
        ));
        theirs
            .args(["review", "--from", "main", "--to", "topic", "--format", "json"])
            .envs([
                ("OCR_LLM_URL", &*format!("{}/chat/completions", model.url)),
                ("OCR_LLM_TOKEN", "x"),
                ("OCR_LLM_MODEL", "gpt-4o"),
                ("OCR_USE_ANTHROPIC", "false"),
                ("OCR_NO_UPDATE", "1"),
            ]);
        let measure = |command| {
            let run = timed(&project, command);
            run.outcome.exits(0);
            Cost {
                seconds: run.seconds,
                mebibytes: run.mebibytes,
                calls: model.take_calls() as f64,
            }
        };
        // The tools take turns, so that a change in the machine's load affects both.
        let (our_runs, their_runs): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| (measure(&ours), measure(&theirs))).unzip();
        let medians = |figure: fn(&Cost) -> f64| [&our_runs, &their_runs].map(|runs| median(runs.iter().map(figure)));
        let judge = |unit: &str, figure| {
            let [ours, theirs] = medians(figure);
            Target::AtMost(0.5).judge(&format!("{lines} lines, {unit}"), ours, theirs);
        };
        println!(
            "{lines} lines, calls of ours and of theirs: {:?}",
            medians(|cost| cost.calls)
        );
        judge("s", |cost| cost.seconds);
        judge("MiB", |cost| cost.mebibytes);
    }
}
