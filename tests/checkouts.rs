//! Tests unusual checkouts and patches: Git LFS, partial clones, and prefixes other than `a/` and `b/`.

use std::fs;

use prosecute_testkit::Api;

use crate::support::*;

on_both_hosts!(lfs_files_have_their_content_on_both_sides);

/// A test that passes only if `size.dat` has its content, and not a pointer.
const READS_SIZE: &str = "\
import unittest
class Size(unittest.TestCase):
    def test_size(self):
        self.assertGreater(int(open('size.dat').read()), 0)
";

/// Makes a repository whose base has `pager.py` and these files, and keeps `*.dat` in Git LFS.
fn with_lfs(files: &[(&str, &str)]) -> Project {
    let project = Project::with(&[("pager.py", PAGES)]);
    project.git(&["lfs", "install", "--skip-repo"]);
    project.git(&["lfs", "track", "*.dat"]);
    for (path, content) in files {
        project.write(path, content);
    }
    project.commit("Add the data");
    project.git(&["branch", "--force", "main"]);
    assert!(project.git(&["show", "main:size.dat"]).contains("oid sha256:"));
    project
}

fn notes(outcome: &Outcome) -> String {
    outcome.json()["notes"].to_string()
}

fn lfs_files_have_their_content_on_both_sides(host: Host) {
    let project = host.reviewing(with_lfs(&[("size.dat", "10\n")]));
    project.replace("pager.py", SOUND, DEFECT);
    project.write("size.dat", "0010\n");
    let vendor = Model::drafting(draft(&SCRIPT.replace("10)", "int(open(\"size.dat\").read()))"))).serve();
    // The script passes on base only if base has its own content too, which the checkout no longer holds.
    let outcome = project.push(&vendor, &[]).exits(2).finds(&["verified executed"]);
    assert!(notes(&outcome).contains("the new content of size.dat is unread"));
    assert!(!notes(&outcome).contains("only the Git LFS pointer"));
    let review = format!("{:?}", asked(&vendor, Role::Review)[0]);
    assert!(review.contains("oid sha256:"));
}

#[test]
fn lfs_content_that_is_damaged_or_huge_stays_a_pointer_and_blocks_nothing() {
    let pointer = |size| {
        format!(
            "version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize {size}\n",
            0
        )
    };
    let project = with_lfs(&[
        ("size.dat", "10\n"),
        ("damaged.dat", "123\n"),
        ("huge.dat", &pointer(1_u64 << 40)),
        ("sample.txt", &pointer(1)),
    ]);
    // The store has wrong bytes of the right size for both files, and the checkout has only one of them.
    for line in project
        .git(&["lfs", "ls-files", "--long", "--include=size.dat,damaged.dat"])
        .lines()
    {
        let object = format!(".git/lfs/objects/{}/{}/{}", &line[..2], &line[2..4], &line[..64]);
        let length = fs::read(project.root().join(&object)).unwrap().len();
        project.write(&object, "x".repeat(length));
    }
    project.write("test_size.py", READS_SIZE);
    project.git(&["add", "test_size.py"]);
    project.git(&["commit", "--message", "Test the size"]);
    project.write("damaged.dat", "456\n");
    let outcome = project.run(&Model::silent().serve(), &["--head", "topic"]).exits(0);
    assert_eq!(outcome.json()["rails"]["status"], "green", "{}", outcome.stdout);
    let notes = notes(&outcome);
    assert!(notes.contains("pointer of damaged.dat, on one side or both"), "{notes}");
    assert!(notes.contains("pointer of huge.dat, because"), "{notes}");
    assert!(!notes.contains("size.dat") && !notes.contains("sample.txt"), "{notes}");
}

#[test]
fn a_submodule_has_an_lfs_store_of_its_own() {
    let data = with_lfs(&[("size.dat", "10\n")]);
    let project = Project::with(&[("pager.py", PAGES)]);
    project.git(&["lfs", "install", "--skip-repo"]);
    let origin = format!("file://{}", data.root().display());
    project.git(&["-c", "protocol.file.allow=always", "submodule", "add", &origin, "data"]);
    project.write("test_size.py", READS_SIZE.replace("size.dat", "data/size.dat"));
    project.commit("Test the size");
    fs::remove_file(project.root().join("data/size.dat")).unwrap();
    project.call(&["rails", "--head", "topic"]).exits(0).says("green");
}

