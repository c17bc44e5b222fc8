//! Tests what `init` proposes.

use crate::support::*;

const PACKAGE: (&str, &str) = ("api/package.json", r#"{"scripts": {"test": "true"}}"#);

#[test]
fn init_reads_files_as_windows_saves_them_and_none_that_git_does_not_share() {
    let project = Project::with(&[
        PACKAGE,
        (".gitignore", "compose.override.yml\n"),
        (".env.example", "A=1\n"),
    ]);
    let compose = "\u{feff}services:\r\n  db: {image: postgres}\r\n  api:\r\n    build: api\r\n    \
                   environment: {DATABASE_URL: 'postgres://shop@db:5433/shop'}\r\n";
    let utf_16: Vec<_> = compose.encode_utf16().flat_map(u16::to_le_bytes).collect();
    project.write("compose.yml", utf_16);
    project.write(
        "compose.override.yml",
        "services: {api: {environment: {DB_NAME: private}}}",
    );
    project.write("api/.env", "REDIS_URL=redis://private@db\n");
    project.write(".gitlab-ci.yml", "test: [\n");
    let written = project
        .call(&["init"])
        .exits(0)
        .says("services = [\"postgres\"] env_file = \"../.env.example\"")
        .says("DATABASE_URL = \"postgres://shop@127.0.0.1:5432/shop\"")
        .says("Nothing is proposed from .gitlab-ci.yml");
    assert!(!written.stdout.contains("private"), "{}", written.stdout);
    project.commit("Add the policy");
    project.write("api/a.js", "");
    assert_eq!(project.planned(&["--base", "HEAD"]), ["added api/a.js"]);
}

#[test]
fn an_env_file_that_git_lacks_is_an_error_before_it_can_reach_base() {
    let policy = "[[project]]\npath = 'api'\nenv_file = '../.env.example'\n";
    let refuses = |project: &Project| {
        project
            .call(&["run", "--dry-run"])
            .exits(1)
            .says("its env_file leads to \".env.example\", and git has no such file there");
    };
    let project = Project::with(&[PACKAGE, (".gitignore", ".env*\n")]);
    project.write(".env.example", "A=1\n");
    project.write("prosecute.toml", policy);
    refuses(&project);

    let project = Project::with(&[PACKAGE, ("prosecute.toml", policy), (".env.example", "A=1\n")]);
    project.git(&["mv", ".env.example", ".env.sample"]);
    refuses(&project);
    project.replace("prosecute.toml", "example", "sample");
    project.call(&["run", "--dry-run"]).exits(0);

    let project = Project::with(&[PACKAGE, ("prosecute.toml", policy)]);
    project.write("api/a.js", "");
    refuses(&project);
    project.write(".env.example", "A=1\n");
    project.call(&["run", "--dry-run"]).exits(0);
}
