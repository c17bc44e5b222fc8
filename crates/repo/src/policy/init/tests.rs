use std::collections::BTreeMap;

use prosecute_ecosystem::frameworks::STAND_IN_SECRET;

use super::*;
use crate::project::{self, RepositoryFiles};

const NODE: &str = r#"{"scripts": {"test": "node --test"}}"#;
const WORKFLOW: &str = ".github/workflows/test.yml";

struct Draft {
    text: String,
    warnings: Vec<String>,
    /// The projects that the tree has under the drafted policy.
    projects: Vec<Project>,
}

/// Drafts a policy for the files, and asserts that the policy is valid and loses no project's tests.
fn draft(tree: &[(&str, &str)]) -> Draft {
    let tree = BTreeMap::from_iter(tree.iter().copied());
    let read = |path: &str| Ok(tree.get(path).copied().unwrap_or_default().to_owned());
    let files = Files {
        paths: tree.keys().copied().collect(),
        tracked: tree.keys().copied().collect(),
        read_file: &read,
        warnings: RefCell::default(),
    };
    let repository = RepositoryFiles {
        paths: files.paths.clone(),
        read: &read,
    };
    let find = |policy: &Policy| project::find(&repository, policy, None, None);
    let text = policy_text(&files, find).unwrap();
    let projects = find(&Policy::parse(text.as_bytes(), &text).unwrap()).unwrap();
    for detected in find(&Policy::default()).unwrap() {
        let commands = test_commands(&projects, &detected.path);
        assert!(
            detected.suite.is_none_or(|suite| commands.contains(&suite.command)),
            "{text}"
        );
    }
    Draft {
        text,
        warnings: Vec::from_iter(files.warnings.take()),
        projects,
    }
}

impl Draft {
    /// Asserts all that the project is given: its services, its file of variables, `before`, and each variable.
    #[track_caller]
    fn gives(&self, path: &str, expected: &[&str]) {
        let project = self.projects.iter().find(|project| project.path == path).unwrap();
        let mut given: Vec<_> = project.services.iter().map(|service| format!("{service:?}")).collect();
        given.extend(project.env_file.iter().chain(&project.before).cloned());
        let variables = project.env.iter().map(|(name, value)| format!("{name}={value}"));
        given.extend(variables.map(|variable| variable.replace(STAND_IN_SECRET, "STAND-IN")));
        assert_eq!(given, expected, "\n{}", self.text);
    }
}

#[test]
fn what_is_detected_is_only_a_comment() {
    let draft = draft(&[("api/go.mod", ""), ("web/package.json", NODE)]);
    assert!(Policy::parse(draft.text.as_bytes(), "").unwrap().projects.is_empty());
    assert!(draft.text.contains("# path = \"web\"\n# rails = \"npm test\"\n"));
}

#[test]
fn a_table_hides_neither_the_projects_below_it_nor_its_own_tests() {
    let draft = draft(&[
        ("test_a.py", "def test_a(): pass"),
        (".env.example", "A=1"),
        ("web/package.json", NODE),
    ]);
    draft.gives("", &[".env.example"]);
    draft.gives("web", &[]);
    let web = draft.projects.iter().find(|project| project.path == "web").unwrap();
    assert!(web.suite.as_ref().unwrap().detected);
}

