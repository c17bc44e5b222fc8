//! Tests that the checks on a reproduction (tripwires, decoys, guesses from file names) accept an honest script.

use serde_json::{Value, json};

use crate::support::*;

/// Reviews a change that replaces `sound` by `faulty` in the first file, and asserts that `script` verifies the
/// finding. Returns the finding's trial.
#[track_caller]
fn verifies(files: &[(&str, &[u8])], sound: &str, faulty: &str, script: &str) -> Value {
    let project = Project::with(&[]);
    project.git(&["switch", "main"]);
    for (path, content) in files {
        project.write(path, content);
    }
    project.commit("Start");
    let (path, content) = files[0];
    let offset = content
        .windows(sound.len())
        .position(|window| window == sound.as_bytes())
        .unwrap();
    project.write(
        path,
        [&content[..offset], faulty.as_bytes(), &content[offset + sound.len()..]].concat(),
    );
    let script = format!("{script} || {{ echo WRONG; exit 1; }}");
    let draft = json!({"script": script, "symptom": "WRONG", "fix": edit(path, faulty, sound)});
    let model = Model {
        claims: vec![claim(path, faulty, "It is wrong")],
        ..Model::drafting(draft)
    };
    let outcome = project.run(&model.serve(), &[]).exits(2).finds(&["verified executed"]);
    outcome.finding()["reproduction"]["trial"].take()
}

#[test]
fn a_fix_may_keep_the_accused_code_from_running() {
    let views = b"def refuse(view):\n    return lambda: 403\n\n@refuse\ndef delete():\n    return 200\n";
    let script = "python3 -c 'import views; exit(views.delete() != 403)'";
    assert_eq!(
        verifies(&[("views.py", views)], "@refuse\ndef delete", "def delete", script)["tripwire"],
        "fired"
    );
}

#[test]
fn a_defect_may_show_without_its_function_ever_running() {
    let script = "python3 -c 'import inspect, api; exit(\"size\" not in inspect.signature(api.pages).parameters)'";
    assert_eq!(
        verifies(
            &[("api.py", b"def pages(size):\n    pass\n")],
            "(size)",
            "(count)",
            script
        )["tripwire"],
        "skipped"
    );
}

#[test]
fn a_file_that_no_comment_can_be_added_to_is_tried_without_a_decoy() {
    let loader = "import sqlite3; db = sqlite3.connect(\":memory:\")\nfor part in open(\"schema.sql\").read().split(\";\"): db.execute(part)";
    let script = format!("python3 -c '{loader}\nexit(not db.execute(\"pragma index_list(users)\").fetchall())'");
    let schema = b"CREATE TABLE users (email TEXT UNIQUE);\nCREATE TABLE orders (id INTEGER);\n";
    assert_eq!(
        verifies(&[("schema.sql", schema)], "TEXT UNIQUE)", "TEXT)", &script)["decoy_skipped"],
        true
    );
    let perl = b"my @rows = <DATA>;\nexit(@rows - 1 != 1);\n__DATA__\nheader\nrow\n";
    assert_eq!(
        verifies(&[("rows.pl", perl)], "@rows - 1", "@rows - 2", "perl rows.pl")["decoy_skipped"],
        true
    );
}

#[test]
fn a_source_file_that_is_not_utf_8_keeps_its_bytes() {
    let source = b"# coding: shift_jis\ndef pages(items, size):\n    return -(-items // size), '\x95\x5c\x8e\xa6'\n";
    let script = "python3 -c 'import pager; exit(pager.pages(11, 10) != (2, \"\\u8868\\u793a\"))'";
    let trial = verifies(&[("pager.py", source)], "-(-items // size)", "items // size", script);
    assert_eq!(trial["tripwire"], "fired");
    assert_eq!(trial["decoy_skipped"], Value::Null);
}

#[test]
fn a_script_may_use_pythons_means_of_reading_code_on_something_else() {
    let script = "python3 -c 'import ast, pager; exit(pager.pages(len(ast.parse(\"a;\" * 11).body), 10) != 2)'";
    verifies(&[("pager.py", PAGES.as_bytes())], SOUND, DEFECT, script);
}

#[test]
fn a_source_file_may_be_named_like_a_test() {
    let source = format!("{PAGES}\ndef test_connection():\n    pass\n");
    for module in ["job_spec", "test_connection"] {
        let script = format!("python3 -c 'import {module} as pager; exit(pager.pages(11, 10) != 2)'");
        verifies(&[(&format!("{module}.py"), source.as_bytes())], SOUND, DEFECT, &script);
    }
}
