//! Tests the evidence manifest, and `prosecute verify`, which checks it.

use std::path::PathBuf;
use std::process::Command;

use prosecute_protocol::ids::BlobId;
use serde_json::{Value, json};

use crate::support::*;

const TEST_PATH: &str = "tests/test_pager.py";
const TEST: &str = "import pager\n";
const POLICY: &str = "[rails]\ncommand = 'echo green'\naudit_time = '0s'\n";
/// The flags that write a signed manifest.
const SIGNED: [&str; 4] = ["--manifest", "manifest.json", "--signing-key", "../ours.pem"];

/// A Python script that checks an envelope's signature with securesystemslib, and prints the payload.
const OPEN_ENVELOPE: &str = r#"
import hashlib, json, sys
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey
public = load_pem_public_key(open(sys.argv[2], "rb").read())
envelope = Envelope.from_dict(json.load(open(sys.argv[1])))
envelope.verify([SSlibKey.from_crypto(public, hashlib.sha256(public.public_bytes_raw()).hexdigest())], 1)
assert envelope.payload_type == "application/vnd.in-toto+json"
print(envelope.payload.decode())
"#;

/// Opens the manifest with this public key and securesystemslib, which in-toto itself uses. The library is fetched from
/// PyPI once.
fn opened_by_another_library(project: &Project, key: &str) -> Outcome {
    static LIBRARY: std::sync::LazyLock<PathBuf> = std::sync::LazyLock::new(|| {
        let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("dsse");
        if !directory.join("securesystemslib").exists() {
            let install = [
                "-m",
                "pip",
                "install",
                "--quiet",
                "securesystemslib[crypto]==1.6.0",
                "--target",
            ];
            Outcome::of(Command::new("python3").args(install).arg(&directory)).exits(0);
        }
        directory
    });
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", &*LIBRARY).current_dir(project.root());
    python.args(["-c", OPEN_ENVELOPE, "manifest.json", key]);
    Outcome::of(&mut python)
}

/// Makes a project with the defect, and with the key pairs `ours` and `other` in its home directory.
fn project() -> Project {
    let project = Project::with_defect_and(&[(TEST_PATH, TEST), ("prosecute.toml", POLICY)]);
    let script = "for key in ours other; do openssl genpkey -algorithm ed25519 -out ../$key.pem; openssl pkey -in ../$key.pem -pubout -out ../$key.pub; done";
    Outcome::of(project.program("sh").args(["-ec", script])).exits(0);
    project
}

/// Runs `prosecute verify` on the manifest, with the public key `ours.pub`.
fn verify(project: &Project, arguments: &[&str]) -> Outcome {
    project.call(&[&["verify", "manifest.json", "--key", "../ours.pub"], arguments].concat())
}

fn sha256(text: &str) -> Value {
    BlobId::of(text.as_bytes()).as_str().into()
}

#[test]
fn another_library_accepts_the_envelope_and_it_holds_the_evidence() {
    let project = project();
    project.commit("Change");
    project.write("../spec.md", "Count the last page.\r\n");
    let report = project
        .run(
            &Model::default().serve(),
            &[&SIGNED[..], &["--head", "topic", "--spec", "../spec.md"]].concat(),
        )
        .exits(2)
        .json();
    opened_by_another_library(&project, "../other.pub").exits(1);
    let statement = opened_by_another_library(&project, "../ours.pub").exits(0).json();

    let object_id = |name: &str| project.git(&["rev-parse", name]).trim().to_owned();
    assert_eq!(statement["_type"], "https://in-toto.io/Statement/v1");
    assert_eq!(
        statement["subject"],
        json!([{"name": "head", "digest": {"gitTree": object_id("topic^{tree}"), "gitCommit": object_id("topic")}}])
    );
    let predicate = &statement["predicate"];
    let ruling = &statement["predicate"]["rulings"][0];
    for field in ["case", "verdict", "stack", "calibration", "passes", "spend"] {
        assert_eq!(predicate[field], report[field], "{field}");
        assert!(!report[field].is_null(), "{field}");
    }
    for (given, expected) in [
        (&predicate["base"]["tree"], json!(object_id("main^{tree}"))),
        (&predicate["spec"]["sha256"], sha256("Count the last page.\r\n")),
        (&predicate["policy"]["sha256"], sha256(POLICY)),
        (
            &predicate["tests"],
            json!([{"name": TEST_PATH, "sha256": sha256(TEST)}]),
        ),
        (
            &predicate["rails"]["suites"][0]["run"]["output_sha256"],
            sha256("green"),
        ),
        (&ruling["script_sha256"], sha256(SCRIPT)),
        (&ruling["accused"]["sample"]["output_sha256"], sha256("pages: 1")),
        (&ruling["control"]["sample"]["output_sha256"], sha256("pages: 2")),
        (
            &predicate["skipped"][1],
            json!({"check": "calibration", "detail": "not calibrated"}),
        ),
    ] {
        assert_eq!(*given, expected);
    }
    verify(&project, &[]).exits(2).says("its verdict is fail");
}

