//! Tests that what works offline in the user's checkout works in the sandbox: tools, build outputs and extensions.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::*;

#[test]
fn a_tool_on_path_brings_its_installation_and_its_interpreter_and_no_secret_beside_them() {
    let token = format!("ghp_{}", "a1".repeat(18));
    let secrets = "opt/tool/token opt/tool/etc/settings .local/share/keys/key .local/bin/deploy .local/bin/.netrc notes dotfiles/publish";
    for become_user in [|project| project, Project::for_ordinary_user] {
        let mut project = Project::with_defect();
        let home = project.home().to_owned();
        let interpreter = "#!/bin/sh\ncat \"${0%/*}/../share/word\"\nexec sh \"$@\"\n";
        project.write_executable("../opt/runtime-1/bin/run", interpreter);
        project.write("../opt/runtime-1/share/word", "runtime ");
        symlink("runtime-1", home.join("opt/runtime")).unwrap();
        let tool = format!(
            "#!{}/opt/runtime/bin/run\ncat \"$(dirname \"$(realpath \"$0\")\")/../lib/word\"\n",
            home.display()
        );
        project.write_executable("../opt/tool/bin/tool", &tool);
        project.write("../opt/tool/lib/word", "library");
        for path in secrets.split(' ') {
            project.write_executable(&format!("../{path}"), &format!("# PRIVATE {token}\n"));
        }
        symlink("../../opt/tool/bin/tool", home.join(".local/bin/tool")).unwrap();
        symlink("../../dotfiles/publish", home.join(".local/bin/publish")).unwrap();
        project.put_on_path(home.join(".local/bin"));
        project.put_on_path(home.clone());
        let project = become_user(project);
        let read_secrets = format!("cd {} && cat {secrets}", home.display());
        let control = Outcome::of(project.program("sh").args(["-c", &read_secrets]));
        assert_eq!(control.stdout.matches("PRIVATE").count(), 7);
        for sandbox in SANDBOXES {
            let vendor = Model::default().running(&["tool", &read_secrets]);
            project.run(&vendor, &["--sandbox", sandbox]).exits(2);
            let results = ran(&vendor);
            assert_eq!(results[0], "exit 0\nruntime library", "{sandbox}");
            assert!(!results[1].contains("PRIVATE"), "{sandbox}: {results:?}");
        }
    }
}

