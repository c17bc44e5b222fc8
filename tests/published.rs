//! A regression that was really released: humanize 4.12.0 began to print "3.0 Bytes".

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::support::*;

/// From PyPI, once.
fn wheel(version: &str) -> PathBuf {
    let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("wheels");
    let wheel = directory.join(format!("humanize-{version}-py3-none-any.whl"));
    if !wheel.exists() {
        let mut pip = Command::new("python3");
        pip.args([
            "-m",
            "pip",
            "download",
            "--no-deps",
            "--only-binary=:all:",
            &format!("humanize=={version}"),
            "--dest",
        ]);
        Outcome::of(pip.arg(directory)).exits(0);
    }
    wheel
}

#[test]
fn a_regression_between_two_releases_is_reproduced() {
    let project = Project::with(&[]);
    for version in ["4.11.0", "4.12.0"] {
        project.git(&["rm", "-r", "--quiet", "--ignore-unmatch", "."]);
        Outcome::of(project.program("python3").args(["-m", "zipfile", "-e"]).arg(wheel(version)).arg(".")).exits(0);
        project.commit(version);
        project.git(&["tag", version]);
    }
    let (path, line) = ("humanize/filesize.py", r#"return f"{bytes_}B" if gnu else f"{bytes_} Bytes""#);
    let script =
        "python3 -c 'import humanize; size = humanize.naturalsize(\"3\"); print(size); exit(size != \"3 Bytes\")'";
    let draft = json!({"script": script, "symptom": "3.0 Bytes", "fix": edit(path, line, &line.replace("bytes_", "int(bytes_)"))});
    let model = Model { claims: vec![claim(path, line, "Small sizes get a fraction")], ..Model::drafting(draft) };
    let outcome =
        project.run(&model.serve(), &["--base", "4.11.0", "--head", "4.12.0"]).exits(2).finds(&["verified executed"]);
    let trial = &outcome.finding()["reproduction"]["trial"];
    assert_eq!(
        (&trial["accused"]["sample"]["output"], &trial["control"]["sample"]["output"]),
        (&json!("3.0 Bytes"), &json!("3 Bytes"))
    );
}
