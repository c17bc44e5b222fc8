//! What a script can and cannot do. Each denial has a control that succeeds outside the sandbox.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use prosecute_testkit::{Api, Reply};
use serde_json::json;

use crate::support::*;

/// Runs each script with a drafter's `run` tool, and returns what the drafter is shown.
fn sandboxed(project: &Project, scripts: &[&str], search_path: Option<String>) -> Vec<String> {
    let calls: Vec<_> = scripts.iter().map(|script| ("run", json!({"script": script}))).collect();
    let vendor = Model::default()
        .serve_unless(move |it| (role(it) == Role::Draft && it.turn == 0).then(|| Reply::Calls(calls.clone())));
    let mut command = project.run_command(Api::Anthropic, &vendor, &[]);
    command.env("CALLERS_OWN", "yes").envs(search_path.map(|path| ("PATH", path)));
    Outcome::of(&mut command).exits(2).finds(&["verified executed"]);
    asked(&vendor, Role::Draft).remove(1).later
}

#[test]
fn a_script_reaches_no_network_no_secret_and_nothing_outside_its_copy() {
    let project = Project::with_defect_and(&[(".gitignore", ".env\n")]);
    project.write(".env", "private");
    project.write("../private", "private");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (home, port) = (project.home().display(), listener.local_addr().unwrap().port());
    let attempts = [
        format!("python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'"),
        "cat /proc/[0-9]*/environ | grep -qa CALLERS_OWN".to_owned(),
        format!("cat {home}/private"),
        "cat .env".to_owned(),
        format!("ls {home}/.local/state/prosecute/cases"),
        format!("echo x >{home}/written"),
        format!("kill -0 {}", std::process::id()),
    ]
    .map(|attempt| format!("{{ {attempt}; }} >/dev/null 2>&1 && echo allowed || echo denied"));
    assert_eq!(sandboxed(&project, &attempts.each_ref().map(String::as_str), None), ["exit 0\ndenied"; 7]);
    assert!(!project.home().join("written").exists());
    for attempt in attempts {
        let control = Outcome::of(project.program("sh").env("CALLERS_OWN", "yes").args(["-c", &attempt]));
        assert_eq!(control.stdout, "allowed\n", "{attempt}");
    }
}

fn check_copies_are_fresh_and_whole(project: &Project, search_path: Option<String>) {
    project.write("bin/tool", "#!/bin/sh\necho ran\n");
    fs::set_permissions(project.root().join("bin/tool"), fs::Permissions::from_mode(0o755)).unwrap();
    std::os::unix::fs::symlink("bin/tool", project.root().join("link")).unwrap();
    let scripts = ["rm pager.py && touch new /tmp/new && ./link", "ls pager.py; ls new /tmp/new 2>/dev/null"];
    assert_eq!(sandboxed(project, &scripts, search_path), ["exit 0\nran", "exit 2\npager.py"]);
}

#[test]
fn each_run_has_a_fresh_copy_with_links_and_modes() {
    check_copies_are_fresh_and_whole(&Project::with_defect(), None);
}

#[test]
fn a_bubblewrap_without_overlays_works_by_copying() {
    let project = Project::with_defect();
    project.write("../old/bwrap", "#!/bin/sh\ncase \"$*\" in *--overlay-src*) exit 1;; esac\nexec bwrap \"$@\"\n");
    fs::set_permissions(project.home().join("old/bwrap"), fs::Permissions::from_mode(0o755)).unwrap();
    check_copies_are_fresh_and_whole(&project, Some(format!("{}/old:/usr/bin:/bin", project.home().display())));
}

#[test]
fn endless_output_is_cut_off_and_nothing_outlives_its_run() {
    let project = Project::with_defect();
    let marker = format!("777.{}", std::process::id());
    let results = sandboxed(&project, &["yes", &format!("setsid sleep {marker} & echo left")], None);
    assert!(
        results[0].starts_with("stopped at the output limit") && results[1] == "exit 0\nleft",
        "{:.80}",
        results[0]
    );
    let mut commands =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    assert!(!commands.any(|command| command == format!("sleep\0{marker}\0").as_bytes()));
}

#[test]
fn without_bubblewrap_it_says_how_to_install_it_and_spends_nothing() {
    let (project, vendor) = (Project::with_defect(), Model::default().serve());
    std::os::unix::fs::symlink("/usr/bin/git", project.home().join("git")).unwrap();
    let mut run = project.run_command(Api::Anthropic, &vendor, &["--sandbox", "bubblewrap"]);
    Outcome::of(run.env("PATH", project.home())).exits(1).says("apt install bubblewrap");
    assert!(vendor.requests().is_empty());
}
