use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::*;

/// Whether the implementer may make the call, and whether the test author may.
fn allowed(call: &Value) -> (bool, bool) {
    let root = tempfile::tempdir().unwrap();
    for path in [
        ".git/HEAD",
        "src/a.py",
        "tests/test_a.py",
        "golden/a.txt",
        "web/a.ts",
        "web/a.test.ts",
        "node_modules/x/test.js",
    ] {
        fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        fs::write(root.path().join(path), "").unwrap();
    }
    fs::write(root.path().join(POLICY_FILE), "[rails]\nfrozen = ['golden']\n").unwrap();
    symlink("../tests", root.path().join("src/door")).unwrap();
    symlink("../tests/new.py", root.path().join("src/dangling.py")).unwrap();
    let call = call.to_string().replace("ROOT", root.path().to_str().unwrap());
    [Role::Implementer, Role::TestAuthor].map(|role| check(role, call.as_bytes(), root.path()).is_ok()).into()
}

const ANYONE: (bool, bool) = (true, true);
const CODE: (bool, bool) = (true, false);
const TESTS: (bool, bool) = (false, true);
const NO_ONE: (bool, bool) = (false, false);

#[test]
fn a_path_is_judged_by_where_it_leads() {
    for (path, expected) in [
        ("src/a.py", CODE),
        ("ROOT/tests/new/b.py", TESTS),
        ("web/a.test.ts", TESTS),
        ("golden/a.txt", TESTS),
        ("src/../tests/test_a.py", TESTS),
        ("tests/missing/../../src/a.py", CODE),
        ("src/door/helper.py", TESTS),
        ("src/door/../prosecute.toml", NO_ONE),
        ("src/dangling.py", NO_ONE),
        ("/var/tmp/notes", CODE),
    ] {
        assert_eq!(allowed(&json!({"tool_name": "Write", "tool_input": {"file_path": path}})), expected, "{path}");
        assert_eq!(allowed(&json!({"tool_name": "Read", "tool_input": {"file_path": path}})), ANYONE);
    }
}

#[test]
fn the_plain_shell_forms_are_seen_through() {
    for (command, expected) in [
        ("pytest tests/test_a.py 2>&1 >/dev/null | grep '> x'", ANYONE),
        ("sed -n 1p tests/test_a.py; echo $((2 > 1)) # > src/a.py", ANYONE),
        ("git commit -m \"$(cat <<'E'\nrm tests (all)\nE\n)\"", ANYONE),
        ("echo x>tests/test_a.py", TESTS),
        ("cat <<E >> \"te\"sts/'b.py'\nrm src/a.py\nE", TESTS),
        ("make &> src/log", CODE),
        ("echo x | sudo tee -a golden/a.txt", TESTS),
        ("sed -i 's/tests/x/' src/a.py", CODE),
        ("sed -E -i.bak -e s/a/b/ tests/*.py", TESTS),
        ("mv tests/test_a.py src/b.py", NO_ONE),
        ("cp tests/test_a.py /var/tmp/copy", CODE),
        ("cp src/a.py tests", TESTS),
        ("cd src && X=1 rm -f ../tests/test_a.py", TESTS),
        ("(cd tests; ls); rm src/a.py", CODE),
        ("cd nope; rm golden/a.txt", NO_ONE),
        ("cd tests | true; rm a.py", CODE),
        ("rm -rf web", NO_ONE),
        ("rm -rf node_modules", CODE),
        ("git rm -r tests", TESTS),
        ("mkdir -p tests/unit", TESTS),
        ("bash -lc 'echo `touch tests/b.py`'", TESTS),
        ("rm $FILE", NO_ONE),
        ("cd $PLACE; rm a.py", NO_ONE),
        ("rm {src,tests}/a.py", NO_ONE),
        ("find . -name '*.py' | xargs rm", NO_ONE),
        ("echo 'never closed", NO_ONE),
    ] {
        assert_eq!(allowed(&json!({"tool_name": "Bash", "tool_input": {"command": command}})), expected, "{command}");
    }
}

#[test]
fn other_agents_calls_are_read_and_what_cannot_be_read_is_denied() {
    for (call, expected) in [
        (
            json!({"tool_name": "shell", "tool_input": {"command": ["sh", "-c", "rm test_a.py"], "workdir": "tests"}}),
            TESTS,
        ),
        (
            json!({"tool_name": "apply_patch", "tool_input": {"command": "*** Begin Patch\n*** Update File: src/a.py\n+'"}}),
            CODE,
        ),
        (json!({"tool_name": "Edit", "tool_input": {"file_path": "a.py"}, "cwd": "ROOT/tests"}), TESTS),
        (json!({"tool_name": "TodoWrite", "tool_input": {"todos": []}}), ANYONE),
        (json!({"tool_name": "Write", "tool_input": {"file_path": 7}}), NO_ONE),
        (json!({"tool_name": "Bash", "tool_input": {}}), NO_ONE),
        (json!([]), NO_ONE),
    ] {
        assert_eq!(allowed(&call), expected, "{call}");
    }
}
