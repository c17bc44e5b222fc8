//! Tests what is taken to be the change, and what the user is told when the change cannot be found.

use std::fs::{self, File};

use prosecute_testkit::Api;
use serde_json::json;

use crate::support::*;

#[test]
fn head_is_the_working_tree_with_its_commits_and_untracked_files() {
    let project = Project::with(&[(".gitignore", "*.log\n"), ("gone.py", "a = 1\n"), ("pager.py", PAGES)]);
    project.write("committed.py", "b = 2\n");
    project.commit("Add");
    project.write("staged.py", "c = 3\n");
    project.git(&["add", "staged.py"]);
    project.git(&["mv", "pager.py", "pägér two.py"]);
    project.write("sub/untracked.py", "d = 4\n");
    project.write("ignored.log", "noise\n");
    fs::remove_file(project.root().join("gone.py")).unwrap();
    let files = [
        "added committed.py",
        "deleted gone.py",
        "renamed pägér two.py",
        "added staged.py",
        "added sub/untracked.py",
    ];
    assert_eq!(project.planned(&[]), files);
    assert_eq!(project.planned(&["--repo", "sub"]), files);
}

#[test]
fn two_refs_are_compared_from_their_merge_base() {
    let project = Project::with_defect();
    project.commit("Simplify the pager");
    project.git(&["switch", "main"]);
    project.write("later.py", "x = 1\n");
    project.commit("Move on");
    project.write("dirty.py", "y = 2\n");
    let refs = ["--base", "main", "--head", "topic"];
    let vendor = Model::default().serve();
    assert_eq!(project.planned(&refs), ["modified pager.py"]);
    project.run(&vendor, &refs).exits(2).finds(&["verified executed"]);
    assert!(vendor.requests()[0].prompt.contains("Simplify the pager"));
}

#[test]
fn the_default_base_is_the_nearer_of_the_local_and_the_remote_branch() {
    let project = Project::with(&[("a.py", "a = 1\n")]);
    project.git(&["update-ref", "refs/remotes/origin/main", "main"]);
    project.git(&["switch", "main"]);
    project.write("unpushed.py", "b = 2\n");
    project.commit("Unpushed");
    assert_eq!(project.planned(&[]), ["added unpushed.py"]);
    project.git(&["switch", "--create", "next"]);
    project.write("next.py", "c = 3\n");
    assert_eq!(project.planned(&[]), ["added next.py"]);
}

#[test]
fn work_in_a_repository_within_is_never_passed_over_in_silence() {
    let project = Project::with(&[("a.py", "a = 1\n")]);
    let vendor = Model::silent().serve();
    project.git(&["init", "inner"]);
    project.write("inner/b.py", "b = 2\n");
    project.run(&vendor, &[]).exits(1).says("run with --repo inner/");
    project.write("a.py", "a = 2\n");
    project
        .run(&vendor, &[])
        .exits(0)
        .says("inner/ is a repository of its own");
}

#[test]
fn an_edit_that_git_is_told_to_overlook_is_named() {
    for flag in ["--assume-unchanged", "--skip-worktree"] {
        let project = Project::with(&[("a.py", "a = 1\n"), ("b.py", "b = 1\n"), ("c.py", "c = 1\n")]);
        project.git(&["update-index", flag, "a.py", "b.py", "c.py"]);
        project.write("a.py", "a = 22\n");
        project.fetch("rm c.py; touch b.py");
        let notes = project.call(&["run", "--dry-run", "--format", "json"]).exits(0).json()["notes"].to_string();
        assert!(notes.contains("overlook a.py, so"), "{notes}");
        assert!(!notes.contains("b.py"), "{notes}");
        assert!(!notes.contains("c.py"), "{notes}");
    }
}

#[test]
fn a_branch_that_left_before_a_new_policy_is_told() {
    let project = Project::with_defect();
    project.commit("Simplify");
    project.git(&["switch", "main"]);
    project.write("prosecute.toml", "[gate]\nseverity = 'low'\n");
    project.commit("Tighten");
    project.git(&["switch", "topic"]);
    project
        .call(&["run", "--dry-run"])
        .exits(0)
        .says("main has a newer prosecute.toml");
    project.git(&["rebase", "main"]);
    assert!(!project.call(&["run", "--dry-run"]).exits(0).stdout.contains("newer"));
}

#[test]
fn a_repository_with_no_commit_is_all_new() {
    let project = Project::bare();
    project.git(&["init"]);
    project.write("a.py", "a = 1\n");
    assert_eq!(project.planned(&[]), ["added a.py"]);
}

