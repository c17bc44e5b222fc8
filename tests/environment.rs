//! Tests that a project gets what it needs to run: installed dependencies, set-up, builds, services and submodules.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::support::*;

/// Makes the Python environment `.venv`, and returns the path of its `site-packages`.
fn create_venv(project: &Project) -> String {
    Outcome::of(
        project
            .program("python3")
            .args(["-m", "venv", "--without-pip", ".venv"]),
    )
    .exits(0);
    let print_path = "import site; print(site.getsitepackages()[0])";
    let printed = Outcome::of(project.program(".venv/bin/python").args(["-c", print_path])).stdout;
    printed.trim().to_owned()
}

#[test]
fn dependencies_and_generated_files_are_lent_as_copies_and_credentials_are_not() {
    for sandbox in SANDBOXES {
        for become_user in [|project| project, Project::for_ordinary_user] {
            let mut project = Project::with_defect_and(&[
                (".gitignore", "node_modules\n.venv\n.env\n_version.py\nlocal_*.py\n"),
                ("a.js", ""),
            ]);
            Outcome::of(
                project
                    .program("python3")
                    .args(["-m", "venv", "--without-pip", ".venv"]),
            )
            .exits(0);
            project.write("node_modules/dep/index.js", "lent");
            project.write("_version.py", "lent");
            project.write("../tools/data", "lent");
            // This script stands for both a version manager's shim and the toolchain that the shim leads to.
            project.write_executable(
                "../.versions/node/bin/node",
                "#!/bin/sh\n[ \"$1\" = -p ] && echo \"$0\" || echo lent\n",
            );
            project.put_on_path(project.home().join(".versions/node/bin"));
            let secrets = [
                ".env",
                "local_settings.py",
                "node_modules/.npmrc",
                ".venv/pip.conf",
                ".venv/bin/activate",
                "../.versions/node/etc/npmrc",
                "../.versions/credentials",
                "../tools/.envrc",
            ];
            for path in secrets {
                project.write(path, "PRIVATE");
            }
            let project = become_user(project);
            let paths = secrets.join(" ");
            let root = project.root().display().to_string();
            let read_secrets =
                format!("cat {paths}; for path in {paths}; do cat {root}/$path $(realpath -m {root}/$path); done");
            let read_dependencies = format!(
                "cat node_modules/dep/index.js _version.py {}/tools/data; node",
                project.home().display()
            );
            let write = format!("echo x | tee -a node_modules/dep/index.js {root}/node_modules/dep/index.js");
            let vendor = Model::default().running(&[&read_dependencies, &read_secrets, &write, &read_dependencies]);
            project
                .run(&vendor, &["--sandbox", sandbox, "--lend", "../tools"])
                .exits(2);
            let results = ran(&vendor);
            assert_eq!(results[0], "exit 0\nlentlentlentlent", "{sandbox}: {results:?}");
            assert!(!results[1].contains("PRIVATE"), "{sandbox}: {results:?}");
            assert_eq!(results[3], results[0], "{sandbox} kept a write to a dependency");
            let original = std::fs::read(project.root().join("node_modules/dep/index.js")).unwrap();
            assert_eq!(original, b"lent", "{sandbox} wrote to the user's dependency");
            // As a control, the same script reads every secret by all three paths outside the sandbox.
            let control = Outcome::of(project.program("sh").args(["-c", &read_secrets]));
            assert_eq!(control.stdout.matches("PRIVATE").count(), 3 * secrets.len());
        }
    }
}

#[test]
fn an_editable_install_and_a_workspace_link_lead_to_the_tree_on_trial() {
    let project = Project::with(&[
        (".gitignore", ".venv\nnode_modules\n"),
        ("lib/pager.py", PAGES),
        ("packages/a/name", "old"),
    ]);
    let site_packages = create_venv(&project);
    project.write(
        &format!("{site_packages}/pager.pth"),
        project.root().join("lib").to_str().unwrap(),
    );
    project.write("node_modules/.keep", "");
    symlink(project.root().join("packages/a"), project.root().join("node_modules/a")).unwrap();
    project.replace("lib/pager.py", SOUND, DEFECT);
    let script = format!("grep -q old node_modules/a/name && {SCRIPT}");
    let draft = json!({"script": script, "symptom": "pages: 1", "fix": edit("lib/pager.py", DEFECT, SOUND)});
    for sandbox in SANDBOXES {
        project
            .run(&Model::drafting(draft.clone()).serve(), &["--sandbox", sandbox])
            .exits(2)
            .finds(&["verified executed"]);
    }
}

