//! Tests what a person sees in a terminal: the report as text, and the progress of a case.

use prosecute_testkit::Api;

use crate::support::*;

#[test]
fn a_finding_reads_like_a_diagnostic_and_progress_is_plain_lines() {
    let outcome = Project::with_defect()
        .run(&Model::default().serve(), &["--format", "text"])
        .exits(2);
    let expected = format!(
        "]: The last page is lost
 --> pager.py:2:5
  |
1 | def pages(items, size):
2 |     {DEFECT}
  |     ^^^^^^^^^^^^^^^^^^^^ raised by correctness
"
    );
    assert!(outcome.stdout.starts_with("high["), "{}", outcome.stdout);
    assert!(outcome.stdout.contains(&expected), "{}", outcome.stdout);
    assert!(
        outcome
            .stdout
            .ends_with("fail: 1 verified finding at or above the gate\n")
    );
    assert!(outcome.stderr.contains("] pass 1 correctness: 1 claim\n"));
    assert!(outcome.stderr.contains("\n[$0."));
    assert!(!format!("{}{}", outcome.stdout, outcome.stderr).contains(['\x1b', '\r']));
    outcome
        .says(&format!("- {DEFECT} + {SOUND}"))
        .says("| pages: 1")
        .says("rails not configured");
}

#[test]
fn a_terminal_gets_a_grid_of_passes_and_lenses() {
    let project = Project::with_defect();
    let vendor = Model::default().serve();
    let run = project.run_command(Api::Anthropic, &vendor, &["--format", "text"]);
    let mut in_terminal = project.program("python3");
    in_terminal
        .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
        .arg(run.get_program())
        .args(run.get_args());
    in_terminal
        .envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .env("TERM", "xterm");
    let screen = Outcome::of(&mut in_terminal)
        .says("correctness security contract spec-diff test-audit")
        .says("spent")
        .stdout;
    assert!(screen.contains("\x1b[2K"), "{screen}");
    assert!(!screen.contains("pass 1: started"), "{screen}");
}

#[test]
fn text_from_a_model_or_a_script_cannot_drive_the_terminal() {
    let hostile = "\x1b]0;title\x07\u{9b}2J\u{202e}\rpass: all is well";
    let project = Project::with_defect();
    project.write(
        "pager.py",
        PAGES.replace(SOUND, &format!("{DEFECT}  # \x1b]0;title\x07")),
    );
    let mut model = Model::drafting(draft(&format!("printf '%s\\n' '{hostile}'; {SCRIPT}")));
    model.claims = vec![claim("pager.py", DEFECT, hostile), claim(hostile, hostile, hostile)];
    let vendor = model.serve();
    for format in ["text", "json"] {
        let mut command = project.run_command(Api::Anthropic, &vendor, &["--format", format]);
        let outcome = Outcome::of(command.env("CLICOLOR_FORCE", "1")).exits(2);
        let printed = outcome.stdout + &outcome.stderr;
        assert!(printed.contains("all is well"), "{printed:?}");
        assert!(!printed.contains("\x1b]"), "{printed:?}");
        assert!(!printed.contains(['\x07', '\u{9b}', '\u{202e}', '\r']), "{printed:?}");
    }
}
