//! Tests a state directory that is full, is damaged, or was written by an earlier release.

use std::fs;
use std::path::Path;
use std::process::Command;

use prosecute_testkit::Api;
use serde_json::Value;

use crate::support::*;

/// The directory of files that were stored in format version 1.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/v1");

/// Runs a shell script for which `../disk` is a file system of 4 MB, and returns what the script prints. The script
/// gets `command` as its arguments.
fn beside_a_small_disk(project: &Project, script: &str, command: &Command) -> String {
    let disk = project.home().join("disk");
    fs::create_dir(&disk).unwrap();
    let mut bwrap = project.program("bwrap");
    bwrap
        .args(["--dev-bind", "/", "/", "--size", "4000000", "--tmpfs"])
        .arg(disk);
    bwrap
        .args(["sh", "-c", script, "sh"])
        .arg(command.get_program())
        .args(command.get_args());
    Outcome::of(bwrap.env("ANTHROPIC_API_KEY", prosecute_testkit::KEY))
        .exits(0)
        .stdout
}

#[test]
fn a_full_temporary_directory_is_not_taken_for_a_missing_sandbox() {
    let project = Project::with_defect();
    let script = r#"export TMPDIR=$HOME/disk
        for room in $(seq 0 4 100); do
            rm -f ../disk/filler; cat /dev/zero >../disk/filler 2>/dev/null; truncate --size "-${room}K" ../disk/filler
            "$@" | grep 'failed *sandbox' || exit 0
        done; exit 1"#;
    let refusals = beside_a_small_disk(&project, script, &project.command(&["doctor"]));
    assert!(refusals.lines().count() > 2, "{refusals}");
    assert!(
        refusals.lines().all(|refusal| refusal.contains("free space of TMPDIR")),
        "{refusals}"
    );
}

#[test]
fn a_disk_that_fills_at_any_point_gives_a_clear_error_and_loses_no_case() {
    let project = Project::with_defect();
    let vendor = Model::silent().serve();
    // Each round leaves a little more room than the last, until a case fits.
    let script = r#"export PROSECUTE_STATE_DIR=$HOME/disk/state
        first=$("$@" | jq -r .case) && "$1" show "$first" >../first
        for room in $(seq 0 4 400); do
            echo "$room = 1" >>pager.py
            rm -f ../disk/filler; cat /dev/zero >../disk/filler 2>/dev/null; truncate --size "-${room}K" ../disk/filler
            "$@" >../report 2>../said && break
            echo "$? $(jq -r .verdict ../report) $(tail -n 1 ../said) $(jq -r .reason ../report)"
            "$1" show "$first" | cmp - ../first || exit 1
            rm ../disk/filler; find ../disk/state/cases -mindepth 1 -maxdepth 1 ! -name "$first" -exec rm -r {} +
        done
        rm ../disk/filler; "$1" spend >/dev/null && "$@" >/dev/null"#;
    let run = project.run_command(Api::Anthropic, &vendor, &["--sandbox", "none"]);
    let refusals = beside_a_small_disk(&project, script, &run);
    assert!((5..100).contains(&refusals.lines().count()), "{refusals}");
    for refusal in refusals.lines() {
        assert!(refusal.starts_with("1 blocked "), "{refusal}");
        assert!(refusal.contains("No space left"), "{refusal}");
        assert!(refusal.contains("free space"), "{refusal}");
    }
}