/// An extension module whose build, like that of many real packages, succeeds even if the module does not compile.
const EXTENSION: [(&str, &str); 5] = [
    (".gitignore", "*.so\nbuild\n"),
    (
        "setup.py",
        "from setuptools import Extension, setup\nsetup(py_modules=[], ext_modules=[Extension('fast', ['fast.c'], optional=True)])\n",
    ),
    (
        "fast.c",
        "#include <Python.h>
static PyObject *pages(PyObject *self, PyObject *items) {
    return PyLong_FromLong((PyLong_AsLong(items) + 9) / 10);
}
static PyMethodDef methods[] = {{\"pages\", pages, METH_O}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, \"fast\", NULL, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
",
    ),
    ("pager.py", "from fast import pages\n"),
    (
        "test_pager.py",
        "import pager, unittest\nclass A(unittest.TestCase):\n    def test_a(self): self.assertEqual(pager.pages(20), 2)\n",
    ),
];

#[test]
fn an_extension_module_is_built_from_the_tree_on_trial_and_never_taken_stale_from_the_checkout() {
    let project = Project::with(&[&EXTENSION[..], &[("prosecute.toml", "[rails]\naudit_time = '0s'\n")]].concat());
    Outcome::of(project.program("python3").args(["setup.py", "build_ext", "--inplace"])).exits(0);
    project
        .call(&["doctor", "--sandbox", "bubblewrap"])
        .exits(0)
        .says("ok proof of ./: fast.c was broken on purpose");
    project.replace("fast.c", " + 9)", " + 0)");
    let script = "python3 -c 'import pager; print(\"pages:\", pager.pages(11)); exit(pager.pages(11) != 2)'";
    let model = Model {
        claims: vec![claim("fast.c", "(PyLong_AsLong(items) + 0) / 10", "It rounds down")],
        ..Model::drafting(json!({"script": script, "symptom": "pages: 1", "fix": edit("fast.c", "+ 0)", "+ 9)")}))
    };
    project
        .run(&model.serve(), &["--sandbox", "landlock"])
        .exits(2)
        .finds(&["verified executed"]);
}

#[test]
fn what_the_user_has_built_is_lent_only_while_its_sources_are_unchanged() {
    let project = Project::with_defect_and(&[
        (".gitignore", "dist\n*.so\n.env\n"),
        (".env.example", "example"),
        ("library/package.json", "{}"),
        ("library/index.ts", ""),
        ("native.c", ""),
    ]);
    project.write("library/dist/index.js", "bundle ");
    project.write("native.so", "extension ");
    project.write(".env", "PRIVATE");
    let lent = || {
        let vendor = Model::default().running(&["cat library/dist/index.js native.so .env 2>/dev/null; true"]);
        project.run(&vendor, &[]).exits(2);
        ran(&vendor).remove(0)
    };
    assert_eq!(lent(), "exit 0\nbundle extension example");
    project.write("library/index.ts", "// changed\n");
    assert_eq!(lent(), "exit 0\nextension example");
    project.write("native.c", "/* changed */\n");
    assert_eq!(lent(), "exit 0\nexample");
}

#[test]
fn a_broken_project_does_not_fail_its_neighbour() {
    let policy = "[[project]]\npath = 'api'\nrails = 'python3 pager.py'\n\
                  [[project]]\npath = 'web'\nsetup = 'no-such-installer'\nrails = 'true'\n\
                  [[project]]\npath = 'job'\nbuild = 'false'\nservices = [{ start = 'false', ready = 'false' }]\nbefore = 'false'\n";
    let project = Project::with(&[
        ("prosecute.toml", policy),
        ("api/pager.py", PAGES),
        ("web/a", ""),
        ("job/a", ""),
    ]);
    project.replace("api/pager.py", SOUND, DEFECT);
    project.write("web/a", "changed\n");
    project.write("job/a", "changed\n");
    let script = format!("cd api && {SCRIPT}");
    let model = Model {
        claims: vec![claim("api/pager.py", DEFECT, "It rounds down")],
        ..Model::drafting(json!({"script": script, "symptom": "pages: 1", "fix": edit("api/pager.py", DEFECT, SOUND)}))
    };
    let vendor = model.running(&["echo ran"]);
    let outcome = project
        .run(&vendor, &[])
        .finds(&["verified executed"])
        .says("no-such-installer");
    let suites = &outcome.json()["rails"]["suites"];
    assert_eq!(suites[0]["status"], "green", "{suites}");
    assert_ne!(suites[1]["status"], "green", "{suites}");
    assert_eq!(ran(&vendor), ["exit 0\nran"]);
}

#[test]
fn a_changed_package_of_a_workspace_is_built_again_for_the_packages_that_load_it() {
    let root = r#"{"workspaces": ["pager"], "scripts": {"test": "node -e 'process.exit(require(`pager`)(11) - 2)'"}}"#;
    let member =
        r#"{"name": "pager", "main": "dist/index.js", "scripts": {"build": "mkdir -p dist && cp index.js dist"}}"#;
    let project = Project::with(&[
        (".gitignore", "dist\nnode_modules\n"),
        ("package.json", root),
        ("package-lock.json", "{}"),
        ("pager/package.json", member),
        ("pager/index.js", "module.exports = (items) => Math.ceil(items / 10)\n"),
    ]);
    project.fetch("mkdir node_modules pager/dist && ln -s ../pager node_modules && cp pager/index.js pager/dist");
    project.replace("pager/index.js", "ceil", "floor");
    let script =
        "node -e 'const pages = require(`pager`)(11); console.log(`pages: ${pages}`); process.exit(2 - pages)'";
    let model = Model {
        claims: vec![claim("pager/index.js", "Math.floor(items / 10)", "It rounds down")],
        ..Model::drafting(
            json!({"script": script, "symptom": "pages: 1", "fix": edit("pager/index.js", "floor", "ceil")}),
        )
    };
    let outcome = project.run(&model.serve(), &[]).exits(2).finds(&["verified executed"]);
    assert_eq!(outcome.json()["rails"]["status"], "red");
}

/// Returns the status of the rails, and the whole report as text.
fn rails(project: &Project, flags: &[&str]) -> (String, String) {
    let report = project.call(&[&["rails", "--format", "json"], flags].concat()).json();
    (
        report["rails"]["status"].as_str().unwrap().to_owned(),
        report.to_string(),
    )
}

#[test]
fn a_bundle_is_built_again_when_a_package_that_it_depends_on_changes() {
    let app = r#"{"main": "dist/a.js", "dependencies": {"core": "*"}, "scripts": {"prepare": "mkdir -p dist && cp ../core/a.js dist"}}"#;
    let project = Project::with(&[
        (".gitignore", "dist\n"),
        ("package.json", r#"{"scripts": {"test": "node app"}}"#),
        ("package-lock.json", "{}"),
        ("app/package.json", app),
        ("core/package.json", r#"{"name": "core"}"#),
        ("core/a.js", "process.exit(0)\n"),
    ]);
    project.write("app/dist/a.js", "process.exit(0)\n");
    project.replace("core/a.js", "0", "1");
    let (status, report) = rails(&project, &[]);
    assert_eq!(status, "red", "{report}");
}

#[test]
fn generated_code_whose_definition_changes_is_generated_again_or_blocks() {
    let policy = "[[project]]\nrails = 'grep good api_pb2.py'\n";
    let project = |policy: &str| {
        let project = Project::with(&[
            (".gitignore", "*_pb2.py\n"),
            ("prosecute.toml", policy),
            ("api.proto", "good\n"),
        ]);
        project.write("api_pb2.py", "good\n");
        project.write("api.proto", "bad\n");
        project
    };
    project(policy)
        .call(&["rails"])
        .exits(1)
        .says("api_pb2.py is generated from api.proto");
    project(&format!("{policy}build = 'cp api.proto api_pb2.py'\n"))
        .call(&["rails"])
        .exits(2);
}

#[test]
fn make_renews_a_tracked_file_and_git_answers_for_the_tree_alone() {
    let makefile = "test: z.out\n\tgit rev-parse HEAD && git ls-files | grep -x a.in && git diff --exit-code a.in\n\
                    \ttest $$(git rev-list --all --count) = 1 && grep good z.out\nz.out: a.in\n\tcp a.in z.out\n";
    let project = Project::with(&[("Makefile", makefile), ("a.in", "good\n"), ("z.out", "good\n")]);
    project.write("a.in", "bad\n");
    for sandbox in SANDBOXES {
        let (status, report) = rails(&project, &["--rails-command", "make test", "--sandbox", sandbox]);
        assert_eq!(status, "red", "{report}");
    }
}
