//! What `init` knows of application frameworks: which database a project uses, how its tables are made, and which
//! variables its tests expect.

mod commands;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

pub use self::commands::{Purpose, purpose, without_environment_runner};
use crate::ProjectFiles;
use crate::patterns::compile;

/// The value that `init` writes in place of a secret. It has 32 characters, as Laravel demands of its key.
pub const STAND_IN_SECRET: &str = "not-a-secret-only-used-for-tests";
/// Test runners set these variables to `test`, but only if the variable has no value yet.
const MODE_VARIABLES: [&str; 3] = ["NODE_ENV", "RACK_ENV", "RAILS_ENV"];
const FILES_SAMPLED_MAX: usize = 20;

type Variables = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Database {
    Postgres,
    Mysql,
}

impl Database {
    /// Returns the database that the name of a driver stands for, if that database needs a server.
    fn of_driver(driver: &str) -> Option<Self> {
        let has_any = |words: [&str; 3]| words.iter().any(|word| driver.contains(word));
        if has_any(["postg", "pgsql", "psycopg"]) {
            Some(Self::Postgres)
        } else if has_any(["mysql", "mariadb", "trilogy"]) {
            Some(Self::Mysql)
        } else {
            None
        }
    }

    /// Returns the database that the first group of the pattern names, if all matches in the text agree.
    fn named_in(text: &str, pattern: &str) -> Option<Self> {
        let pattern = compile(pattern);
        let mut named = pattern.captures_iter(text).map(|found| Self::of_driver(&found[1]));
        let first = named.next()?;
        if named.all(|other| other == first) { first } else { None }
    }
}

/// What the conventional files of a project say that its tests need.
#[derive(Debug, Default, PartialEq)]
pub struct Conventions {
    /// Whether the project uses one of the known frameworks.
    pub is_application: bool,
    pub database: Option<Database>,
    /// The command that makes the tables. This is None where the tests make their own.
    pub migration: Option<String>,
    /// The variables to set. They replace any of the same name that the project has already.
    pub variables: Variables,
}

/// Returns the conventions of the project's framework. `exported` holds the variables that its commands will get.
pub fn conventions(project: &ProjectFiles, exported: &Variables) -> Conventions {
    let framework = rails(project)
        .or_else(|| laravel(project, exported))
        .or_else(|| django(project))
        .or_else(|| alembic(project))
        .or_else(|| prisma(project));
    let mut conventions = framework.unwrap_or_default();
    for name in MODE_VARIABLES {
        if exported.contains_key(name) {
            conventions.variables.insert(name.to_owned(), "test".to_owned());
        }
    }
    conventions
}

/// Whether a variable of a CI job describes the CI machine or the tools on it. In the sandbox, such a variable would
/// point tools at the wrong places.
pub fn is_about_ci_machine(name: &str) -> bool {
    static NAMES: LazyLock<Regex> = LazyLock::new(|| {
        compile(concat!(
            "(?i)^(CI|PATH|HOME|TERM|FORCE_COLOR|RUSTFLAGS|GO(PATH|PROXY|CACHE|MODCACHE)",
            "|(GIT|RUNNER|DOCKER|COMPOSE|CODECOV|COVERALLS|BUNDLE|GEM|PIP|UV|POETRY|NPM|YARN|COMPOSER|CARGO|MAVEN|GRADLE)_.*)$",
        ))
    });
    NAMES.is_match(name)
}

/// Returns the joined text of the first few files whose paths are wanted.
fn sample(project: &ProjectFiles, is_wanted: impl Fn(&str) -> bool) -> String {
    let paths = project.paths().filter(|path| is_wanted(path)).take(FILES_SAMPLED_MAX);
    paths.map(|path| project.read(path) + "\n").collect()
}

fn rails(project: &ProjectFiles) -> Option<Conventions> {
    if !project.has("config/application.rb") {
        return None;
    }
    let has_schema = project.has("db/schema.rb") || project.has("db/structure.sql");
    let task = if has_schema { "db:schema:load" } else { "db:migrate" };
    Some(Conventions {
        is_application: true,
        database: Database::named_in(&project.read("config/database.yml"), r"(?m)^\s*adapter:(.*)"),
        migration: Some(format!("bundle exec rake db:create {task}")),
        variables: Variables::from([("RAILS_ENV".to_owned(), "test".to_owned())]),
    })
}