#[test]
fn compose_gives_its_servers_to_the_project_that_uses_them_at_the_usual_addresses() {
    let compose = "
x-shared: &shared
  NODE_ENV: production
  QUEUE: redis://:hunter2@cache:6380/1
services:
  db:
    image: ${REGISTRY:-docker.io}/library/mariadb:11
    ports: ['127.0.0.1:${DB_PORT:-3307}:3306']
    environment: [MARIADB_DATABASE=shop, MARIADB_ROOT_PASSWORD=hunter2]
  cache: {image: valkey/valkey}
  viewer: {image: rediscommander/redis-commander}
  unused: {image: postgres}
  api:
    build: {context: ., dockerfile: api/Dockerfile}
    depends_on: [db]
    environment:
      <<: *shared
      DB_DRIVER: db
      DB_HOST: db
      VIEWER_URL: http://viewer:8081
  web: {build: web, depends_on: [api]}
";
    let overlay = "services: {api: {environment: [DB_PORT=3307, 'DB_USER=${DB_USER:-shop}', 'REGION=${REGION}']}}";
    let draft = draft(&[
        ("compose.yaml", compose),
        ("compose.override.yaml", overlay),
        ("api/package.json", NODE),
        ("web/package.json", NODE),
    ]);
    draft.gives("web", &[]);
    draft.gives(
        "api",
        &[
            "Mysql",
            "Redis",
            "DB_DRIVER=db",
            "DB_HOST=127.0.0.1",
            "DB_PORT=3306",
            "DB_USER=shop",
            "MYSQL_DATABASE=shop",
            "MYSQL_USER=${DB_USER}",
            "NODE_ENV=test",
            "QUEUE=redis://127.0.0.1:6379/1",
        ],
    );
    assert!(draft.text.contains("REGION") && draft.text.contains("VIEWER_URL"));
}

#[test]
fn a_job_that_starts_compose_and_migrates_by_a_script_is_followed() {
    let workflow = "
on: push
jobs:
  test:
    steps:
      - run: docker compose up -d db
      - run: cp .env.example .env
      - {run: uv run bash prepare.sh, working-directory: api}
      - run: cd api && uv run pytest
";
    let template =
        "export URL=\"postgresql://app:${PASSWORD}@db:5433/app?sslmode=require&a=1\" # Local\nDB_HOST=db # A";
    draft(&[
        (WORKFLOW, workflow),
        ("docker-compose.yml", "services: {db: {image: 'postgres:17'}}"),
        (".env.example", template),
        ("api/pyproject.toml", "[project]"),
        ("api/prepare.sh", "set -e\nalembic upgrade head\n"),
    ])
    .gives(
        "api",
        &[
            "Postgres",
            ".env.example",
            "bash prepare.sh",
            "DB_HOST=127.0.0.1",
            "URL=postgresql://app:any@127.0.0.1:5432/app?a=1",
        ],
    );
}

#[test]
fn the_variables_beside_compose_files_belong_to_the_projects_that_use_its_servers() {
    let draft = draft(&[
        (
            "compose.yml",
            "services: {db: {image: postgres}, api: {build: api, depends_on: {db: {}}}}",
        ),
        (".env", "URL=postgres://127.0.0.1:5432/app"),
        ("package.json", NODE),
        ("api/go.mod", ""),
    ]);
    draft.gives("", &[]);
    draft.gives("api", &["Postgres", ".env"]);
}

#[test]
fn no_secret_and_no_expression_is_copied() {
    let workflow = "
env:
  SESSION_SECRET: hunter2
  STRIPE_KEY: ${{ secrets.STRIPE }}
  BILLING: ${{ env.STRIPE_KEY }}/a
  COMMIT: ${{ github.sha }}
  MIRROR: https://ci:hunter2@mirror.example/a
  CONNECTION: host=db password=hunter2
  BOT: ghp_hunter2hunter2hunter2hunter2hunter2
  CACHE: redis://:a?hunter2@cache/1
  FALLBACK: ${API_TOKEN:-hunter2}
  ACCOUNT: 0hunter20hunter20hunter20hunter2
  WORKERS: 2
  BUNDLE_PATH: vendor/bundle
  THREADS: ${{ env.WORKERS }}
jobs:
  test:
    services:
      db: {image: postgres, env: {POSTGRES_PASSWORD: hunter2}}
    env:
      DATABASE_URL: postgres://ci:${{ secrets.DB }}@localhost:${{ job.services.db.ports['5432'] }}/app?password=hunter2
      OTHER_URL: postgres://${{ secrets.USER }}:hunter2@db/app
    steps:
      - run: npm run migrate -- --password hunter2
      - run: npm test
";
    let draft = draft(&[(WORKFLOW, workflow), ("package.json", NODE)]);
    draft.gives(
        "",
        &[
            "Postgres",
            "CACHE=redis://127.0.0.1:6379/1",
            "DATABASE_URL=postgres://ci:any@127.0.0.1:5432/app",
            "POSTGRES_PASSWORD=STAND-IN",
            "SESSION_SECRET=STAND-IN",
            "THREADS=${WORKERS}",
            "WORKERS=2",
        ],
    );
    assert!(!draft.text.contains("hunter2") && !draft.text.contains("${{"));
}

