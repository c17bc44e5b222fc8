//! Measures how much of a vendor's quota a fleet uses, and how often it is throttled.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use prosecute_testkit::{Api, FakeVendor, KEY, NatsServers, Process, Reply, free_port};
use serde_json::json;

const REQUESTS_A_MINUTE: u32 = 1200;
const REPLY_TIME: Duration = Duration::from_millis(500);
const WORKERS: usize = 8;
/// This time is not measured, so that the start of the clients does not count.
const WARM_UP: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(60);

/// How the vendor enforces its limit.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Limit {
    /// The vendor admits a fixed number of requests in any five seconds, and says nothing until it throttles. The workers
    /// are told the limit.
    Window,
    /// The vendor has a bucket that starts nearly empty. The workers are told nothing, and learn from the vendor's headers.
    Headers,
}

fn prosecute(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_prosecute"));
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("HOME", home)
        .env("ANTHROPIC_API_KEY", KEY);
    command.current_dir(home).args(arguments);
    command
}

struct Shares {
    /// The share of the quota that was used.
    used: f64,
    /// The share of calls that were throttled.
    throttled: f64,
}

/// Runs a fleet in which only `busy` of the workers get work.
fn measure(limit: Limit, busy: usize) -> Shares {
    let vendor = FakeVendor::start(|_| Reply::call("report_findings", json!({"findings": []})).after(REPLY_TIME));
    let vendor = match limit {
        Limit::Window => vendor.limit(REQUESTS_A_MINUTE as usize / 12, Duration::from_secs(5)),
        Limit::Headers => vendor.bucket(REQUESTS_A_MINUTE, REQUESTS_A_MINUTE / 10),
    };
    let home = tempfile::tempdir().unwrap();
    let nats = NatsServers::start(3);
    let address = format!("127.0.0.1:{}", free_port());
    let start = |arguments: &[&str]| Process::start(prosecute(home.path(), arguments));
    let coordinator = start(&["coordinator", "--nats", &nats.url(), "--listen", &address]);
    coordinator.wait_for("listening");

    let model = format!("compat/{}", Api::Chat.model());
    let rpm = REQUESTS_A_MINUTE.to_string();
    let worker = |index: usize| {
        let slots = (64 / busy).to_string();
        let mut command = prosecute(
            home.path(),
            &[
                "worker",
                "--nats",
                &nats.url(),
                "--model",
                &model,
                "--concurrency",
                &slots,
            ],
        );
        command.args(["--base-url", &vendor.base_url()]);
        if index < busy {
            // A price puts a worker on another route, with the same key and model. The workers with no price therefore
            // share the quota and get no work.
            command.args(["--price", "1,3"]);
        }
        if limit == Limit::Window {
            command.args(["--rpm", &rpm]);
        }
        Process::start(command)
    };
    let workers: Vec<_> = (0..WORKERS).map(worker).collect();
    for worker in &workers {
        worker.wait_for("serving");
    }

    let file = |number| {
        format!(
            "--- /dev/null\n+++ b/f{number}.py\n@@ -0,0 +1,100 @@\n{}",
            "+value = 1\n".repeat(100)
        )
    };
    fs::write(home.path().join("change.diff"), (0..20).map(file).collect::<String>()).unwrap();
    let submit = [
        "submit",
        "--server",
        &format!("http://{address}"),
        "--diff",
        "change.diff",
        "--chunk-lines",
        "100",
    ];
    let _clients: Vec<_> = (0..12).map(|_| start(&submit)).collect();

    std::thread::sleep(WARM_UP);
    let started = Instant::now();
    std::thread::sleep(MEASURED);
    let requests = vendor.requests();
    let served = requests
        .iter()
        .filter(|request| (started..started + MEASURED).contains(&request.at))
        .count();
    let allowed = f64::from(REQUESTS_A_MINUTE) * MEASURED.as_secs_f64() / 60.0;
    let attempts = requests.len() + vendor.throttled();
    Shares {
        used: served as f64 / allowed,
        throttled: vendor.throttled() as f64 / attempts as f64,
    }
}

pub(crate) fn run() {
    for limit in [Limit::Window, Limit::Headers] {
        for busy in [WORKERS, 1] {
            let Shares { used, throttled } = measure(limit, busy);
            println!(
                "{limit:?}, {busy} busy: {:.1}% of the quota used, {:.2}% of calls throttled",
                used * 100.0,
                throttled * 100.0
            );
        }
    }
}