#[test]
fn each_of_two_projects_is_tested_in_its_own_environment() {
    let tests = ["api", "job"].map(|name| {
        let test = format!("import unittest, only_{name}\nclass A(unittest.TestCase):\n    def test_a(self): pass\n");
        [
            (format!("{name}/test_a.py"), test),
            (format!("{name}/requirements.txt"), String::new()),
        ]
    });
    let files: Vec<_> = tests
        .iter()
        .flatten()
        .map(|(path, text)| (path.as_str(), text.as_str()))
        .collect();
    let project = Project::with(&[&files[..], &[(".gitignore", ".venv\n")]].concat());
    for name in ["api", "job"] {
        project.fetch(&format!(
            "cd {name} && /usr/bin/python3 -m venv --without-pip .venv && touch changed.py
             cd .venv/lib/*/site-packages && touch only_{name}.py"
        ));
    }
    for sandbox in SANDBOXES {
        let report = project
            .call(&["rails", "--sandbox", sandbox, "--format", "json"])
            .exits(0)
            .json();
        let suites = &report["rails"]["suites"];
        assert_eq!([&suites[0]["status"], &suites[1]["status"]], ["green"; 2], "{suites}");
    }
}

/// Starts a server for two versions of a dependency: version 1 rounds up, and version 2 does not. Returns the server's
/// port and its count of downloads.
fn start_registry() -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let downloads = Arc::new(AtomicUsize::new(0));
    let port = listener.local_addr().unwrap().port();
    let counter = downloads.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().take(100) {
            let mut version = [0];
            client.read_exact(&mut version).unwrap();
            counter.fetch_add(1, Ordering::SeqCst);
            let source = if version == *b"1" { b"UP = 1" } else { b"UP = 0" };
            client.write_all(source).unwrap();
        }
    });
    (port, downloads)
}

#[test]
fn set_up_alone_gets_the_network_once_for_each_lock_file_so_a_bump_is_really_tried() {
    for sandbox in SANDBOXES {
        let (port, downloads) = start_registry();
        let download_script = format!(
            "import socket\nregistry = socket.create_connection(('127.0.0.1', {port}))\n\
             registry.send(open('requirements.txt', 'rb').read(1))\nopen('vendor/dep.py', 'wb').write(registry.recv(9))\n"
        );
        let pager = "from vendor.dep import UP\ndef pages(items, size):\n    return items // size + UP\n";
        let policy = "[[project]]\nsetup = 'mkdir vendor && python3 get.py'\n";
        let project = Project::with(&[
            ("prosecute.toml", policy),
            ("get.py", &download_script),
            ("pager.py", pager),
            ("requirements.txt", "1\n"),
        ]);
        project.write("requirements.txt", "2  # newer\n");
        let claims = vec![claim("pager.py", "size + UP", "The new version rounds down")];
        let draft = json!({"script": SCRIPT, "symptom": "pages: 1", "fix": edit("pager.py", "+ UP", "+ 1")});
        let model = Model {
            claims,
            ..Model::drafting(draft)
        };
        project
            .run(&model.clone().serve(), &["--sandbox", sandbox])
            .exits(1)
            .finds(&["undecided"])
            .says("--setup-network");
        assert_eq!(downloads.load(Ordering::SeqCst), 0);
        project.write("other.py", "");
        let vendor = model.clone().running(&["python3 get.py"]);
        project
            .run(&vendor, &["--sandbox", sandbox, "--setup-network"])
            .exits(2)
            .finds(&["verified executed"]);
        assert!(ran(&vendor)[0].starts_with("exit 1"));
        project.write("other.py", "changed = True\n");
        project
            .run(&model.serve(), &["--sandbox", sandbox])
            .exits(2)
            .finds(&["verified executed"]);
        assert_eq!(downloads.load(Ordering::SeqCst), 2, "{sandbox}");
    }
}

#[test]
fn with_heads_dependencies_base_cannot_make_a_defect_look_old() {
    let project = Project::with(&[
        ("pager.py", &PAGES.replace(SOUND, DEFECT)),
        ("requirements.txt", "dep==1\n"),
    ]);
    project.write("requirements.txt", "dep==2\n");
    project
        .run(&Model::default().serve(), &[])
        .exits(2)
        .finds(&["verified executed"]);
}

#[test]
fn a_bump_is_not_tried_with_the_version_that_happens_to_be_installed() {
    let lock = |version| format!("{{\n\"node_modules/dep\": {{\n\"version\": \"{version}\"\n}}\n}}");
    let manifest = ("package.json", r#"{"scripts": {"test": "true"}}"#);
    let project = Project::with(&[
        (".gitignore", "node_modules\n"),
        manifest,
        ("package-lock.json", &lock("1.0.0")),
    ]);
    project.write("package-lock.json", lock("2.0.0"));
    for (installed, words) in [
        ("1.0.0", "dep 2.0.0 is locked and 1.0.0 is installed"),
        ("2.0.0", "rails green"),
    ] {
        project.write(
            "node_modules/dep/package.json",
            json!({"version": installed}).to_string(),
        );
        project.call(&["rails"]).says(words);
    }
}

#[test]
fn an_installed_copy_of_the_projects_own_code_does_not_stand_for_it() {
    let manifest = ("package.json", r#"{"dependencies": {"a": "file:./a"}}"#);
    let project = Project::with(&[
        (".gitignore", ".venv\nnode_modules\n"),
        manifest,
        ("a/package.json", "{}"),
        ("python/pager/__init__.py", PAGES),
    ]);
    let site_packages = create_venv(&project);
    project.write(&format!("{site_packages}/pager/__init__.py"), PAGES);
    project.write("node_modules/a/index.js", "console.log('installed')");
    project.write("a/index.js", "console.log('on trial')");
    project.replace("python/pager/__init__.py", SOUND, DEFECT);
    let draft =
        json!({"script": SCRIPT, "symptom": "pages: 1", "fix": edit("python/pager/__init__.py", DEFECT, SOUND)});
    let vendor = Model::drafting(draft).running(&["node -e 'require(\"a\")'"]);
    project.run(&vendor, &[]).exits(2).finds(&["verified executed"]);
    assert_eq!(ran(&vendor), ["exit 0\non trial"]);
}

#[test]
fn what_was_built_never_hides_a_fix() {
    let source = "#include <stdio.h>\nint main(void) { printf(\"pages: %d\\n\", (11 + 9) / 10); }\n";
    for (sandbox, key) in SANDBOXES.into_iter().zip(["setup", "build"]) {
        let policy = format!("[[project]]\n{key} = 'cc -o pager pager.c'\nrails = './pager'\n");
        let project = Project::with(&[
            ("prosecute.toml", &policy),
            (".gitignore", "/pager\n"),
            ("pager.c", source),
        ]);
        project.write("README", "An earlier change, which leaves a sound build in the cache.");
        project.call(&["rails", "--sandbox", sandbox]).exits(0).says("green");
        project.replace("pager.c", "(11 + 9)", "(11)");
        let draft = json!({"script": "./pager; ./pager | grep -q 2", "symptom": "pages: 1", "fix": edit("pager.c", "(11)", "(20)")});
        let model = Model {
            claims: vec![claim("pager.c", "(11) / 10", "It rounds down")],
            ..Model::drafting(draft)
        };
        project
            .run(&model.serve(), &["--sandbox", sandbox])
            .exits(2)
            .finds(&["verified executed"]);
    }
}

#[test]
fn a_defect_that_needs_postgresql_is_reproduced_and_without_it_blocks_as_undecided() {
    let query = "#!/bin/sh\npsql -Atc \"select 'pages: ' || ceil($1 / 10.0)\"\n";
    let script = "said=$(sh pages.sh 11); echo $said; [ \"$said\" = 'pages: 2' ]";
    let draft = json!({"script": script, "symptom": "pages: 1", "fix": edit("pages.sh", "/ 10)", "/ 10.0)")});
    let vendor = Model {
        claims: vec![claim("pages.sh", "ceil($1 / 10)", "Integers divide")],
        ..Model::drafting(draft)
    }
    .serve();
    let project = |policy| {
        let project = Project::with(&[("prosecute.toml", policy), ("pages.sh", query)]);
        project.replace("pages.sh", "10.0", "10");
        project
    };
    let with_service = project("[[project]]\nservices = ['postgres']\n").for_ordinary_user();
    for sandbox in SANDBOXES {
        with_service
            .run(&vendor, &["--sandbox", sandbox])
            .exits(2)
            .finds(&["verified executed"]);
    }
    project("")
        .run(&vendor, &[])
        .exits(1)
        .finds(&["undecided"])
        .says("add it to `services`");
}

#[test]
fn any_service_is_awaited_and_one_that_fails_decides_nothing() {
    let policy = |start| format!("[[project]]\nservices = [{{ start = '{start}', ready = 'test -e up' }}]\n");
    let vendor = Model::drafting(draft(&format!("test -e up && {SCRIPT}"))).serve();
    Project::with_defect_and(&[("prosecute.toml", &policy("sleep 0.1; touch up; sleep 600"))])
        .run(&vendor, &[])
        .exits(2);
    let broken = Project::with_defect_and(&[("prosecute.toml", &policy("no-such-server"))]);
    broken
        .run(&vendor, &[])
        .exits(1)
        .finds(&["undecided"])
        .says("a service did not start")
        .says("no-such-server");
}

#[test]
fn submodules_and_linked_worktrees_survive() {
    let library = Project::with(&[("unit.py", "SIZE = 10\n")]);
    let project = Project::with(&[("pager.py", PAGES)]);
    project.git(&[
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        library.root().to_str().unwrap(),
        "library",
    ]);
    project.commit("Add the library");
    project.git(&["worktree", "add", "-b", "other", "../other"]);
    project.write("../other/pager.py", PAGES.replace(SOUND, DEFECT));
    let vendor = Model::drafting(draft(&format!("cat library/unit.py && {SCRIPT}"))).serve();
    let arguments = ["--repo", "../other", "--base", "topic"];
    project
        .run(&vendor, &arguments)
        .exits(1)
        .finds(&["undecided"])
        .says("git submodule update");
    project.git(&[
        "-C",
        "../other",
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "update",
        "--init",
    ]);
    project
        .run(&vendor, &arguments)
        .exits(2)
        .finds(&["verified executed"])
        .says("SIZE = 10");
}

#[test]
fn a_set_up_is_used_again_only_where_all_that_it_read_is_the_same() {
    let policy = "[[project]]\nsetup = 'sh deps.sh'\nrails = 'cat vendor/stamp; grep -q good vendor/dep'\n";
    let setup = "mkdir vendor && cat parts/* >vendor/dep && od -An -N8 -x /dev/urandom >vendor/stamp\n";
    let project = Project::with(&[
        ("prosecute.toml", policy),
        ("deps.sh", setup),
        ("parts/a", "good\n"),
        ("pager.py", PAGES),
    ]);
    // The set-up writes a random stamp, which the rails print. The same stamp shows that the set-up was not run again.
    let stamp = |code| {
        project.call(&["rails", "--format", "json"]).exits(code).json()["rails"]["suites"][0]["run"]["output"].take()
    };
    project.move_lines();
    let first = stamp(0);
    project.move_lines();
    assert_eq!(stamp(0), first, "the set-up does not read pager.py");
    project.write("parts/b", "more\n");
    assert_ne!(stamp(0), first, "the set-up lists parts/");
    project.write("parts/a", "bad\n");
    stamp(2);
    project.write("parts/a", "good\n");
    project.write("deps.sh", format!("{setup}! ls notes/*.bad || echo bad >vendor/dep\n"));
    project.write(
        "notes/README",
        "The set-up lists this directory, and reads no file in it.\n",
    );
    stamp(0);
    project.write("notes/a.bad", "");
    stamp(2);
    project.write("deps.sh", setup.replace("cat parts/*", "echo bad"));
    stamp(2);
}

#[test]
fn with_heads_dependencies_base_cannot_make_a_red_test_look_old() {
    let manifest = |name: &str, wanted: &str| json!({"name": name, "scripts": {"test": "grep -q good node_modules/dep/index.js"}, "dependencies": {"dep": wanted}});
    let project = Project::with(&[
        (".gitignore", "node_modules\n"),
        ("package.json", &manifest("a", "1").to_string()),
    ]);
    project.write("node_modules/dep/index.js", "bad");
    project.write("package.json", manifest("b", "1").to_string());
    project.call(&["rails"]).exits(0).says("fails on base too");
    project.write("package.json", manifest("a", "2").to_string());
    project
        .call(&["rails"])
        .exits(1)
        .says("on base, ./ asks for other dependencies");
}
