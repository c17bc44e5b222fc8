//! A whole pull request, through the action's script, on runners that keep only what the action caches.

use std::fs;
use std::path::Path;
use std::process::Command;

use prosecute_testkit::{Api, FORGE_TOKEN, FakeForge, FakeVendor};
use serde_json::{Value, json};

use crate::support::*;

const ACTION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/action");

pub(crate) fn push(project: &Project, forge: &FakeForge) {
    project.commit("Work");
    let [base, head] = ["main", "HEAD"].map(|name| project.git(&["rev-parse", name]).trim().to_owned());
    let event = json!({"pull_request": {"number": 12, "title": "Page", "base": {"sha": base}, "head": {"sha": head}}});
    project.write("../event.json", event.to_string());
    let mut pull = forge.pull();
    (pull.head, pull.diff) = (head, project.git(&["diff", "main", "HEAD"]));
}

pub(crate) fn in_job<'a>(command: &'a mut Command, project: &Project, forge: &FakeForge) -> &'a mut Command {
    command.env("GITHUB_WORKSPACE", project.root()).envs([
        ("GITHUB_ACTIONS", "true"),
        ("GITHUB_EVENT_PATH", "../event.json"),
        ("GITHUB_REPOSITORY", "acme/shop"),
        ("GITHUB_API_URL", &forge.url()),
        ("GITHUB_TOKEN", FORGE_TOKEN),
    ])
}

struct Play {
    project: Project,
    forge: FakeForge,
}

impl Play {
    fn new() -> Self {
        let mut project = Project::with_defect();
        project.put_on_path(Path::new(env!("CARGO_BIN_EXE_prosecute")).parent().unwrap().into());
        let play = Self { project, forge: FakeForge::start() };
        play.push();
        play
    }

    fn push(&self) {
        push(&self.project, &self.forge);
    }

    fn move_lines(&self) {
        self.project.move_lines();
        self.push();
    }

    fn step(&self, name: &str) -> Command {
        let mut step = self.project.program(ACTION);
        in_job(&mut step, &self.project, &self.forge).arg(name);
        step
    }

    /// From now on the jobs are those of the merge queue, which sees no cache of the pull request's.
    fn enqueue(&self) {
        self.project.commit("Merge");
        let [base, head] = ["main", "HEAD"].map(|name| self.project.git(&["rev-parse", name]).trim().to_owned());
        let branch = format!("refs/heads/gh-readonly-queue/main/pr-12-{base}");
        let queued = json!({"merge_group": {"base_sha": base, "head_sha": head, "head_ref": branch}});
        self.project.write("../event.json", queued.to_string());
        self.lose_cache();
    }

    fn lose_cache(&self) {
        let cache = self.project.home().join("runner");
        assert!(!cache.exists() || fs::remove_dir_all(cache).is_ok());
    }

    fn job(&self, vendor: &FakeVendor) -> Outcome {
        let temporary = self.project.home().join("runner");
        for uncached in ["blobs", "cache"] {
            let _ = fs::remove_dir_all(temporary.join("prosecute").join(uncached));
        }
        let mut step = self.step("review");
        step.env("RUNNER_TEMP", temporary).envs([
            ("GITHUB_STEP_SUMMARY", "../summary.md"),
            ("ANTHROPIC_API_KEY", prosecute_testkit::KEY),
            ("MODEL", &format!("anthropic/{}", Api::Anthropic.model())),
            ("ARGUMENTS", &format!("--format json --base-url {}", vendor.base_url())),
        ]);
        Outcome::of(&mut step)
    }

    fn comment(&self, login: &str, body: &str) {
        self.forge.pull().add(login, json!({"body": body}));
    }

    /// The one summary's text, and the inline comments.
    fn posted(&self) -> (String, Vec<Value>) {
        let all =
            self.forge.pull().comments.clone().into_iter().filter(|it| it["user"]["login"] == "github-actions[bot]");
        let (inline, summaries): (Vec<_>, Vec<_>) = all.partition(|it| it["path"].is_string());
        assert_eq!(summaries.len(), 1, "{summaries:?}");
        (summaries[0]["body"].as_str().unwrap().to_owned(), inline)
    }

    #[track_caller]
    fn shows(&self, verdict: &str, inline: &[&str]) {
        let (summary, comments) = self.posted();
        assert!(summary.contains(verdict), "{summary}");
        assert_eq!(comments.len(), inline.len(), "{comments:?}");
        for (comment, words) in comments.iter().zip(inline) {
            assert!(comment["body"].as_str().unwrap().contains(words), "{comment}");
        }
    }
}