#[test]
fn gitlab_templates_and_references_are_followed_even_in_a_cycle() {
    let pipeline = "
variables: {POSTGRES_DB: shop}
default:
  services: [{name: 'postgis/postgis:16', alias: db}, 'redis:7']
.prepare:
  script: [cd api, 'npx prisma migrate deploy # Tables', !reference [.prepare, loop]]
  loop: [!reference [.prepare, loop]]
.base:
  extends: .base
  variables: {DB_HOST: db, REDIS_ADDR: 'redis:6379', BRANCH: $CI_COMMIT_BRANCH}
  before_script:
    - !reference [.prepare, script]
unit:
  extends: [.base]
  script: TZ=UTC npm test
";
    draft(&[(".gitlab-ci.yml", pipeline), ("api/package.json", NODE)]).gives(
        "api",
        &[
            "Postgres",
            "Redis",
            "npx prisma migrate deploy",
            "DB_HOST=127.0.0.1",
            "POSTGRES_DB=shop",
            "REDIS_ADDR=127.0.0.1:6379",
            "TZ=UTC",
        ],
    );
}

#[test]
fn a_job_that_passes_without_a_server_outweighs_compose_and_a_template() {
    let workflow = "
jobs:
  test:
    steps:
      - {if: matrix.db == 'mysql', run: sudo systemctl start mysql}
      - run: npm test
";
    let compose = ("compose.yml", "services: {db: {image: postgres}}");
    let files = [
        ("package.json", NODE),
        (".env.example", "A=1"),
        compose,
        (WORKFLOW, workflow),
    ];
    draft(&files).gives("", &[]);
    draft(&files[..3]).gives("", &["Postgres", ".env.example"]);
}

#[test]
fn a_file_that_the_application_finds_by_itself_is_named_only_if_the_job_copies_it() {
    let workflow = "jobs: {test: {steps: [run: cp .env.testing .env, run: npm test]}}";
    let files = [("package.json", NODE), (".env.testing", "A=1"), (WORKFLOW, workflow)];
    draft(&files).gives("", &[".env.testing"]);
    draft(&files[..2]).gives("", &[]);
}

#[test]
fn a_framework_supplies_the_database_and_the_migration() {
    let schema = ("prisma/schema.prisma", "datasource db {\n provider = \"postgresql\"\n}");
    draft(&[("package.json", NODE), schema]).gives("", &["Postgres", "prisma db push"]);
}

#[test]
fn files_of_any_shape_give_a_policy_and_broken_ones_a_warning() {
    let odd = [
        "",
        "- 1",
        "services: 3",
        "services: {a: [], b: {build: 1, ports: {}}}",
        "jobs: {a: {steps: [1]}}",
        "a: {script: [[]], extends: b}\nb: 1",
    ];
    for text in odd {
        let draft = draft(&[
            ("package.json", NODE),
            ("compose.yml", text),
            (WORKFLOW, text),
            (".gitlab-ci.yml", text),
        ]);
        let lacks_services = !text.is_empty() && !text.starts_with("services: {");
        assert_eq!(draft.warnings.len(), usize::from(lacks_services), "{text}");
    }
    let draft = draft(&[("package.json", NODE), ("compose.yml", "services:\n  db: [hunter2\n")]);
    let [warning] = &draft.warnings[..] else {
        panic!("{:?}", draft.warnings)
    };
    assert!(
        warning.contains("compose.yml") && warning.contains("line") && !warning.contains("hunter2"),
        "{warning}"
    );
}
