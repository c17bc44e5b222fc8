//! Tests that input past a limit is refused with the limit's name, and that memory stays bounded meanwhile.

use std::process::Command;

use prosecute_testkit::{Api, FakeVendor, Reply};

use crate::support::*;

const MIB: usize = 1 << 20;

/// Runs the command with its data segment limited to 512 MiB by the kernel.
fn run_with_memory_limit(project: &Project, command: &Command) -> Outcome {
    let mut shell = project.program("sh");
    shell
        .args(["-c", "ulimit -d 524288 && exec \"$@\"", "sh"])
        .arg(command.get_program())
        .args(command.get_args());
    Outcome::of(shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))))
}

/// Makes a patch that adds a file with this many empty lines.
fn patch_adding(lines: usize) -> String {
    format!(
        "--- /dev/null\n+++ b/a.py\n@@ -0,0 +1,{lines} @@\n{}",
        "+\n".repeat(lines)
    )
}

#[test]
fn input_past_a_limit_is_refused_before_any_call() {
    let bare = Project::bare();
    let vendor = Model::silent().serve();
    let run = |project, arguments: &[&str]| {
        run_with_memory_limit(project, &project.run_command(Api::Anthropic, &vendor, arguments)).exits(1)
    };
    bare.write("small", patch_adding(1));
    for (flag, content, words) in [
        (
            "--diff",
            patch_adding(200_001),
            "over the limit of 200000 changed lines",
        ),
        ("--diff", patch_adding(30 * MIB), "over the limit of 2000000 lines"),
        (
            "--diff",
            "Binary files a and b differ\n".repeat(100_001),
            "or 100000 files",
        ),
        ("--spec", "a".repeat(MIB / 4 + 1), "over the limit of 256 KiB"),
        ("--contract", "[".repeat(100_000), "recursion limit exceeded"),
    ] {
        bare.write("large.json", content);
        let arguments = [flag, "large.json", "--diff", "small"];
        // Where the large file is the diff, the small diff is left out.
        let count = if flag == "--diff" { 2 } else { 4 };
        run(&bare, &arguments[..count]).says(words);
    }
    run(&bare, &["--diff", "/dev/zero"]).says("over the limit of 64 MiB");

    let project = Project::with_defect();
    let blob = "1".repeat(40);
    let data = "literal 700000000\nHcmV?d00001\n\n";
    let header = format!(
        "diff --git a/z.bin b/z.bin\nnew file mode 100644\nindex {}..{blob}",
        "0".repeat(40)
    );
    project.write("../packed", format!("{header}\nGIT binary patch\n{data}"));
    run(&project, &["--diff", "../packed"]).says("z.bin is over the limit of 256 MiB");
    project.write("empty.csv", "\n".repeat(60 * MIB));
    project
        .run(&vendor, &[])
        .exits(1)
        .says("the memory of `git diff-tree` is over the limit of 1024 MiB");
    project.fetch("rm empty.csv && ln -s pager.py prosecute.toml");
    run(&project, &[]).says("prosecute.toml is a symbolic link");
    project.fetch("rm prosecute.toml");
    project.write("prosecute.toml", format!("a = {}", "[".repeat(100_000)));
    run(&project, &[]).says("prosecute.toml in the working tree");
    project.write("prosecute.toml", "#".repeat(MIB + 1));
    run(&project, &[]).says("over the limit of 1 MiB");
    std::fs::File::create(project.root().join("dump.sql"))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    run(&project, &[]).says("dump.sql is over the limit of 256 MiB");
    assert!(vendor.requests().is_empty());
}

#[test]
fn a_very_long_line_and_very_deep_code_are_reviewed() {
    let test = "import unittest\nclass Any(unittest.TestCase):\n    def test_any(self): pass\n";
    let project = Project::with_defect_and(&[("test_any.py", test)]);
    let vendor = Model::default().serve();
    project.write(
        "deep.py",
        format!("a = {}x{}\n", "(".repeat(60_000), ")".repeat(60_000)),
    );
    let report = project.run(&vendor, &[]).exits(2).json();
    assert!(report["coverage"]["chunks"].as_u64() > Some(2), "{report}");
    assert!(report["rails"]["audit"].is_object(), "{report}");
}

#[test]
fn a_reply_past_its_limit_fails_its_job() {
    let bare = Project::bare();
    bare.write("small", patch_adding(1));
    for (mebibytes, words) in [
        (20, "one piece of the response is over 4 MiB"),
        (50, "the response is over 48 MiB"),
    ] {
        let body = format!("{{\"content\": [{}0]}}", "0,".repeat(mebibytes * MIB / 2));
        let vendor = FakeVendor::start(move |request| {
            if is_review(request, "security", 1) {
                Reply::Raw(200, body.clone())
            } else {
                report([])
            }
        });
        run_with_memory_limit(&bare, &bare.run_command(Api::Anthropic, &vendor, &["--diff", "small"]))
            .exits(1)
            .says(words);
        // Each of the job's three attempts makes one request and no retry, since every request is paid for.
        assert_eq!(
            vendor
                .requests()
                .iter()
                .filter(|request| is_review(request, "security", 1))
                .count(),
            3
        );
    }
}

#[test]
fn a_compressed_upload_is_never_expanded() {
    let fleet = Fleet::with(&[]);
    fleet.machine.fetch("head -c 300M /dev/zero | gzip -1 >zeros.gz");
    let path = format!("/v1/blobs/{}", "0".repeat(64));
    let refusal = fleet
        .http(
            &path,
            &["--upload-file", "zeros.gz", "--header", "Content-Encoding: gzip"],
        )
        .is(415);
    assert_eq!(refusal["code"], "compressed");
    assert_eq!(
        fleet.http(&path, &["--upload-file", "zeros.gz"]).is(422)["code"],
        "wrong-hash"
    );
}
