//! A fake of the four model APIs, at HTTP. It rejects what the real ones reject, and bills, caches and throttles as
//! they do. What the model says comes from a script. Beside it are a forge, receivers of webhooks and traces, and real NATS.
//!
//! Invariant: shares no types with the providers, so that one mistake cannot be made on both sides.

mod collector;
mod forge;
mod ledger;
mod limit;
mod nats;
mod process;
mod receiver;
mod server;
mod wire;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::runtime::Runtime;

pub use crate::collector::{FakeCollector, Span};
pub use crate::forge::{FORGE_TOKEN, FakeForge, Pull};
pub use crate::ledger::Bill;
use crate::ledger::Ledger;
use crate::limit::Limit;
pub use crate::nats::NatsServers;
pub use crate::process::{Process, free_port, tool, wait_until};
pub use crate::receiver::{FakeReceiver, Hook};
pub use crate::wire::sample_stream;

/// The one key that the fake accepts.
pub const KEY: &str = "key-of-the-fake-vendor";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Api {
    Anthropic,
    OpenAi,
    Gemini,
    Chat,
}

impl Api {
    pub const ALL: [Self; 4] = [Self::Anthropic, Self::OpenAi, Self::Gemini, Self::Chat];

    /// The one model that the fake serves on this API.
    pub fn model(self) -> &'static str {
        match self {
            Self::Anthropic => "claude-opus-5-6",
            Self::OpenAi => "gpt-6.2-sol",
            Self::Gemini => "gemini-4-hydrogen",
            Self::Chat => "local",
        }
    }
}

/// A request that passed the vendor's checks.
#[derive(Debug, Clone)]
pub struct Request {
    pub api: Api,
    pub tools: Vec<String>,
    /// The first user turn.
    pub prompt: String,
    /// Tool results and user texts after the first turn, in order.
    pub later: Vec<String>,
    /// The model's turns so far.
    pub turn: usize,
    pub output_limit: u64,
    pub body: Value,
    pub at: Instant,
}

#[derive(Debug, Clone)]
pub enum Reply {
    Calls(Vec<(&'static str, Value)>),
    Text(String),
    /// The first token comes this late.
    After(Duration, Box<Reply>),
    /// The stream's end comes this long after its start.
    Lasting(Duration, Box<Reply>),
    /// The reply, after this many tokens of thought.
    Pondered(u64, Box<Reply>),
    /// The reply, with the stop reason for having run out of tokens.
    CutOff(Box<Reply>),
    /// The reply, in a stream that ends before its last event.
    Dropped(Box<Reply>),
    /// The reply, with no count of tokens.
    Uncounted(Box<Reply>),
    /// An error event after HTTP 200.
    BreakMidStream,
    Refuse,
    Throttle(Duration),
    Overloaded,
    OutOfCredit,
    TooLong,
    /// Any status and body, unbilled.
    Raw(u16, String),
}

impl Reply {
    pub fn call(name: &'static str, arguments: Value) -> Self {
        Self::Calls(vec![(name, arguments)])
    }

    pub fn after(self, delay: Duration) -> Self {
        Self::After(delay, Box::new(self))
    }
}

struct Shared {
    script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    ledger: Mutex<Ledger>,
}

impl Shared {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("a test has failed already")
    }
}

pub struct FakeVendor {
    port: u16,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

impl FakeVendor {
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let shared = Arc::new(Shared { script: Box::new(script), ledger: Mutex::default() });
        let (port, runtime) = server::listen(server::router(shared.clone()));
        Self { port, shared, _runtime: runtime }
    }

    /// Throttles all that comes beyond `requests` in a `window`, and names the wait.
    pub fn limit(self, requests: usize, window: Duration) -> Self {
        self.shared.ledger().limit = Some(Limit::Window { requests, length: window, admitted: [].into() });
        self
    }

    /// Throttles by a bucket of so many requests a minute, of which someone else has left only `remaining`.
    pub fn bucket(self, a_minute: u32, remaining: u32) -> Self {
        self.shared.ledger().limit =
            Some(Limit::Bucket { a_minute: a_minute.into(), level: remaining.into(), at: Instant::now() });
        self
    }

    /// Its replies say that they are by this model, whichever was asked for.
    pub fn naming(self, model: &'static str) -> Self {
        self.shared.ledger().name = Some(model);
        self
    }

    pub fn base_url(&self) -> String {
        format!("http://127.0.0.1:{}/v1", self.port)
    }

    /// Those that the script has answered.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.ledger().requests.clone()
    }

    /// Why each invalid request was rejected.
    pub fn rejections(&self) -> Vec<String> {
        self.shared.ledger().rejections.clone()
    }

    pub fn throttled(&self) -> usize {
        self.shared.ledger().throttled
    }

    pub fn bill(&self) -> Bill {
        self.bill_for(|_| true)
    }

    pub fn bill_for(&self, which: impl Fn(&Request) -> bool) -> Bill {
        self.shared.ledger().bill(which)
    }
}
