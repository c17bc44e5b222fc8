//! Tells what a command in a CI job is for.

use std::sync::LazyLock;

use regex::Regex;

use crate::patterns::compile;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The command runs tests. End-to-end tests in a browser do not count.
    RunsTests,
    /// The command makes the tables of a database, or fills them.
    PreparesDatabase,
    Other,
}

/// Commands that may mention tests or migrations, but run neither.
const UNRELATED: &str = concat!(
    r"^(sudo|echo|printf|cp|mv|rm|ln|mkdir|cat|sed|grep|chmod|curl|wget|git|test|\[|psql|createdb|mysql|mariadb)\s",
    r"|\s(install|add|get|sync)(\s|$)|makemigrations|--check\b|rollback|downgrade|\sdown\b|migrate[: ](status|diff)",
    r"|e2e|playwright|cypress|dusk|test:system|\b(lint|ruff|mypy|flake8|rubocop|eslint)\b",
);
const PREPARES_DATABASE: &str = concat!(
    r"\balembic\b.*\bupgrade\b|\bflask db upgrade\b|\bprisma (generate|db)\b|\bmanage\.py loaddata\b",
    r"|\b(goose|dbmate)\b.*\bup\b|\bdb[:-](create|setup|prepare|push|reset|schema:load|structure:load|test:prepare)",
    r"|\bdoctrine:(schema|fixtures|database):|(\b|_)(migrate|seed)\b",
);
const RUNS_TESTS: &str = concat!(
    r"\b(pytest|unittest|tox|nox|rspec|phpunit|paratest|pest|jest|vitest|mocha|ctest|gotestsum|nextest)\b",
    r"|\b(npm|pnpm|yarn|bun|node|go|cargo|make|just|task|mvnw?|gradlew?|rake|rails|artisan|manage\.py|composer|meson)\s",
    r"(.*[\s:_-])?(tests?|spec|verify)\b|^((ba)?sh )?\S*/(\S*[_-])?tests?([_.-]\S*)?(\s|$)",
);

/// Returns the purpose of one simple command, which has no variables in front of it.
pub fn purpose(command: &str) -> Purpose {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| [UNRELATED, PREPARES_DATABASE, RUNS_TESTS].map(compile));
    static SEED_OPTION: LazyLock<Regex> = LazyLock::new(|| compile(r"\s--?[\w-]*(seed|migrate)\b"));
    let [unrelated, prepares_database, runs_tests] = &*PATTERNS;
    let command = without_environment_runner(command);
    if unrelated.is_match(command) {
        Purpose::Other
    } else if prepares_database.is_match(&SEED_OPTION.replace_all(command, "")) {
        Purpose::PreparesDatabase
    } else if runs_tests.is_match(command) {
        Purpose::RunsTests
    } else {
        Purpose::Other
    }
}

/// Removes a prefix such as `uv run`, which only puts the project's own programs on PATH. The sandbox does that itself.
pub fn without_environment_runner(command: &str) -> &str {
    let runners = ["uv run ", "poetry run ", "pipenv run ", "pdm run "];
    let rest = runners.iter().find_map(|runner| command.strip_prefix(runner));
    rest.filter(|rest| !rest.starts_with('-')).unwrap_or(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_told_by_what_it_does_and_not_by_a_word_that_it_mentions() {
        let check = |expected, commands: &[&str]| {
            for command in commands {
                assert_eq!(purpose(command), expected, "{command}");
            }
        };
        check(
            Purpose::RunsTests,
            &[
                "uv run bash scripts/tests-start.sh",
                "coverage run manage.py test",
                "bundle exec rspec --seed 1",
                "make integration-test",
                "npm run test:unit",
                "./mvnw -B verify",
            ],
        );
        check(
            Purpose::PreparesDatabase,
            &[
                "bin/rails db:test:prepare",
                "poetry run alembic -c test.ini upgrade head",
                "php artisan migrate --seed --env=test",
                "npm run db:seed",
            ],
        );
        check(
            Purpose::Other,
            &[
                "pip install pytest",
                "cp .env.test .env",
                "go install example.org/migrate@latest",
                "python manage.py makemigrations",
                "yarn test-e2e",
                "uv run ruff check tests",
            ],
        );
    }
}