#[test]
fn a_pull_request_goes_from_its_defect_to_a_pass_with_no_comment_twice() {
    let (play, vendor) = (Play::new(), Model::default().serve());
    (0..120).for_each(|_| play.comment("visitor", "<!-- prosecute 1 summary none -->"));
    (play.forge.pull().loses_an_answer, play.forge.pull().is_limited) = (true, true);
    let id = play.job(&vendor).exits(2).says("not posted in full").finding()["id"].take();
    play.job(&vendor).exits(2).says("nothing is spent");
    let suggestion = format!("```suggestion\n    {SOUND}\n```");
    play.shows("prosecute: fail", &[&suggestion]);
    assert_eq!(play.posted().1[0]["line"], 2);

    play.move_lines();
    assert_eq!(play.job(&vendor).exits(2).finding()["id"], id);
    play.shows("prosecute: fail", &[&suggestion]);

    let (dismiss, reviews) =
        (format!("/prosecute dismiss {} pages are full", id.as_str().unwrap()), asked(&vendor, Role::Review).len());
    play.comment("visitor", &dismiss);
    play.comment("maintainer", "/prosecute dismiss");
    play.job(&vendor).exits(2).says("visitor is ignored: that is no person").says("maintainer is ignored: write");
    play.comment("maintainer", &format!("/prosecute dismiss {} fine", &id.as_str().unwrap()[..6]));
    play.job(&vendor).exits(2).says("copy the whole of it");
    play.comment("maintainer", &dismiss);
    assert_eq!(play.job(&vendor).exits(0).finding()["dismissal"]["by"], "maintainer");
    assert_eq!(asked(&vendor, Role::Review).len(), reviews);
    play.shows("prosecute: pass", &["**Dismissed** by maintainer"]);

    play.project.replace("pager.py", DEFECT, "return -(-items // size)");
    play.push();
    assert_eq!(play.job(&Model::silent().serve()).exits(0).finding()["status"], "fixed");
    play.shows("**fixed:**", &["**Fixed:**"]);
}

#[test]
fn an_override_is_for_one_head_and_a_newer_head_gets_no_old_report() {
    let (play, vendor) = (Play::new(), Model::default().serve());
    play.job(&vendor).exits(2);
    play.comment("maintainer", "/prosecute override the site is down");
    play.job(&vendor).exits(0);
    play.shows("overridden by maintainer", &["The last page is lost"]);
    play.move_lines();
    play.job(&vendor).exits(2);
    play.job(&vendor).exits(2);
    play.move_lines();
    assert!(!play.job(&vendor).exits(2).stderr.contains("ignored"));

    play.project.replace("pager.py", DEFECT, "return -(-items // size)");
    play.push();
    let head = std::mem::replace(&mut play.forge.pull().head, "newer".into());
    let silent = Model::silent().serve();
    play.job(&silent).exits(0).says("has a newer head");
    play.shows("prosecute: fail", &["The last page is lost"]);
    play.forge.pull().head = head;
    play.job(&silent).exits(0);
    play.shows("prosecute: pass", &["**Fixed:**"]);
}

#[test]
fn the_comments_keep_a_finding_and_its_dismissal_when_the_cache_is_lost() {
    let (play, vendor) = (Play::new(), Model::default().serve());
    let id = play.job(&vendor).exits(2).finding()["id"].take();
    let after_loss = |code| {
        play.lose_cache();
        play.move_lines();
        let finding = play.job(&vendor).exits(code).finding();
        assert_eq!((&finding["id"], asked(&vendor, Role::Draft).len()), (&id, 1));
        finding
    };
    after_loss(2);
    play.comment("maintainer", &format!("/prosecute dismiss {} pages are full", id.as_str().unwrap()));
    for _ in 0..2 {
        assert_eq!(after_loss(0)["dismissal"]["by"], "maintainer");
    }
    play.shows("prosecute: pass", &["**Dismissed** by maintainer"]);

    play.forge.pull().comments.retain(|it| it["user"]["login"] != "maintainer");
    after_loss(2);
    play.shows("prosecute: fail", &["The last page is lost"]);
}

#[test]
fn an_override_holds_with_no_case_to_record_it_in() {
    let (play, vendor) = (Play::new(), Model::default().serve());
    play.job(&vendor).exits(2);
    play.comment("maintainer", "/prosecute override the site is down");
    let calls = vendor.requests().len();
    for _ in 0..2 {
        play.lose_cache();
        assert_eq!(play.job(&vendor).exits(0).json()["verdict"], "blocked");
        play.shows("overridden by maintainer", &["The last page is lost"]);
    }
    assert_eq!(vendor.requests().len(), calls);
    play.move_lines();
    play.job(&vendor).exits(2);
}

#[test]
fn with_no_cache_and_no_forge_a_posted_finding_is_not_forgotten() {
    let play = Play::new();
    play.job(&Model::default().serve()).exits(2);
    play.forge.pull().is_down = true;
    play.job(&Model::silent().serve()).exits(2).says("were not read");
    play.lose_cache();
    play.job(&Model::silent().serve()).exits(1).says("only in the pull request's comments");
}

