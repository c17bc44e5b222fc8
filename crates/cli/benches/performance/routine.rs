//! Measures a routine change in a real package: a release of humanize, with its set-up, its tests and their mutants.

use std::time::Duration;

use prosecute_testkit::{Api, FakeVendor, Reply};
use serde_json::json;

use crate::Target;
use crate::support::*;
use crate::workload::timed;

const RELEASES: [&str; 2] = ["4.11.0", "4.12.0"];
const THOUGHT_TOKENS: u64 = 1000;
const FIRST_TOKEN: Duration = Duration::from_secs(2);
/// The time that [`THOUGHT_TOKENS`] take, at 50 tokens a second.
const THOUGHT_TIME: Duration = Duration::from_secs(20);
const DEFECTIVE_LINE: &str = r#"return f"{bytes_}B" if gnu else f"{bytes_} Bytes""#;

pub(crate) fn run() {
    let project = Project::with(&[]);
    for release in RELEASES {
        project.git(&["rm", "-r", "--quiet", "--ignore-unmatch", "."]);
        project.fetch(&format!(
            "python3 -m pip download -q --no-deps --no-binary humanize humanize=={release} -d ..
             tar -xzf ../humanize-{release}.tar.gz --strip-components=1 --exclude PKG-INFO --exclude _version.py"
        ));
        project.commit(release);
    }
    let path = "src/humanize/filesize.py";
    let script =
        "python3 -c 'import humanize; size = humanize.naturalsize(\"3\"); print(size); exit(size != \"3 Bytes\")'";
    let draft = json!({"script": script, "symptom": "3.0 Bytes", "fix": edit(path, DEFECTIVE_LINE, &DEFECTIVE_LINE.replace("bytes_", "int(bytes_)"))});
    let model = Model {
        claims: vec![claim(path, DEFECTIVE_LINE, "Small sizes get a fraction")],
        ..Model::drafting(draft)
    };
    let vendor = FakeVendor::start(move |request| {
        let reading = [path, "tests/test_filesize.py"].map(|path| ("read_file", json!({"path": path})));
        let reply = match (role(request), request.turn) {
            (_, 0) => Reply::Calls(reading.into()),
            (Role::Draft, 1) => Reply::call("run", json!({"script": script})),
            _ => model.reply(request),
        };
        Reply::Lasting(
            THOUGHT_TIME,
            Box::new(Reply::AfterThinking(THOUGHT_TOKENS, Box::new(reply))),
        )
        .after(FIRST_TOKEN)
    });
    let run = |arguments: &[&str]| {
        let mut command = project.run_command(
            Api::Anthropic,
            &vendor,
            &[&["--base", "HEAD~", "--setup-network"], arguments].concat(),
        );
        let is_for_registries =
            |name: &str| name.starts_with("PIP_") || name.ends_with("_PROXY") || name == "SSL_CERT_FILE";
        timed(
            &project,
            command.envs(std::env::vars().filter(|(name, _)| is_for_registries(&name.to_uppercase()))),
        )
    };
    let plan = run(&["--dry-run"]).outcome.json();
    let real = run(&[]);
    let report = real
        .outcome
        .exits(2)
        .finds(&["verified executed"])
        .says("\"status\": \"green\"")
        .json();
    println!("{}", project.git(&["diff", "--shortstat", "HEAD~"]).trim());
    println!(
        "{:.1} minutes, {} calls, {} mutants tried",
        real.seconds / 60.0,
        report["spend"]["calls"],
        report["rails"]["audit"]["mutants_tried"]
    );
    let [clean, finding] = ["usd", "usd_per_finding"].map(|field| plan["estimate"][field].as_f64().expect("a price"));
    let estimate = clean + finding;
    let billed = vendor.bill().dollars();
    println!("billed ${billed:.2}; --dry-run said ${clean:.2}, and ${finding:.2} for a finding");
    Target::AtMost(2.0).judge(
        "the larger of bill and estimate against the smaller, $",
        billed.max(estimate),
        billed.min(estimate),
    );
}
