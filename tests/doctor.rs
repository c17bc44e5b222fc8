//! Tests that `doctor` passes only if the sandbox has really run each project's code.

use crate::support::*;

const TEST: &str = "import pager, unittest
class A(unittest.TestCase):
    def test_a(self): self.assertEqual(pager.pages(11, 10), 2)
";

#[test]
fn tests_that_pass_on_another_copy_of_the_code_are_found_out() {
    let project = Project::with(&[("pager.py", PAGES), ("test_pager.py", TEST)]);
    project
        .call(&["doctor"])
        .exits(0)
        .says("passes 1 test")
        .says("ok proof of ./: pager.py was broken on purpose");
    project.write("../installed/pager.py", PAGES);
    let installed = project.home().join("installed");
    project.write(
        "test_pager.py",
        format!("import sys; sys.path.insert(0, {installed:?})\n{TEST}"),
    );
    project
        .call(&["doctor", "--lend", "../installed"])
        .exits(1)
        .says("passes 1 test")
        .says("failed proof of ./: nothing changed when pager.py was broken");
}

#[test]
fn a_project_without_tests_is_loaded_and_a_repository_without_a_project_fails() {
    Project::with(&[("pager.py", PAGES)])
        .call(&["doctor"])
        .exits(0)
        .says("ok proof of ./");
    Project::with(&[("README", "")])
        .call(&["doctor"])
        .exits(1)
        .says("nothing was run");
}

#[test]
fn errors_are_shown_whole_and_a_long_wait_is_named() {
    let policy = "[[project]]\npath = 'a'\nsetup = 'sleep 6; seq 20000; false'\n\
                  [[project]]\npath = 'b'\nrails = 'seq 20001 40000; false'\n";
    let project = Project::with(&[("prosecute.toml", policy), ("a/file", ""), ("b/file", "")]);
    let outcome = project
        .call(&["doctor"])
        .exits(1)
        .says("waiting for the set-up of ./a (0:0");
    let numbers = outcome
        .stdout
        .lines()
        .filter_map(|line| line.trim().parse::<u32>().ok());
    assert!(numbers.eq(1..=40000));
}
