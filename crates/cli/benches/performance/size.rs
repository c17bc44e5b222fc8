//! Measures how time and memory grow with ten times the lines, the files and the findings, all at once.

use prosecute_testkit::{Api, FakeVendor};

use crate::Target;
use crate::workload::{change, proving, timed};

struct Cost {
    seconds: f64,
    mebibytes: f64,
}

pub(crate) fn run() {
    let [usual, tenfold] = [1, 10].map(|factor| {
        let project = change(5000 * factor, 10_000 * factor, 50 * factor);
        let vendor = FakeVendor::start(proving);
        let caps = ["--max-usd", "1000", "--max-tokens", "1000000000"];
        let run = timed(&project, &project.run_command(Api::Anthropic, &vendor, &caps));
        run.outcome.exits(2).finds(&vec!["verified executed"; 50 * factor]);
        Cost {
            seconds: run.seconds,
            mebibytes: run.mebibytes,
        }
    });
    Target::AtMost(12.0).judge("s", tenfold.seconds, usual.seconds);
    Target::AtMost(12.0).judge("MiB", tenfold.mebibytes, usual.mebibytes);
}