fn laravel(project: &ProjectFiles, exported: &Variables) -> Option<Conventions> {
    if !project.has("artisan") {
        return None;
    }
    let mut variables = phpunit_variables(project);
    let connection = variables.get("DB_CONNECTION").or(exported.get("DB_CONNECTION"));
    let database = connection.and_then(|driver| Database::of_driver(driver));
    // An exported variable overrides the value in PHPUnit's settings, on which the tests rely. So wherever both set a
    // variable, PHPUnit's value is proposed.
    variables.retain(|name, _| exported.contains_key(name));
    if exported.get("APP_KEY").is_some_and(String::is_empty) {
        variables.insert("APP_KEY".to_owned(), STAND_IN_SECRET.to_owned());
    }
    let tests = sample(project, |path| matches!(path, "tests/Pest.php" | "tests/TestCase.php"))
        + &sample(project, |path| path.starts_with("tests/Feature/"));
    let migrates = compile(
        r"(?m)^[^/\n]*(RefreshDatabase|DatabaseMigrations)::class|^[ \t]+use .*(RefreshDatabase|DatabaseMigrations)",
    );
    let migration = (!migrates.is_match(&tests)).then(|| "php artisan migrate --force".to_owned());
    Some(Conventions {
        is_application: true,
        database,
        migration,
        variables,
    })
}

fn phpunit_variables(project: &ProjectFiles) -> Variables {
    let names = ["phpunit.xml", "phpunit.xml.dist", "phpunit.dist.xml"];
    let name = names.into_iter().find(|name| project.has(name));
    let text = name.map(|name| project.read(name)).unwrap_or_default();
    let Ok(document) = roxmltree::Document::parse(&text) else {
        return Variables::new();
    };
    document
        .descendants()
        .filter(|node| matches!(node.tag_name().name(), "env" | "server"))
        .filter_map(|node| Some((node.attribute("name")?.to_owned(), node.attribute("value")?.to_owned())))
        .collect()
}

