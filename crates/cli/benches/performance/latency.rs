//! Measures the time and the bill of a 400-line change, with a model that takes two seconds a call.

use std::time::Duration;

use prosecute_testkit::{Api, FakeVendor, Reply};

use crate::Target;
use crate::support::*;
use crate::workload::{change, median, proving, timed};

/// The seconds that a whole call takes.
const CALL: f64 = 2.0;
/// The seconds until the first token, which are part of [`CALL`].
const FIRST_TOKEN: f64 = 0.4;

fn slow_model() -> FakeVendor {
    let [first, rest] = [FIRST_TOKEN, CALL - FIRST_TOKEN].map(Duration::from_secs_f64);
    FakeVendor::start(move |request| Reply::Lasting(rest, Box::new(proving(request))).after(first))
}

/// Returns the median time of three runs, each of which must verify this many findings.
fn seconds(project: &Project, api: Api, arguments: &[&str], findings: usize) -> f64 {
    median((0..3).map(|_| {
        let vendor = slow_model();
        let run = timed(project, &project.run_command(api, &vendor, arguments));
        run.outcome
            .finds(&vec!["verified executed"; findings])
            .says("\"dry\": true");
        run.seconds
    }))
}

pub(crate) fn run() {
    let clean = change(400, 0, 0);
    Target::AtMost(1.15).judge(
        "clean, no cache to wait for, s",
        seconds(&clean, Api::Chat, &[], 0),
        CALL,
    );
    Target::AtMost(1.15).judge(
        "clean, Anthropic, s",
        seconds(&clean, Api::Anthropic, &[], 0),
        CALL + FIRST_TOKEN,
    );
    clean.write("../spec.md", "Charge for more items.");
    println!(
        "the same with a spec in prose: {:.3} s",
        seconds(&clean, Api::Anthropic, &["--spec", "../spec.md"], 0)
    );

    let vendor = FakeVendor::start(proving);
    change(400, 0, 1).run(&vendor, &[]).exits(2);
    let trial = (asked(&vendor, Role::Defence)[0].at - asked(&vendor, Role::Draft)[0].at).as_secs_f64();
    println!("one trial alone: {trial:.3} s");
    // The longest chain is a review, a draft, a trial, a defence and the third pass. Reviews, drafts and defences each wait
    // for a first token, which warms their own cache.
    let chain = 4.0 * CALL + 3.0 * FIRST_TOKEN + trial;
    Target::AtMost(1.2).judge(
        "five findings, Anthropic, s",
        seconds(&change(400, 0, 5), Api::Anthropic, &[], 5),
        chain,
    );
}

pub(crate) fn bill() {
    // The prices are in nanodollars a token.
    for (api, input_price, output_price) in [(Api::Anthropic, 4000, 20_000), (Api::OpenAi, 2000, 10_000)] {
        let vendor = slow_model();
        change(400, 0, 0).run_on(api, &vendor, &[]).exits(0);
        let bill = vendor.bill();
        // The dossier is all of the prompt before the rules, and the fake vendor counts four bytes as a token.
        let dossier = vendor.requests()[0].prompt.find("# The rules").expect("the rules") / 4;
        let billed = (bill.nanodollars - bill.output * output_price) as f64 / 1e9;
        let uncached = (bill.input() * input_price) as f64 / 1e9;
        Target::AtMost(0.25).judge(
            &format!("input, {api:?}, dossier of {dossier} tokens, $"),
            billed,
            uncached,
        );
    }
    let project = change(400, 0, 5);
    let [first, next] = [0, 1].map(|push| {
        let vendor = FakeVendor::start(proving);
        project.write("shop/version.py", format!("VERSION = {push}\n"));
        Outcome::of(&mut project.model_command("run", Api::Anthropic, &vendor, &[])).finds(&["verified executed"; 5]);
        let bill = vendor.bill_for(|request| role(request) != Role::Review);
        (bill.input() + bill.output) as f64
    });
    Target::AtMost(0.0).judge("tokens on five findings, next push against the first", next, first);
}
