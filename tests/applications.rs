//! Tests projects that need variables, databases and migrations.

use serde_json::json;

use crate::support::*;

const POLICY: &str = r#"[[project]]
path = "api"
services = ["postgres", "mariadb", "redis"]
env_file = ".env.example"
env = { SIZE = 10, ORDERS_URL = "postgresql://shop:secret@127.0.0.1:5432/${SHOP}", MYSQL_DATABASE = "stock" }
before = 'psql -v ON_ERROR_STOP=1 -f migration.sql "$ORDERS_URL"'
rails = 'test "$(psql -Atc "select items from orders" "$ORDERS_URL")" = 11'
"#;
const MIGRATION: &str = "create table orders (items int);\ninsert into orders values (11);\n";

fn application(policy: &str) -> Project {
    Project::with(&[
        ("prosecute.toml", policy),
        ("api/.env.example", "SHOP=orders\nSIZE=3\nKEY=${ANTHROPIC_API_KEY}\n"),
        ("api/migration.sql", MIGRATION),
    ])
}

#[test]
fn a_script_has_the_variables_and_fresh_migrated_databases_in_both_sandboxes() {
    let project = application(POLICY);
    project.write("api/notes", "A change.\n");
    let project = project.for_ordinary_user();
    let script = r#"set -e
        echo "$SIZE [$KEY]"; head -n 1 api/.env
        psql -Atc 'select items from orders' -c 'delete from orders' "$ORDERS_URL"
        psql -Atc 'select inet_server_addr()' "$DATABASE_URL"
        mariadb -u anyone -pany stock -Ne 'create table once (a int); select 3306'
        redis-cli -u "$REDIS_URL" incr visits"#;
    for sandbox in SANDBOXES {
        let model = Model {
            claims: vec![claim("api/notes", "A change.", "It is wrong")],
            ..Model::drafting(json!({"cannot_run": "There is nothing to run."}))
        };
        let vendor = model.running(&[script, script]);
        let report = project.run(&vendor, &["--sandbox", sandbox]).json();
        assert_eq!(report["rails"]["status"], "green", "{sandbox}: {report}");
        let expected = "exit 0\n10 []\nSHOP=orders\n11\nDELETE 1\n127.0.0.1\n3306\n1";
        assert_eq!(ran(&vendor)[..2], [expected; 2], "{sandbox}");
    }
}

#[test]
fn a_change_that_breaks_the_migration_turns_the_tests_red() {
    let project = application(&POLICY.replace(r#", "mariadb", "redis""#, ""));
    project.replace("api/migration.sql", "create table", "create tabel");
    project
        .call(&["rails"])
        .exits(2)
        .says("`before` of ./api failed")
        .says("tabel");
}

#[test]
fn django_runs_its_own_tests_one_by_one() {
    let manage = "import os, sys\nos.environ['DJANGO_SETTINGS_MODULE'] = 'settings'\n\
                  from django.core.management import execute_from_command_line\nexecute_from_command_line(sys.argv)\n";
    let settings = "SECRET_KEY = 'x'\nINSTALLED_APPS = ['django.contrib.auth', 'django.contrib.contenttypes']\n\
                    DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3'}}\n";
    let tests = "from django.contrib.auth.models import User\nfrom django.test import TestCase\nimport pager\n\
                 class A(TestCase):\n    def test_users(self): self.assertEqual(User.objects.count(), 0)\n    \
                 def test_pages(self): self.assertEqual(pager.pages(11, 10), 2)\n";
    let project = Project::with_defect_and(&[("manage.py", manage), ("settings.py", settings), ("tests.py", tests)]);
    let report = project.call(&["rails", "--format", "json"]).exits(2).json();
    let suite = &report["rails"]["suites"][0];
    assert_eq!(suite["tests"]["red"], json!(["tests.A.test_pages"]), "{suite}");
    assert_eq!(suite["tests"]["passed"], 1, "{suite}");
}
