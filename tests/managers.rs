//! Tests each package manager of Python and Node: with what the user has installed, and from a fresh clone.

use serde_json::json;

use crate::support::*;

/// The old version that the first test expects shows that the set-up has not just taken the newest.
const PYTHON_TEST: &str = "import pager, six, unittest
class A(unittest.TestCase):
    def test_locked(self): self.assertEqual(six.__version__, '1.15.0')
    def test_pages(self): self.assertEqual(pager.pages(11, 10), 2)
";
const NODE_TEST: &str = "const { test } = require('node:test'), { equal } = require('node:assert')
test('locked', () => equal(require('is-number/package.json').version, '6.0.0'))
test('pages', () => equal(require('./pager').pages(11, 10), 2))
";

/// A project that uses one manager.
struct Managed<'a> {
    files: &'a [(&'a str, &'a str)],
    /// Installs the manager under the home directory, writes the lock file and installs the dependencies.
    install: &'a str,
    /// Runs the tests, as the manager's users do.
    command: &'a str,
    /// The file to break, its sound text, and the faulty text.
    defect: [&'a str; 3],
}

/// Asserts that exactly the test of the defect goes red: first on the installed dependencies, and then after a set-up
/// with those removed.
fn check(managed: Managed) {
    let mut project = Project::with(&[managed.files, &[(".gitignore", ".venv\nnode_modules\n__pycache__\n")]].concat());
    project.fetch(&format!(
        "export HOME=$PROJECT_HOME PATH=$PROJECT_HOME/.local/bin:/usr/bin:/bin\n{}",
        managed.install
    ));
    project.put_on_path(project.home().join(".local/bin"));
    project.git(&["switch", "main"]);
    project.commit("Lock the dependencies");
    let [path, sound, faulty] = managed.defect;
    project.replace(path, sound, faulty);
    let rails = |project: &Project, flags: &[&str]| {
        let mut command = project.command(&["rails", "--format", "json", "--rails-command", managed.command]);
        let report = Outcome::of(command.args(flags).envs(network_variables()))
            .exits(2)
            .json();
        let suite = &report["rails"]["suites"][0];
        let red = suite["tests"]["red"].as_array().unwrap();
        assert!(
            red.len() == 1 && red[0].as_str().unwrap().ends_with("pages"),
            "{flags:?}: {suite}"
        );
        assert_eq!(suite["tests"]["passed"], json!(1), "{flags:?}: {suite}");
    };
    for sandbox in SANDBOXES {
        rails(&project, &["--sandbox", sandbox]);
    }
    project
        .fetch("rm -rf .venv node_modules ../.cache/pypoetry ../.local/bin/uv ../.local/bin/pnpm ../.local/bin/yarn");
    rails(&project, &["--sandbox", "landlock", "--setup-network"]);
}

/// The variables by which this machine reaches the registries.
fn network_variables() -> impl Iterator<Item = (String, String)> {
    let is_of_network = |name: &str| {
        ["PROXY", "CERT", "CA_BUNDLE", "INDEX", "REGISTRY"]
            .iter()
            .any(|word| name.contains(word))
    };
    std::env::vars().filter(move |(name, _)| is_of_network(&name.to_uppercase()))
}

fn python(manager: &str, manifest: &str, lock_and_install: &str) {
    let install = format!(
        "python3 -m venv ~/tool && ~/tool/bin/pip install -q {manager}
         mkdir -p ~/.local/bin && ln -s ~/tool/bin/{manager} ~/.local/bin
         {lock_and_install}"
    );
    check(Managed {
        files: &[
            ("pyproject.toml", manifest),
            ("pager.py", PAGES),
            ("test_pager.py", PYTHON_TEST),
        ],
        install: &install,
        command: &format!("{manager} run python -m unittest"),
        defect: ["pager.py", SOUND, DEFECT],
    });
}

#[test]
fn uv() {
    let manifest =
        "[project]\nname = 'pager'\nversion = '1'\nrequires-python = '>=3.9'\n[dependency-groups]\ndev = ['six']\n";
    python("uv", manifest, "uv sync -q --upgrade-package six==1.15.0");
}

#[test]
fn poetry_with_its_environment_outside_the_checkout() {
    let manifest = "[tool.poetry]\nname = 'no-package'\nversion = '1'\n[tool.poetry.dependencies]\npython = '^3.9'\n\
                    [tool.poetry.group.dev.dependencies]\nsix = '1.15.0'\n";
    let install =
        "poetry lock -q && sed -i s/1.15.0/^1.15/ pyproject.toml && poetry lock -q && poetry install -q --no-root
                   test ! -e .venv";
    python("poetry", manifest, install);
}

fn node(manager: &str, version: &str) {
    // A failing first step must hide no test. Npm would refuse this project, because it names another manager.
    let scripts =
        json!({"test": format!("{manager} run lint && {manager} run unit"), "lint": "false", "unit": "node --test"});
    let engines = json!({"packageManager": {"name": manager}});
    let manifest = json!({"scripts": scripts, "devEngines": engines, "devDependencies": {"is-number": "6.0.0"}});
    let pager = "exports.pages = (items, size) => Math.ceil(items / size)\n";
    check(Managed {
        files: &[
            ("package.json", &manifest.to_string()),
            ("pager.js", pager),
            ("pager.test.js", NODE_TEST),
        ],
        install: &format!(
            "(cd && npm install --silent --global --prefix ~/.local {manager}@{version}) && {manager} install"
        ),
        command: &format!("{manager} run --silent test"),
        defect: ["pager.js", "ceil", "floor"],
    });
}

#[test]
fn pnpm() {
    node("pnpm", "10");
}

#[test]
fn yarn() {
    node("yarn", "1");
}