#[test]
fn a_dismissal_holds_in_the_merge_queue_and_other_events_are_refused() {
    let (play, vendor) = (Play::new(), Model::default().serve());
    let id = play.job(&vendor).exits(2).finding()["id"].take();
    play.enqueue();
    play.job(&vendor).exits(2);
    play.comment("maintainer", &format!("/prosecute dismiss {} pages are full", id.as_str().unwrap()));
    play.job(&vendor).exits(0).finds(&["dismissed executed"]);
    play.shows("prosecute: fail", &["The last page is lost"]);

    play.project.git(&["switch", "main"]);
    play.project.write("../event.json", json!({"workflow_run": {}}).to_string());
    play.job(&vendor).exits(1).says("names no change");
}

#[test]
fn an_override_holds_in_the_merge_queue_for_the_same_tree_alone() {
    let (play, vendor) = (Play::new(), Model::default().serve());
    play.job(&vendor).exits(2);
    play.comment("maintainer", "/prosecute override the site is down");
    play.job(&vendor).exits(0);
    play.enqueue();
    assert_eq!(play.job(&vendor).exits(0).json()["override"]["by"], "maintainer");
    play.project.move_lines();
    play.enqueue();
    play.job(&vendor).exits(2);
}

#[test]
fn an_override_that_comes_before_the_summary_is_not_dropped_in_silence() {
    let (play, vendor) = (Play::new(), Model::default().serve());
    play.comment("maintainer", "/prosecute override the site is down");
    for _ in 0..2 {
        play.job(&vendor).exits(2).says("maintainer is ignored: an override");
    }
}

#[test]
fn the_summary_keeps_a_finding_that_can_have_no_comment_of_its_own() {
    let (play, silent) = (Play::new(), Model::silent().serve());
    let push = || {
        play.lose_cache();
        play.move_lines();
        play.forge.pull().diff.clear();
    };
    push();
    let id = play.job(&Model::default().serve()).exits(2).finding()["id"].take();
    push();
    // Its summary has no finding, and must not wipe out the earlier one's.
    Outcome::of(
        play.step("review").env("RUNNER_TEMP", play.project.home()).env("GITHUB_STEP_SUMMARY", "../summary.md"),
    )
    .exits(1);
    play.shows("prosecute: blocked", &[]);
    assert_eq!(play.job(&silent).exits(2).finding()["id"], id);
    play.comment("maintainer", &format!("/prosecute dismiss {} pages are full", id.as_str().unwrap()));
    for _ in 0..2 {
        push();
        play.job(&silent).exits(0).finds(&["dismissed executed"]);
    }
    play.shows("prosecute: pass", &[]);
}

#[test]
fn a_change_that_is_taken_back_whole_leaves_no_comment_standing() {
    let (play, silent) = (Play::new(), Model::silent().serve());
    play.job(&Model::default().serve()).exits(2);
    for (code, words) in [(0, "**No longer reproduced:**"), (2, "Not a bug?")] {
        play.project.git(&["revert", "--no-edit", "--no-commit", "HEAD"]);
        play.push();
        play.job(&silent).exits(code);
        play.shows("prosecute: ", &[words]);
    }
    assert!(!play.posted().1[0]["body"].as_str().unwrap().contains("No longer"));
}

#[test]
fn a_command_of_a_writer_runs_the_last_job_again() {
    let play = Play::new();
    let (on_pull, on_issue) = (json!({"number": 12, "pull_request": {}}), json!({"number": 12}));
    for (login, body, (key, place), reruns) in [
        ("visitor", "/prosecute override now", ("issue", &on_pull), 0),
        ("maintainer", "Try /prosecute override", ("issue", &on_pull), 0),
        ("maintainer", "/prosecute override now", ("issue", &on_issue), 0),
        ("maintainer", "/prosecute override now", ("issue", &on_pull), 1),
        ("maintainer", "/prosecute dismiss 1 no", ("pull_request", &on_issue), 2),
    ] {
        play.project.write(
            "../event.json",
            json!({"comment": {"body": body, "user": {"login": login}}, key: place}).to_string(),
        );
        Outcome::of(play.step("rerun").env("GITHUB_WORKFLOW", "prosecute")).exits(0);
        assert_eq!(play.forge.pull().reruns, vec!["7"; reruns], "{login}: {body}");
    }
}

#[test]
fn at_a_releases_tag_the_action_fetches_its_binary() {
    let runner = Project::bare();
    runner.write_executable("prosecute", "#!/bin/sh\necho released \"$1\"");
    let release = "a/b/releases/download/v1.2.3";
    runner.fetch(&format!("mkdir -p {release}; tar -czf {release}/prosecute-$(uname -s)-$(uname -m).tar.gz prosecute"));
    let mut step = runner.program(ACTION);
    step.arg("review")
        .env("RUNNER_TEMP", runner.home())
        .env("GITHUB_SERVER_URL", format!("file://{}", runner.root().display()));
    Outcome::of(step.envs([("ACTION_REPOSITORY", "a/b"), ("ACTION_REF", "v1.2.3"), ("GITHUB_STEP_SUMMARY", "-")]))
        .exits(0)
        .says("released run");
}
