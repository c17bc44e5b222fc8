//! Tests teams' budgets, and the account of what was spent.

use prosecute_testkit::{FakeReceiver, FakeVendor, Reply};
use serde_json::json;

use crate::support::*;

/// Starts a vendor whose long replies cost about 27 cents a call, and $2.70 a case.
fn wordy_vendor() -> FakeVendor {
    FakeVendor::start(|_| Reply::Text(format!("{}\n{}", "hm ".repeat(18_000), json!({"findings": []}))))
}

#[test]
fn cases_at_once_on_two_coordinators_never_pass_their_teams_budget() {
    // A period is named by its date, such as `2020-02-29` or `2020-02`.
    for (period, name_bytes) in [("day", 10), ("month", 7)] {
        let vendor = wordy_vendor();
        let receiver = FakeReceiver::start();
        let project = Project::with_defect();
        let teams = |usd| {
            format!("[team.web]\ntokens = ['web-token']\nusd_a_{period} = {usd}\n[team.data]\ntokens = ['data-token']")
        };
        let webhook = ["--webhook", &receiver.url("/hook")];
        let mut fleet = Fleet::with_teams(&teams(4), &webhook);
        fleet
            .coordinator(&[&["--teams", "teams.toml"], &webhook[..]].concat())
            .worker(&vendor, &[])
            .worker(&vendor, &[]);
        let submit = || {
            project
                .on_service(&fleet, &["submit"])
                .env("PROSECUTE_TOKEN", "web-token")
                .spawn()
                .unwrap()
        };
        let clients = [(); 4].map(|()| submit());
        let reports = clients.map(|client| outcome(client).json());
        let bill = vendor.bill().dollars();
        assert!((3.2..=4.0).contains(&bill), "{bill}");
        let stopped: Vec<_> = reports.iter().filter(|report| report["verdict"] != "pass").collect();
        assert!(stopped.len() >= 3, "{reports:?}");
        assert!(
            stopped
                .iter()
                .all(|report| report["verdict"] == "escalated" && report["cap"] == "budget"),
            "{reports:?}"
        );

        wait_until(|| receiver.taken().len() > stopped.len());
        let warnings: Vec<_> = receiver
            .taken()
            .iter()
            .map(|hook| hook.json())
            .filter(|body| body["type"] == "budget.warning")
            .collect();
        let [warning] = &warnings[..] else {
            panic!("{warnings:?}")
        };
        assert!(
            warning["data"]["spent_usd"].as_f64().unwrap() >= 3.2 && warning["data"]["team"] == "web",
            "{warning}"
        );
        assert_eq!(warning["data"]["period"].as_str().unwrap().len(), name_bytes);
        project
            .call_as("web", &fleet, &["submit"])
            .exits(3)
            .says("of its $4.00")
            .says("have it raised");
        assert_eq!(vendor.bill().dollars(), bill);
        project.call_as("data", &fleet, &["submit"]).exits(0);

        fleet.machine.write("teams.toml", teams(10));
        for index in 0..2 {
            fleet.coordinators[index].restart();
            fleet.wait_until_ready(index);
        }
        project
            .call_as("web", &fleet, &["resume", stopped[0]["case"].as_str().unwrap()])
            .exits(0);
    }
}

#[test]
fn no_flag_raises_a_teams_cap_on_a_case() {
    let vendor = wordy_vendor();
    let project = Project::with_defect();
    let receiver = FakeReceiver::start();
    let teams = "[team.web]\ntokens = ['web-token']\nusd_a_case = 1.5";
    let mut fleet = Fleet::with_teams(teams, &["--webhook", &receiver.url("/hook")]);
    fleet.worker(&vendor, &[]);
    let report = project
        .call_as("web", &fleet, &["submit", "--max-usd", "50"])
        .exits(3)
        .says("may spend $1.50 on a case")
        .json();
    let case = report["case"].as_str().unwrap();
    project
        .call_as("web", &fleet, &["resume", case, "--max-usd", "50"])
        .exits(1)
        .says("usd_a_case");
    wait_until(|| !receiver.taken().is_empty());
    assert!(receiver.taken()[0].body.contains("usd_a_case raised"));
    assert!((1.0..=1.5).contains(&vendor.bill().dollars()), "{:?}", vendor.bill());
}

#[test]
fn the_bill_is_the_vendors_however_it_is_summed() {
    let vendor = Model::silent().serve();
    let project = Project::with_defect();
    let fleet = Fleet::serving(&vendor, &[]);
    for (repository, change) in [("shop", "a"), ("shop", "=1+1"), ("shop", "a"), ("mail, \"old\"", "a")] {
        project
            .submit(&fleet, &["--repository", repository, "--change", change])
            .exits(0);
    }
    let spend =
        |arguments: &[&str]| Outcome::of(&mut project.on_service(&fleet, &[&["spend"], arguments].concat())).exits(0);
    for (by, rows) in [("team", 1), ("repository", 2), ("change", 3)] {
        let table = spend(&["--by", by]).json();
        let total = &table["total"];
        let bill = vendor.bill();
        assert_eq!(table["rows"].as_array().unwrap().len(), rows);
        assert_eq!(
            [&total["usd"], &total["input_tokens"], &total["calls"]],
            [&json!(bill.dollars()), &json!(bill.input()), &json!(40)]
        );
    }
    spend(&["--by", "change", "--format", "csv"])
        .says("team,repository,change,cases,calls,input_tokens,output_tokens,usd,unknown_usd default,shop,a,2,20,")
        .says("default,shop,'=1+1,1,10,")
        .says(r#"default,"mail, ""old""",a,1,10,"#);
    spend(&["--format", "text"])
        .says("default shop 3 30")
        .says("total 4 40");
    assert_eq!(spend(&["--until", "2020-02"]).json()["rows"], json!([]));

    let local = project.run(&vendor, &[]).exits(0).json();
    assert_eq!(
        project.call(&["spend", "--format", "json"]).exits(0).json()["total"]["usd"],
        local["spend"]["usd"]
    );
}
