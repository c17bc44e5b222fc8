//! Ten times the lines, the files and the findings, all at once.

use prosecute_testkit::{Api, FakeVendor};

use crate::Target;
use crate::workload::{change, proving, timed};

pub(crate) fn run() {
    let [usual, tenfold] = [1, 10].map(|factor| {
        let (project, vendor) = (change(5000 * factor, 10_000 * factor, 50 * factor), FakeVendor::start(proving));
        let caps = ["--max-usd", "1000", "--max-tokens", "1000000000"];
        let run = timed(&project, &project.run_command(Api::Anthropic, &vendor, &caps));
        run.outcome.exits(2).finds(&vec!["verified executed"; 50 * factor]);
        (run.seconds, run.mebibytes)
    });
    Target::AtMost(12.0).judge("s", tenfold.0, usual.0);
    Target::AtMost(12.0).judge("MiB", tenfold.1, usual.1);
}