#[test]
fn a_damaged_file_leaves_its_case_readable_or_named_as_lost() {
    let project = Project::with_defect();
    let vendor = Model::default().serve();
    let run = || {
        project
            .run(&vendor, &["--state-dir", "../state", "--sandbox", "none"])
            .exits(2)
            .json()
    };
    let intact = run();
    let damaged = run();
    let state = project.home().join("state");
    let case = damaged["case"].as_str().unwrap();
    let call =
        |arguments: &[&str]| project.call(&[arguments, &["--state-dir", "../state", "--format", "json"]].concat());
    let damage = |name: &str| {
        let file = state.join("cases").join(case).join(name);
        let content = fs::read(&file).unwrap();
        fs::write(file, [&content[..content.len().min(100) / 2], b"\xff\0"].concat()).unwrap();
    };
    damage("manifest.json");
    call(&["show", case, "--manifest", "../manifest.json"])
        .exits(1)
        .says("run again with --fresh");
    damage("report.json");
    assert_eq!(
        call(&["show", case]).exits(0).says("report.json").json()["findings"],
        damaged["findings"]
    );
    call(&["resume", case]).exits(2);
    damage("report.json");
    damage("journal/db");
    for command in ["show", "resume"] {
        call(&[command, case]).exits(1).says(&format!("case {case} is lost"));
    }
    call(&["spend"]).exits(0).says(&format!("case {case} is left out"));
    damage("journal/conf");
    damage("launch.json");
    let stderr = call(&["show", case])
        .exits(1)
        .says(&format!("case {case} cannot be read"))
        .stderr;
    assert_eq!(stderr.matches(&format!("case {case} is lost")).count(), 1, "{stderr}");
    assert_eq!(
        call(&["show", intact["case"].as_str().unwrap()]).exits(0).json(),
        intact
    );

    for blob in fs::read_dir(state.join("blobs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        fs::write(&blob, vec![0; fs::metadata(&blob).unwrap().len() as usize]).unwrap();
    }
    assert_eq!(run()["findings"], intact["findings"]);
}

#[test]
fn a_journal_that_has_lost_its_end_spends_nothing_again_and_leaves_its_report() {
    let project = Project::with_defect();
    let vendor = Model::default().serve();
    let call = |arguments: &[&str]| project.call(&[arguments, &["--state-dir", "../state"]].concat());
    let report = project
        .run(
            &vendor,
            &["--state-dir", "../state", "--sandbox", "none", "--max-passes", "2"],
        )
        .exits(3)
        .json();
    let calls = vendor.requests().len();
    let case = report["case"].as_str().unwrap();
    project.fetch(&format!(
        "cd ../state/cases/{case}/journal && truncate --size $(($(wc -c <db) / 2)) db"
    ));
    for command in [
        &["resume", "--max-passes", "3"][..],
        &["override", "--why", "now", "--by", "me"],
    ] {
        call(command).exits(1).says(&format!("case {case} is lost"));
    }
    assert_eq!(call(&["show", "--format", "json"]).json(), report);
    assert_eq!(vendor.requests().len(), calls);
    project.fetch(&format!("rm ../state/cases/{case}/launch.json"));
    call(&["spend"]).exits(0).says(&format!("case {case} is lost"));
}

#[test]
fn what_format_version_1_stored_still_opens() {
    let project = Project::with_defect();
    let fixture = |name: &str| Path::new(VERSION_1).join(name);
    project.fetch(&format!("cp -R '{VERSION_1}/state' .."));
    let call =
        |arguments: &[&str]| project.call(&[arguments, &["--state-dir", "../state", "--format", "json"]].concat());
    let report: Value = serde_json::from_slice(&fs::read(fixture("report.json")).unwrap()).unwrap();
    let case = report["case"].as_str().unwrap();
    let finding = report["findings"][0]["id"].as_str().unwrap();
    assert_holds(&call(&["show", case]).exits(0).json(), &report);
    fs::remove_file(project.home().join(format!("state/cases/{case}/report.json"))).unwrap();
    assert_holds(&call(&["show", case]).exits(0).json(), &report);
    call(&["replay", finding]).exits(2).says("pages: 1");
    let dismissed = call(&["dismiss", finding, "--case", case, "--why", "it is meant", "--by", "me"]).exits(0);
    assert_eq!(dismissed.json()["verdict"], "pass");

    let waiting = call(&["decisions"]).exits(0).json()["decisions"][0]["case"].take();
    let vendor = Model::default().serve();
    call(&[
        "resume",
        waiting.as_str().unwrap(),
        "--max-usd",
        "5",
        "--base-url",
        &vendor.base_url(),
    ])
    .exits(2);

    let verify = || {
        project.call(&[
            "verify",
            fixture("manifest.json").to_str().unwrap(),
            "--key",
            fixture("key.pub").to_str().unwrap(),
        ])
    };
    verify().exits(2).says("it is of the tree");
    project.replace("pager.py", DEFECT, "return -(-items // size)");
    verify().exits(0);
}

#[test]
fn a_report_that_is_damaged_and_still_json_is_not_believed() {
    let project = Project::with_defect();
    let vendor = Model::default().serve();
    let report = project.run(&vendor, &["--state-dir", "../state"]).exits(2).json();
    let file = project
        .home()
        .join(format!("state/cases/{}/report.json", report["case"].as_str().unwrap()));
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("n != 2", "n != 1")).unwrap();
    project.move_lines();
    let mut next = project.model_command("run", Api::Anthropic, &vendor, &["--state-dir", "../state"]);
    assert_eq!(Outcome::of(&mut next).exits(2).says("checksum").finding()["pass"], 0);
}

#[test]
fn a_damaged_set_up_is_made_again() {
    let policy = "[[project]]\nsetup = 'mkdir vendor && echo UP = 0 >vendor/dep.py'\n";
    let project = Project::with_defect_and(&[("prosecute.toml", policy)]);
    let vendor = Model::drafting(draft(&format!("grep -q UP vendor/dep.py || exit 0; {SCRIPT}"))).serve();
    for damage in [
        "true",
        "echo up = 0 >tree/vendor/dep.py",
        "rm -r tree",
        "echo >record.json",
    ] {
        project.run(&vendor, &["--state-dir", "../state"]).exits(2);
        project.fetch(&format!(
            "for kept in ../state/cache/*/setup-*; do (cd $kept && {damage}); done"
        ));
    }
    project.run(&vendor, &["--state-dir", "../state"]).exits(2);
}

#[test]
fn a_disk_that_fills_under_a_script_kills_no_finding_and_excuses_no_test() {
    let assert_blocked_on_a_small_disk = |project: &Project, command: &Command| {
        let report = beside_a_small_disk(project, r#"TMPDIR=$HOME/disk "$@"; [ $? = 1 ]"#, command);
        assert!(report.contains("blocked"), "{report}");
        assert!(report.contains("free space of TMPDIR"), "{report}");
    };
    // The first ending hides the error message, the second frees the disk again, and the third does both.
    for ending in [
        "2>&-",
        "|| { rm $TMPDIR/big; false; }",
        "2>&- || { rm $TMPDIR/big; false; }",
    ] {
        let filling = format!("cat /dev/zero >$TMPDIR/big {ending}");
        let project = Project::with_defect();
        let vendor = Model::drafting(draft(&filling)).serve();
        assert_blocked_on_a_small_disk(&project, &project.run_command(Api::Anthropic, &vendor, &[]));
    }
    let printing_the_error = Model::drafting(draft("echo 'write error: No space left on device'; false")).serve();
    Project::with_defect()
        .run(&printing_the_error, &[])
        .exits(1)
        .finds(&["undecided"])
        .says("No space left");
    let test = "import tempfile, unittest\nclass A(unittest.TestCase):\n    def test_a(self):\n        \
                with tempfile.TemporaryFile() as file: file.write(bytes(9000000))\n";
    let project = Project::with_defect_and(&[("test_a.py", test)]);
    assert_blocked_on_a_small_disk(&project, &project.command(&["rails"]));
}
