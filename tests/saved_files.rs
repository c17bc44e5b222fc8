//! Policy and specs, as editors and shells really save them.

use crate::support::*;

const POLICY: &str = "# Café\n[gate]\nseverity = \"Critical\"\n";
const SPEC: &str = "- AC-1: A café MUST page.\n- ac-2: It SHOULD be quick.\n";

fn forms(text: &str) -> [Vec<u8>; 6] {
    let windows = text.replace('\n', "\r\n");
    let wide = |order: fn(u16) -> [u8; 2]| format!("\u{feff}{windows}").encode_utf16().flat_map(order).collect();
    let latin = windows.chars().map(|letter| letter as u8).collect();
    [
        text.into(),
        format!("\u{feff}{text}").into(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
        latin,
        windows.into(),
    ]
}

#[test]
fn every_encoding_gives_the_same_result() {
    let vendor = Model::default().serve();
    let results = forms(POLICY).into_iter().zip(forms(SPEC)).map(|(policy, spec)| {
        let project = Project::with(&[("pager.py", PAGES)]);
        project.write("prosecute.toml", policy);
        project.commit("Policy");
        project.write("../spec.md", spec);
        project.replace("pager.py", SOUND, DEFECT);
        project.run(&vendor, &["--base", "HEAD", "--spec", "../spec.md"]).exits(0).finds(&["verified executed"]).json()
            ["criteria"]
            .take()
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
    for (name, text, words) in
        [("Prosecute.TOML", POLICY, "name it in lower case"), ("prosecute.toml", "[Gate]", "`Gate`")]
    {
        Project::with_defect_and(&[(name, text)]).call(&["run", "--dry-run"]).exits(1).says(words);
    }
}