/// Makes a repository with many files outside its top directory, and returns it with a sparse clone that lacks them.
fn partial_clone(filter: &str) -> (Project, Project) {
    let origin = Project::with(&[("pager.py", PAGES)]);
    for version in ["old", "new"] {
        origin.git(&["branch", "--force", "main"]);
        for number in 0..20 {
            origin.write(&format!("data/{number}/kept.txt"), format!("{number}\n"));
            origin.write(&format!("data/{number}/edited.txt"), format!("{version} {number}\n"));
        }
        origin.commit("Write the data");
    }
    origin.git(&["config", "uploadpack.allowFilter", "true"]);
    let clone = Project::bare();
    let url = format!("file://{}", origin.root().display());
    clone.git(&["clone", "--sparse", "--filter", filter, &url, "."]);
    (origin, clone)
}

#[test]
fn a_partial_clone_gets_its_missing_files_together_and_stays_as_it_is() {
    // A clone without trees needs one more fetch for the directories of base.
    for (filter, is_patch, fetches_max) in [("blob:none", false, 1), ("blob:none", true, 1), ("tree:0", false, 2)] {
        let (origin, clone) = partial_clone(filter);
        let patch = clone.home().join("change.patch");
        fs::write(&patch, origin.git(&["diff", "main"])).unwrap();
        let mut arguments = vec!["--base", "origin/main"];
        if is_patch {
            arguments.extend(["--diff", patch.to_str().unwrap()]);
        }
        let objects = clone.git(&["count-objects", "-v"]);
        let trace = clone.home().join("trace");
        let vendor = Model::silent().serve();
        let mut run = clone.run_command(Api::Anthropic, &vendor, &arguments);
        let report = Outcome::of(run.env("GIT_TRACE", &trace)).exits(0).json();
        assert_eq!(report["coverage"]["files"].as_array().unwrap().len(), 20);
        let fetches = fs::read_to_string(trace)
            .unwrap()
            .matches("built-in: git fetch")
            .count();
        assert!((1..=fetches_max).contains(&fetches), "{fetches} fetches with {filter}");
        assert_eq!(clone.git(&["count-objects", "-v"]), objects);
    }
}

#[test]
fn a_partial_clone_whose_remote_is_gone_says_so() {
    let (origin, clone) = partial_clone("blob:none");
    drop(origin);
    clone
        .call(&["run", "--dry-run", "--base", "origin/main"])
        .exits(1)
        .says("this is a partial clone, and git cannot fetch")
        .says("Make its remote reachable");
}

#[test]
fn a_patch_applies_whatever_its_prefixes() {
    let project = Project::with(&[
        ("lib/old name.py", PAGES),
        ("lib/é \"b\".txt", "1\n"),
        ("gone.txt", "2\n"),
    ]);
    project.git(&["mv", "lib/old name.py", "lib/new name.py"]);
    project.replace("lib/new name.py", SOUND, DEFECT);
    project.write("lib/é \"b\".txt", "3\n");
    project.write("lib/logo.png", b"\x89PNG\0\x01\x02\xff");
    project.write("lib/empty", "");
    project.git(&["rm", "gone.txt"]);
    project.commit("Change each kind of file");
    let expected = project.planned(&[]);
    assert_eq!(expected.len(), 5);
    let patch = project.home().join("change.patch");
    for [old, new] in [["src://", "dst://"], ["base/v1/", "head/"], ["old:", "new:"]] {
        let text = project.git(&["diff", "--binary", "--src-prefix", old, "--dst-prefix", new, "main"]);
        fs::write(&patch, text).unwrap();
        let arguments = ["--base", "main", "--diff", patch.to_str().unwrap()];
        assert_eq!(project.planned(&arguments), expected, "{old}");
    }
}