/// Django needs no migration command, since its test runner makes and migrates a database of its own.
fn django(project: &ProjectFiles) -> Option<Conventions> {
    if !project.has("manage.py") {
        return None;
    }
    let settings = sample(project, |path| {
        path.ends_with("settings.py") || (path.contains("settings/") && path.ends_with(".py"))
    });
    let database = Database::named_in(&settings, r#"["']django\.[a-z.]*db\.backends\.(\w+)["']"#);
    let is_django = project.read("manage.py").contains("django");
    is_django.then(|| Conventions {
        is_application: true,
        database,
        ..Conventions::default()
    })
}

fn alembic(project: &ProjectFiles) -> Option<Conventions> {
    static MAKES_TABLES: LazyLock<Regex> = LazyLock::new(|| compile(r"\bcreate_all\b|\balembic\b"));
    if !project.has("alembic.ini") {
        return None;
    }
    let fixtures = sample(project, |path| path.ends_with("conftest.py"));
    Some(Conventions {
        is_application: true,
        database: Database::named_in(&project.read("alembic.ini"), r"(?m)^sqlalchemy\.url\s*=\s*([\w+]+)"),
        migration: (!MAKES_TABLES.is_match(&fixtures)).then(|| "alembic upgrade head".to_owned()),
        variables: Variables::new(),
    })
}

fn prisma(project: &ProjectFiles) -> Option<Conventions> {
    let schema = sample(project, |path| path.starts_with("prisma/") && path.ends_with(".prisma"));
    if schema.is_empty() {
        return None;
    }
    let package = serde_json::from_str::<serde_json::Value>(&project.read("package.json")).unwrap_or_default();
    let migrates = |script: &str| {
        let command = package["scripts"][script].as_str().unwrap_or_default();
        command.contains("migrate") || command.contains("db push")
    };
    let has_migrations = project.paths().any(|path| path.starts_with("prisma/migrations/"));
    let command = if has_migrations {
        "prisma migrate deploy"
    } else {
        "prisma db push"
    };
    Some(Conventions {
        is_application: true,
        database: Database::named_in(&schema, r#"datasource\s+\w+\s*\{[^}]*provider\s*=\s*"(\w+)""#),
        migration: (!migrates("pretest") && !migrates("test")).then(|| command.to_owned()),
        variables: Variables::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the database, the migration and the variables on one line.
    fn describe(files: &[(&str, &str)], exported: &[(&str, &str)]) -> String {
        let files = BTreeMap::from_iter(files.iter().copied());
        let project = ProjectFiles {
            directory: "",
            tree: &files.keys().copied().collect(),
            read_file: &|path| files.get(path).copied().unwrap_or_default().to_owned(),
        };
        let exported = exported
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        let found = conventions(&project, &exported.collect());
        let database = found.database.map(|database| format!("{database:?}"));
        let variables = found.variables.iter().map(|(name, value)| format!("{name}={value}"));
        Vec::from_iter(database.into_iter().chain(found.migration).chain(variables)).join("; ")
    }

    #[test]
    fn tables_are_made_only_where_the_tests_do_not_make_them() {
        let alembic = ("alembic.ini", "sqlalchemy.url = postgresql+psycopg://db/app");
        let prisma = (
            "prisma/schema.prisma",
            "generator client {\n provider = \"js\"\n}\ndatasource db {\n provider = \"mysql\"\n}",
        );
        let artisan = ("artisan", "");
        let refreshed = "class A {\n    use RefreshDatabase;\n}";
        let only_imported = "// use Illuminate\\RefreshDatabase;\nuse Illuminate\\RefreshDatabase;";
        for (files, expected) in [
            (&[alembic][..], "Postgres; alembic upgrade head"),
            (
                &[alembic, ("tests/conftest.py", "Base.metadata.create_all(e)")],
                "Postgres",
            ),
            (&[prisma], "Mysql; prisma db push"),
            (
                &[prisma, ("prisma/migrations/1/migration.sql", "")],
                "Mysql; prisma migrate deploy",
            ),
            (
                &[
                    prisma,
                    ("package.json", r#"{"scripts": {"pretest": "prisma migrate reset"}}"#),
                ],
                "Mysql",
            ),
            (&[artisan, ("tests/Feature/ATest.php", refreshed)], ""),
            (
                &[artisan, ("tests/Feature/ATest.php", only_imported)],
                "php artisan migrate --force",
            ),
            (
                &[
                    ("config/application.rb", ""),
                    ("config/database.yml", "a:\n  adapter: trilogy"),
                    ("db/schema.rb", ""),
                ],
                "Mysql; bundle exec rake db:create db:schema:load; RAILS_ENV=test",
            ),
        ] {
            assert_eq!(describe(files, &[]), expected, "{files:?}");
        }
    }

    #[test]
    fn a_project_that_can_do_without_a_server_names_no_database() {
        let postgres = "'ENGINE': 'django.db.backends.postgresql',";
        let either = format!("{postgres}\n'ENGINE': 'django.db.backends.sqlite3',");
        let django = |settings| describe(&[("manage.py", "import django"), ("shop/settings.py", settings)], &[]);
        assert_eq!([django(postgres), django(&either)], ["Postgres", ""]);
    }

    #[test]
    fn exported_values_do_not_displace_those_of_the_test_runner() {
        let phpunit = r#"<phpunit><php><env name="APP_ENV" value="testing"/><env name="CACHE" value="array"/>
                         <!-- <env name="DB_CONNECTION" value="sqlite"/> --></php></phpunit>"#;
        let files = [
            ("artisan", ""),
            ("phpunit.xml", phpunit),
            ("tests/Pest.php", "uses(RefreshDatabase::class);"),
        ];
        let exported = [
            ("APP_ENV", "local"),
            ("APP_KEY", ""),
            ("DB_CONNECTION", "pgsql"),
            ("NODE_ENV", "development"),
        ];
        assert_eq!(
            describe(&files, &exported),
            format!("Postgres; APP_ENV=testing; APP_KEY={STAND_IN_SECRET}; NODE_ENV=test")
        );
    }
}
