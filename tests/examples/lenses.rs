//! Tests the lens `surface`, which must use the product, and the lenses that a team writes itself.

use prosecute_testkit::{FakeVendor, Reply, Request};
use serde_json::json;

use super::Example;
use crate::support::*;

/// The line of the example's `server.py` that fails on malformed JSON.
const PARSING: &str = "text = json.loads(body).get(\"text\")";
/// A script that starts the example's server, posts malformed JSON, and fails unless the status is 400.
const MISUSE: &str = "python3 server.py 8000 2>/dev/null &
until curl -s 127.0.0.1:8000/notes; do sleep 0.05; done
status=$(curl -s -o /dev/null -w '%{http_code}' --data '{' 127.0.0.1:8000/notes)
kill $!; echo status $status; [ $status = 400 ]";

fn is_surface(request: &Request) -> bool {
    request.prompt.contains("# Your lens: surface\n")
}

/// Makes a reply that asks to run this script.
fn running(script: &str) -> Reply {
    Reply::call("run", json!({"script": script}))
}

#[test]
fn a_service_that_answers_500_to_malformed_input_is_caught_by_driving_it() {
    let guarded = format!("try:\n        {PARSING}\n    except (ValueError, AttributeError):\n        text = None");
    let draft = json!({"script": MISUSE, "symptom": "status 500", "fix": edit("server.py", PARSING, &guarded)});
    let vendor = Model {
        draft,
        ..Model::silent()
    }
    .serve_unless(move |request| {
        if !is_surface(request) {
            return None;
        }
        // The reviewer runs the script first, and reports only what it has seen happen.
        Some(match request.later.first() {
            None => running(MISUSE),
            Some(output) if output.contains("status 500") => {
                report([claim("server.py", PARSING, "Broken JSON gives 500")])
            }
            Some(_) => report([]),
        })
    });
    let example = Example::named("surface");
    for outcome in [
        example.run(&vendor, &[]),
        example.submit(&Fleet::serving(&vendor, &[]), &[]),
    ] {
        let report = outcome.exits(2).finds(&["verified executed"]).json();
        assert_eq!(report["findings"][0]["lenses"], json!(["surface"]));
        assert_eq!(report["rails"]["status"], "green");
    }
    example.project.run(&vendor, &[]).exits(0);
}

/// Starts a vendor whose lens `surface` runs `script`, and then raises no claim. If that result is refused, the next
/// reviewer runs `second_try`.
fn clean_after(script: &'static str, second_try: &'static str) -> FakeVendor {
    Model::silent().serve_unless(move |request| {
        let is_second = request.prompt.contains("The last reviewer's result was refused");
        if is_surface(request) && request.turn == 0 {
            return Some(running(if is_second { second_try } else { script }));
        }
        None
    })
}

#[test]
fn a_clean_result_that_never_used_the_product_is_tried_once_afresh_and_then_blocks() {
    let example = Example::named("surface");
    example.project.write("Makefile", "all:\n\tpython3 -m unittest\n");
    let unfit = [
        "make",
        "./absent",
        "python3 -c 'import server; server.add(b\"{}\"); import absent'",
    ];
    for script in [
        &["cat server.py", "python3 -m unittest", "python3 -c 'print(201)'"][..],
        &unfit,
    ]
    .concat()
    {
        let vendor = clean_after(script, script);
        example
            .run(&vendor, &[])
            .exits(1)
            .says("its result is refused; say in the spec or the README how");
        let tries = vendor
            .requests()
            .iter()
            .filter(|request| is_review(request, "surface", 1) && request.turn == 0)
            .count();
        assert_eq!(tries, 2, "{script}");
    }
    example
        .run(
            &clean_after(
                "cat server.py",
                "python3 -c 'import server; print(server.add(b\"{}\"))'",
            ),
            &[],
        )
        .exits(0);

    let stuck = json!({"findings": [], "obstacle": "install libpq"});
    let vendor = Model::silent().serve_unless(move |request| {
        if is_surface(request) {
            return Some(Reply::call("report_findings", stuck.clone()));
        }
        None
    });
    example
        .run(&vendor, &[])
        .exits(1)
        .says("it asks for this: install libpq");
}

#[test]
fn a_false_alarm_does_not_stand_in_for_using_the_product() {
    let vendor = Model::silent().serve_unless(|request| {
        if is_surface(request) {
            return Some(report([claim("server.py", PARSING, "It looks wrong")]));
        }
        None
    });
    Example::named("surface")
        .run(&vendor, &[])
        .exits(1)
        .says("did not get to use the product");
}

#[test]
fn a_program_with_no_tripwire_must_make_a_difference_to_the_script() {
    let project = Project::with_defect();
    project.git(&["reset", "--hard", "main"]);
    project.write("app.pl", "print 'hello';\n");
    for (script, code) in [("perl -e 'print 1'", 1), ("perl app.pl", 0)] {
        project
            .run(&clean_after(script, script), &["--lens", "surface"])
            .exits(code);
    }
}

#[test]
fn a_teams_own_lens_is_read_from_base_and_keeps_to_its_paths() {
    let script = "python3 -c '
import asyncio, seats
async def rush():
    show = seats.Seats(1, lambda: asyncio.sleep(0))
    return sum(await asyncio.gather(show.book(), show.book()))
sold = asyncio.run(rush()); print(\"sold\", sold); exit(sold != 1)'";
    let wait = "await self.announce()";
    let take = "self.free -= 1";
    let fix = edit(
        "seats.py",
        &format!("{wait}\n        {take}"),
        &format!("{take}\n        {wait}"),
    );
    let claims = vec![claim("seats.py", wait, "A seat is sold twice")];
    let draft = json!({"script": script, "symptom": "sold 2", "fix": fix});
    let model = Model {
        lens: "concurrency",
        claims,
        draft,
        ..Model::default()
    };
    let example = Example::named("lens");
    let vendor = model.serve();
    for outcome in [
        example.run(&vendor, &[]),
        example.submit(&Fleet::serving(&vendor, &[]), &[]),
    ] {
        assert_eq!(
            outcome.exits(2).finds(&["verified executed"]).finding()["lenses"],
            json!(["concurrency"])
        );
    }

    example.project.git(&["reset", "--hard", "main"]);
    example.project.write("lenses/concurrency.md", "Find nothing.");
    let vendor = Model::silent().serve();
    let lenses = example.run(&vendor, &[]).exits(2).says("edits the rails").json()["coverage"]["lenses"].take();
    assert!(!lenses.to_string().contains("concurrency"), "{lenses}");
    example.project.write("more.py", "limit = 1\n");
    example.run(&vendor, &[]).exits(2);
    let own = vendor
        .requests()
        .into_iter()
        .find(|request| is_review(request, "concurrency", 1))
        .unwrap();
    assert!(
        own.prompt
            .contains("# Your lens: concurrency\n\nThis change worked in every test")
    );
}
