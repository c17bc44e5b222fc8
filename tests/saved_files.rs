//! Tests policies, specs, patches and code in the encodings in which editors and shells really save them.

use serde_json::json;

use crate::support::*;

const POLICY: &str = "# Café\n[gate]\nseverity = \"Critical\"\n";
const SPEC: &str = "- AC-1: A café MUST page.\n- ac-2: It SHOULD be quick.\n";
const SECRET: &str = concat!("ghp_", "0123456789abcdefghijklmnopqrstuvwxyz");

// These are indices into the result of `encodings`.
const UTF_8: usize = 0;
const UTF_16_LE: usize = 2;
const UTF_16_BE: usize = 3;

/// Returns the text as UTF-8 without and with a byte order mark, and then, with Windows line ends, as UTF-16 LE,
/// UTF-16 BE, Latin-1 and UTF-8.
fn encodings(text: &str) -> [Vec<u8>; 6] {
    let windows = text.replace('\n', "\r\n");
    let utf_16 = |order: fn(u16) -> [u8; 2]| format!("\u{feff}{windows}").encode_utf16().flat_map(order).collect();
    let latin = windows.chars().map(|letter| letter as u8).collect();
    [
        text.into(),
        format!("\u{feff}{text}").into(),
        utf_16(u16::to_le_bytes),
        utf_16(u16::to_be_bytes),
        latin,
        windows.into(),
    ]
}

#[test]
fn every_encoding_gives_the_same_result() {
    let vendor = Model::default().serve();
    let results = encodings(POLICY)
        .into_iter()
        .zip(encodings(SPEC))
        .map(|(policy, spec)| {
            let project = Project::with(&[("pager.py", PAGES)]);
            project.write("prosecute.toml", policy);
            project.commit("Policy");
            project.write("../spec.md", spec);
            project.replace("pager.py", SOUND, DEFECT);
            let outcome = project
                .run(&vendor, &["--base", "HEAD", "--spec", "../spec.md"])
                .exits(0)
                .finds(&["verified executed"]);
            outcome.json()["criteria"].take()
        });
    for criteria in results {
        assert_eq!(
            [&criteria[0]["text"], &criteria[1]["id"], &criteria[1]["level"]],
            ["A café MUST page.", "AC-2", "should"]
        );
    }
}

#[test]
fn a_name_in_another_case_is_not_passed_over() {
    for (name, text, words) in [
        ("Prosecute.TOML", POLICY, "name it in lower case"),
        ("prosecute.toml", "[Gate]", "`Gate`"),
    ] {
        Project::with_defect_and(&[(name, text)])
            .call(&["run", "--dry-run"])
            .exits(1)
            .says(words);
    }
}

#[test]
fn a_guess_at_an_encoding_is_told() {
    let project = Project::with_defect();
    project.write("../spec.md", b"\xd1\xf7\xe8\xf2\xe0\xe9 pages");
    project
        .call(&["run", "--dry-run", "--spec", "../spec.md"])
        .exits(0)
        .says("spec.md is not UTF-8");
}

#[test]
fn code_in_utf_16_is_read_masked_and_fixed() {
    let query = |sum: &str| encodings(&format!("-- Café, {SECRET}\nSELECT {sum} / 10;\n"));
    let script = "python3 -c 'import sqlite3; text = open(\"Pages.SQL\", encoding=\"utf-16\").read()\n\
                  n, = sqlite3.connect(\":memory:\").execute(text).fetchone(); print(\"pages:\", n); exit(n != 2)'";
    for encoding in [UTF_16_LE, UTF_16_BE] {
        let project = Project::with(&[]);
        project.write("Pages.SQL", &query("(11 + 9)")[encoding]);
        project.commit("Count");
        project.write("Pages.SQL", &query("(11)")[encoding]);
        let draft = json!({"script": script, "symptom": "pages: 1", "fix": edit("Pages.SQL", "(11)", "(20)")});
        let claims = vec![claim("Pages.SQL", "SELECT (11) / 10;", "It rounds down")];
        let vendor = Model {
            claims,
            ..Model::drafting(draft)
        }
        .serve();
        let finding = project
            .run(&vendor, &["--base", "HEAD"])
            .exits(2)
            .finds(&["verified executed"])
            .finding();
        let prompt = asked(&vendor, Role::Review).remove(0).prompt;
        assert!(prompt.contains("-- Café, "), "{prompt}");
        assert!(!prompt.replace('\0', "").contains(SECRET), "{prompt}");
        assert_eq!(finding["line"], 2);
    }
}

#[test]
fn a_file_that_only_gets_another_encoding_is_still_part_of_the_change() {
    let project = Project::with(&[("pager.py", PAGES)]);
    project.write(
        "pager.py",
        PAGES.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_eq!(project.planned(&[]), ["modified pager.py"]);
}

#[test]
fn a_patch_in_two_encodings_is_not_read_by_half() {
    let patch_adding = |name| encodings(&format!("--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+x\n"));
    let project = Project::bare();
    let patch_a = patch_adding("a.py");
    let patch_b = patch_adding("b.py");
    for (first, second) in [(UTF_8, UTF_16_LE), (UTF_8, UTF_16_BE), (UTF_16_LE, UTF_8)] {
        project.write("patch", [&patch_a[first][..], &patch_b[second]].concat());
        project
            .call(&["run", "--dry-run", "--diff", "patch"])
            .exits(1)
            .says("part of it is UTF-16");
    }
}

#[test]
fn a_patch_to_code_in_utf_16_is_read_or_refused() {
    let project = Project::with(&[]);
    let bare = Project::bare();
    project.write("a.ps1", &encodings("$a = 1\n")[UTF_16_LE]);
    project.commit("Start");
    project.write("a.ps1", &encodings(&format!("$a = 2\n$b = '{SECRET}'\n"))[UTF_16_LE]);
    for place in [&project, &bare] {
        let patch = place.home().join("patch");
        let vendor = Model::silent().serve();
        let run = |option: &str| {
            project.git(&["diff", option, "--output", patch.to_str().unwrap()]);
            place.run(&vendor, &["--diff", "../patch"])
        };
        run("--patch").exits(1).says("git diff --text");
        run("--text").exits(0);
        let prompt = asked(&vendor, Role::Review).remove(0).prompt;
        assert!(prompt.contains("$a = 2"), "{prompt}");
        assert!(!prompt.replace('\0', "").contains(SECRET), "{prompt}");
    }
}