#[test]
fn only_the_very_files_that_passed_are_verified() {
    let project = project();
    project.run(&Model::silent().serve(), &SIGNED).exits(0);
    verify(&project, &[]).exits(0).says("its signature holds");
    verify(&project, &["--head", "HEAD"]).exits(2).says("it is of the tree");
    project.git(&["commit", "--all", "--message", "Change"]);
    verify(&project, &["--head", "HEAD", "--base", "main"]).exits(0);
    verify(&project, &["--base", "HEAD"]).exits(2).says("its base is not");
    verify(&project, &["--spec", "pager.py"])
        .exits(2)
        .says("was not held to");

    project.git(&["sparse-checkout", "set", "--no-cone", "/*", "!pager.py"]);
    verify(&project, &[]).exits(2).says("pager.py is missing");
    project.git(&["sparse-checkout", "disable"]);
    project.git(&["init", "inner"]);
    project.write("inner/conftest.py", "");
    verify(&project, &[]).exits(2).says("inner/ is a repository of its own");
    std::fs::remove_dir_all(project.root().join("inner")).unwrap();
    project.git(&["update-index", "--assume-unchanged", "pager.py"]);
    project.replace("pager.py", ", 1)", ", 2)");
    verify(&project, &[]).exits(2).says("pager.py has changed");
    project.replace("pager.py", ", 2)", ", 1)");
    std::fs::remove_file(project.root().join(TEST_PATH)).unwrap();
    project.write("extra.py", "");
    let refusal = verify(&project, &["--format", "json"])
        .exits(2)
        .says("tests/test_pager.py is missing")
        .says("extra.py is new");
    assert_eq!(refusal.json()["verified"], false);

    let at_head = |arguments: &[&str]| project.call(&[&["verify", "--head", "HEAD"], arguments].concat());
    at_head(&["manifest.json", "--key", "../other.pub"])
        .exits(2)
        .says("the wrong key");
    at_head(&["manifest.json", "--key", "../other.pub", "--key", "../ours.pub"]).exits(0);
    at_head(&["manifest.json", "--key", "../ours.pem"])
        .exits(1)
        .says("not an Ed25519 public key");
    at_head(&["manifest.json"]).exits(1).says("--key");
    at_head(&["none.json", "--key", "../ours.pub"])
        .exits(1)
        .says("cannot read none.json");

    let manifest = std::fs::read(project.root().join("manifest.json")).unwrap();
    // One flipped bit must fail the check. The test tries every byte near either end, and a sample of those between.
    let offsets = (0..manifest.len()).filter(|offset| !manifest[*offset].is_ascii_whitespace());
    for offset in offsets.filter(|offset| *offset < 60 || offset % 211 == 0 || *offset + 230 > manifest.len()) {
        let mut changed = manifest.clone();
        changed[offset] ^= 1;
        project.write("manifest.json", changed);
        assert_eq!(
            verify(&project, &["--head", "HEAD"]).code,
            Some(2),
            "byte {offset} of {}",
            String::from_utf8_lossy(&manifest)
        );
    }
}

#[test]
fn a_pass_that_reviewed_nothing_or_that_nobody_signed_is_not_verified() {
    let project = project();
    let vendor = Model::silent().serve();
    project.commit("Change");
    project.call(&[&["rails"], &SIGNED[..]].concat()).exits(0);
    verify(&project, &[]).exits(2).says("the rails alone");
    project
        .run(&vendor, &[&SIGNED[..], &["--base", "HEAD"]].concat())
        .exits(0);
    verify(&project, &[]).exits(2).says("nothing was reviewed");

    // A run that could not begin must not leave an earlier run's manifest in place.
    project
        .run(&vendor, &[&SIGNED[..], &["--base", "nowhere"]].concat())
        .exits(1);
    verify(&project, &[]).exits(2).says("not a manifest");
    std::fs::remove_file(project.root().join("manifest.json")).unwrap();
    // Every case has a manifest, even if no flag asked for it.
    project.run(&vendor, &[]).exits(0);
    project.call(&["show", "--manifest", "manifest.json"]).exits(0);
    verify(&project, &[]).exits(2).says("it is not signed");
    project
        .call(&["verify", "manifest.json", "--allow-unsigned"])
        .exits(0)
        .says("no signature was checked");

    let calls = vendor.requests().len();
    let refused = project
        .run(&vendor, &["--signing-key", "hunter2"])
        .exits(1)
        .says("neither a key in PEM nor a file");
    project
        .run(&vendor, &["--signing-key", "../ours.pub"])
        .exits(1)
        .says("openssl genpkey");
    assert!(!refused.stderr.contains("hunter2"));
    assert_eq!(vendor.requests().len(), calls);
}

#[test]
fn a_service_signs_with_its_own_key() {
    let project = project();
    let vendor = Model::silent().serve();
    let mut fleet = Fleet::on(prosecute_testkit::NatsServers::start(1));
    let mut coordinator = fleet.role("coordinator", &[]);
    let key = std::fs::read_to_string(project.home().join("ours.pem")).unwrap();
    coordinator.env("PROSECUTE_SIGNING_KEY", key.replace('\n', "\r\n"));
    fleet.start_coordinator(coordinator).worker(&vendor, &[]).verifier(&[]);
    project.submit(&fleet, &["--manifest", "manifest.json"]).exits(0);
    verify(&project, &[]).exits(0);
    assert_eq!(
        opened_by_another_library(&project, "../ours.pub").json()["predicate"]["origin"]["team"],
        "default"
    );
}
