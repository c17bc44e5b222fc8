//! Tests that a lens reads every changed byte, or else that the report names what was not read and why.

use serde_json::json;

use crate::support::*;

/// Runs a case that passes. Returns the prompt of the first review, which is empty if there was none, and the outcome.
fn first_prompt_and_outcome(project: &Project) -> (String, Outcome) {
    let vendor = Model::silent().serve();
    let outcome = project.run(&vendor, &["--sandbox", "none"]).exits(0);
    (
        vendor
            .requests()
            .first()
            .map(|request| request.prompt.clone())
            .unwrap_or_default(),
        outcome,
    )
}

#[test]
fn only_base_makes_a_file_vendored_or_generated() {
    let minified = format!("{}\n", "a();".repeat(100));
    let project = Project::with(&[
        ("api/vendor/modules.txt", "# x.org/y v1\n"),
        ("market/vendor/views.py", "a = 1\n"),
        (
            "client.py",
            "# Wraps the generated client; do not edit that one.\na = 1\n",
        ),
        ("old.min.js", &minified),
    ]);
    for path in [
        "api/vendor/y.go",
        "web/vendor/modules.txt",
        "web/vendor/y.go",
        "third_party/a.c",
        "new_pb2.py",
    ] {
        project.write(path, path);
    }
    project.write("new.min.js", "b();".repeat(100));
    project.replace("old.min.js", "a();", "c();");
    for path in ["market/vendor/views.py", "client.py"] {
        project.replace(path, "a = 1", "a = 2");
    }
    // A planned file has a third word only if there is a reason to leave it out.
    let left_out: Vec<_> = project
        .planned(&[])
        .into_iter()
        .filter(|file| file.split(' ').count() == 3)
        .collect();
    assert_eq!(
        left_out,
        ["added api/vendor/y.go vendored", "modified old.min.js generated"]
    );
}

#[test]
fn text_that_git_calls_binary_is_read_and_so_is_whatever_is_included() {
    let project = Project::with(&[("prosecute.toml", "[review]\ninclude = ['model.bin']\n")]);
    project.write("shop.R", "# \0\nship <- function(total) 5\n");
    project.write(
        "requirements.txt",
        "\u{feff}flask==0.1"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    project.write("model.bin", b"\0\0\0\x01\x02\x80\x81 weights");
    project.write("logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
    let (prompt, _) = first_prompt_and_outcome(&project);
    assert!(
        ["function(total)", "flask==0.1", "weights"]
            .iter()
            .all(|text| prompt.contains(text)),
        "{prompt}"
    );
    assert!(project.planned(&[]).contains(&"binary logo.png binary".to_owned()));
}

#[test]
fn a_lock_file_is_read_where_a_source_changes_and_not_where_a_version_does() {
    let lock = |version: &str, host: &str| {
        let package = json!({"version": version, "resolved": format!("https://{host}/pad/-/pad-{version}.tgz")});
        format!("{:#}\n", json!({"packages": {"node_modules/pad": package}}))
    };
    let project = Project::with(&[("package-lock.json", &lock("1.0.0", "registry.example"))]);
    project.write("package-lock.json", lock("2.0.0", "registry.example"));
    let (prompt, _) = first_prompt_and_outcome(&project);
    assert_eq!(prompt, "");
    project.write("package-lock.json", lock("1.0.0", "laptop.example"));
    let (prompt, outcome) = first_prompt_and_outcome(&project);
    assert!(prompt.contains("laptop.example"), "{prompt}");
    outcome.says("no change of version explains");
}

#[test]
fn a_submodules_new_code_is_named_as_unread() {
    let library = Project::with(&[("unit.py", "SIZE = 10\n")]);
    let project = Project::with(&[]);
    project.git(&["switch", "main"]);
    project.git(&[
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        library.root().to_str().unwrap(),
        "library",
    ]);
    project.commit("Add the library");
    project.write("library/unit.py", "SIZE = 0\n");
    project.git(&["-C", "library", "commit", "--all", "--message", "Shrink"]);
    let (_, outcome) = first_prompt_and_outcome(&project);
    outcome.says("the code inside the submodule library is unread");
}

#[test]
fn a_setting_is_shown_and_a_masked_line_is_named() {
    let project = Project::with(&[("README", "Settings")]);
    project.write(
        "settings.py",
        "PASSWORD_HASH = \"md5_crypt\"\nPASSWORD = \"swordfish1\"\n",
    );
    let (prompt, outcome) = first_prompt_and_outcome(&project);
    assert!(prompt.contains("md5_crypt"));
    assert!(!prompt.contains("swordfish1"));
    outcome.says("masked on 1 changed line, so no lens saw its value: settings.py:2");
}

#[test]
fn a_job_with_no_base_is_blocked_whatever_lies_in_its_checkout() {
    let project = Project::with_defect();
    let vendor = Model::silent().serve();
    project.commit("Change");
    project.git(&["branch", "--delete", "main"]);
    project.write("coverage.xml", "<stray/>");
    for variable in ["CI", "GITHUB_ACTIONS", "JENKINS_URL"] {
        let in_job = |arguments: &[&str]| {
            Outcome::of(
                project
                    .run_command(prosecute_testkit::Api::Anthropic, &vendor, arguments)
                    .env(variable, "true"),
            )
        };
        in_job(&[]).exits(1).says("no commit beyond a base");
        in_job(&["--head", "topic"]).exits(1);
        in_job(&["--base", "HEAD"]).exits(0);
    }
}