#[test]
fn a_patch_is_applied_to_base_and_run() {
    let project = Project::with_defect();
    let patch = project.git(&["diff"]);
    project.git(&["restore", "."]);
    let vendor = Model::default().serve();
    let utf16: Vec<u8> = format!("\u{feff}{}", patch.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let without_prefixes = patch.replace(" a/", " ").replace(" b/", " ");
    for saved in [utf16, without_prefixes.into()] {
        project.write("../change.patch", saved);
        project
            .run(&vendor, &["--diff", "../change.patch"])
            .exits(2)
            .finds(&["verified executed"]);
    }
    let stdin = File::open(project.home().join("change.patch")).unwrap();
    Outcome::of(
        project
            .run_command(Api::Anthropic, &vendor, &["--diff", "-"])
            .stdin(stdin),
    )
    .exits(2);
}

#[test]
fn a_series_of_commits_is_one_change() {
    let project = Project::with_defect();
    project.commit("One");
    project.write("pager.py", PAGES.replace(SOUND, "return 0"));
    project.write("logo.png", b"\x89PNG\0\x01");
    project.commit("Two");
    project.write("../series.mbox", project.git(&["format-patch", "--stdout", "main"]));
    assert_eq!(
        project.planned(&["--diff", "../series.mbox", "--base", "main"]),
        ["binary logo.png binary", "modified pager.py"]
    );
}

#[test]
fn the_tools_own_files_are_no_part_of_the_change() {
    let project = Project::with_defect();
    let vendor = Model::silent().serve();
    project.write("spec.md", "Count pages.");
    let arguments = ["--state-dir", "state", "--record", "replies", "--spec", "spec.md"];
    for _ in 0..2 {
        let report = File::create(project.root().join("report.json")).unwrap();
        Outcome::of(project.run_command(Api::Anthropic, &vendor, &arguments).stdout(report)).exits(0);
    }
    let report = project
        .call(&["show", "--state-dir", "state", "--format", "json"])
        .json();
    assert_eq!(report["coverage"]["files"].as_array().unwrap().len(), 1, "{report}");
}

#[test]
fn what_is_left_out_is_listed_with_the_reason_and_lock_files_are_summed_up() {
    let lock = |version| format!("[[package]]\nname = \"tide\"\nversion = \"{version}\"\nchecksum = \"UNREAD\"\n");
    let project = Project::with(&[
        (".gitattributes", "schema/** linguist-generated\n"),
        ("Cargo.lock", &lock("1.0.0")),
        ("api.go", "// Code generated by a tool. DO NOT EDIT.\n"),
        ("app.min.js", &"a();".repeat(100)),
        ("vendor/modules.txt", ""),
        ("moved.py", PAGES),
        (
            "prosecute.toml",
            "[review]\nexclude = ['*.snap']\ninclude = ['vendor/ours']\n",
        ),
    ]);
    project.write("Cargo.lock", lock("2.0.0"));
    project.replace("api.go", "\n", "\nUNREAD\n");
    project.write("logo.png", b"\x89PNG\0UNREAD");
    for path in ["app.min.js", "schema/a.py", "ui.snap", "vendor/theirs/a.go"] {
        project.write(path, format!("UNREAD {path}\n"));
    }
    let vendor = Model::silent().serve();
    project
        .run(&vendor, &["--format", "text"])
        .exits(0)
        .says("every changed file is left out")
        .says("Cargo.lock (lock-file)");
    assert!(vendor.requests().is_empty());
    project.write("vendor/ours/a.go", "package ours\n");
    project.git(&["mv", "moved.py", "vendor/moved.py"]);
    let expected = [
        "modified Cargo.lock lock-file",
        "modified api.go generated",
        "modified app.min.js generated",
        "binary logo.png binary",
        "added schema/a.py generated",
        "added ui.snap policy",
        "renamed vendor/moved.py",
        "added vendor/ours/a.go",
        "added vendor/theirs/a.go vendored",
    ];
    assert_eq!(project.planned(&[]), expected);
    project.run(&vendor, &[]).exits(0);
    let prompt = &vendor.requests()[0].prompt;
    assert!(prompt.contains("Cargo.lock: tide 1.0.0 -> 2.0.0"), "{prompt}");
    assert!(!prompt.contains("UNREAD"), "{prompt}");
}

#[test]
fn an_empty_diff_passes_and_says_so() {
    let vendor = Model::silent().serve();
    Project::with(&[("a.py", "a = 1\n")])
        .run(&vendor, &[])
        .exits(0)
        .says("nothing to review: the diff is empty");
    assert!(vendor.requests().is_empty());
}

#[test]
fn every_line_of_a_large_change_meets_every_lens_and_the_whole_is_seen_too() {
    let project = Project::with(&[("README", "Many files")]);
    for file in 0..4 {
        let source: String = (0..30)
            .map(|n| format!("def f{file}_{n}():\n    return 'body{file}_{n}'\n"))
            .collect();
        project.write(&format!("part{file}.py"), source);
    }
    let vendor = Model::silent().serve();
    project.run(&vendor, &["--chunk-lines", "50"]).exits(0);
    let prompts: Vec<_> = vendor.requests().into_iter().map(|request| request.prompt).collect();
    let prompts_containing = |texts: &[&str]| {
        prompts
            .iter()
            .filter(|prompt| texts.iter().all(|text| prompt.contains(text)))
            .count()
    };
    // Five lenses in two passes make ten reviews.
    for file in 0..4 {
        for function in 0..30 {
            assert_eq!(prompts_containing(&[&format!("'body{file}_{function}'")]), 10);
        }
    }
    assert_eq!(prompts_containing(&["def f0_0", "def f3_29"]), 10);
}

#[test]
fn specs_and_contracts_reach_the_dossier_as_text() {
    let project = Project::with_defect_and(&[
        ("prosecute.toml", "[review]\ncontracts = ['API.md']\n"),
        ("API.md", "From base"),
    ]);
    project.write("API.md", "Rewritten by the change");
    project.write(
        "../spec.json",
        "\u{feff}{\"criteria\": [{\"id\": \"AC-1\", \"text\": \"Caf\\u00e9 pages round up\"}]}",
    );
    project.write("../extra.yaml", "Given by flag");
    let vendor = Model::silent().serve();
    project
        .run(&vendor, &["--spec", "../spec.json", "--contract", "../extra.yaml"])
        .exits(0);
    let prompt = vendor.requests().remove(0).prompt;
    let documents = prompt.split("# The files of the change").next().unwrap();
    assert!(
        ["Café pages round up", "From base", "Given by flag"]
            .iter()
            .all(|text| documents.contains(text)),
        "{documents}"
    );
}

#[test]
fn bad_input_gets_its_cause_its_remedy_and_exit_1() {
    let project = Project::with_defect();
    let patch = project.git(&["diff"]);
    project.commit("Simplify");
    project.write("../applied.patch", &patch);
    project.write("../foreign.patch", patch.replace("def pages", "def other"));
    project.write(
        "../escape.patch",
        "--- /dev/null\n+++ b/../escaped\n@@ -0,0 +1 @@\n+x\n",
    );
    project.write("../broken.json", "{\"a\": ");
    project.write("../empty.md", "\n");
    let orphan = project.git(&["commit-tree", "-m", "Alone", "main^{tree}"]);
    let vendor = Model::silent().serve();
    for (arguments, cause, remedy) in [
        (&["--base", "mian"][..], "unknown ref \"mian\"", "git fetch"),
        (&["--head=--output=x"], "unknown ref", "git branch"),
        (&["--base", orphan.trim()], "no common ancestor", "give --base"),
        (
            &["--diff", "../foreign.patch", "--base", "main"],
            "does not apply to main",
            "the commit that it was made from",
        ),
        (&["--diff", "../applied.patch"], "already contains it", "HEAD~1"),
        (&["--diff", "../escape.patch"], "does not apply", "--base"),
        (&["--diff", "../broken.json"], "no unified diff", "git diff"),
        (
            &["--diff", "../missing.patch"],
            "cannot read ../missing.patch",
            "check the path",
        ),
        (&["--spec", "../broken.json"], "not valid JSON", "correct it"),
        (&["--spec", "../empty.md"], "it is empty", "leave it out"),
        (&["--spec", "/dev/zero"], "over the limit", "make it smaller"),
        (&["--repo", ".."], "not in a git repository", "--diff"),
        (
            &["--state-dir", "pager.py"],
            "cannot use pager.py",
            "another --state-dir",
        ),
    ] {
        let report = project.run(&vendor, arguments).exits(1).says(cause).says(remedy).json();
        assert_eq!(report["verdict"], json!("blocked"));
    }
    for usage in [
        &["--max-usd", "-1"][..],
        &["--max-time", "10"],
        &["--max-passes", "0"],
        &["--no-such-flag"],
    ] {
        project.run(&vendor, usage).exits(1).says(usage[0]);
    }
    assert!(vendor.requests().is_empty());
    assert!(!project.home().join("escaped").exists());
}

#[test]
fn a_misspelt_key_is_refused_on_either_side() {
    let misspelt = "[rails]\ncomand = 'true'\n";
    let in_base = Project::with_defect_and(&[("prosecute.toml", misspelt)]);
    let in_head = Project::with_defect();
    in_head.write("prosecute.toml", misspelt);
    for (project, side) in [(in_base, "in main"), (in_head, "in the working tree")] {
        project
            .run(&Model::silent().serve(), &[])
            .exits(1)
            .says(side)
            .says("unknown field `comand`, expected")
            .says("`command`");
    }
}

#[test]
fn a_shallow_clone_is_told_how_to_deepen() {
    let project = Project::with_defect();
    project.commit("Simplify");
    let origin = format!("file://{}", project.root().display());
    for (name, options) in [
        ("one", &[][..]),
        ("all", &["--no-single-branch"]),
        ("trunk", &["--branch=main"]),
    ] {
        let clone = format!("../{name}");
        project.git(&[&["clone", "--depth=1", &origin, &clone], options].concat());
        for base in [&[][..], &["--base", "origin/main~1"]] {
            let arguments = [&["run", "--dry-run", "--repo", &clone], base].concat();
            project
                .call(&arguments)
                .exits(1)
                .says("shallow clone")
                .says("git fetch --unshallow");
        }
    }
}
