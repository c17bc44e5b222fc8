//! The containers that Compose and CI start, and the servers of the sandbox that can take their place.

use std::sync::LazyLock;

use prosecute_ecosystem::frameworks::Database;
use prosecute_ecosystem::paths::file_name;
use regex::Regex;
use serde_json::Value;

use super::variables::{Variables, with_defaults};
use super::yaml;

/// A server that the sandbox can start by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Server {
    Postgres,
    Mysql,
    Redis,
}

impl Server {
    /// Returns the server that a program, the scheme of a URL or a system service is named for.
    pub(super) fn named(name: &str) -> Option<Self> {
        match name.split(['+', '.', '@']).next()? {
            "postgres" | "postgresql" | "postgis" | "pgsql" | "pgvector" | "timescaledb" => Some(Self::Postgres),
            "mysql" | "mysql2" | "mariadb" | "percona" | "trilogy" => Some(Self::Mysql),
            "redis" | "valkey" => Some(Self::Redis),
            _ => None,
        }
    }

    /// Returns the server that an image runs. The image's whole name must match, since tools such as `redis-commander`
    /// and `postgres-exporter` are named after a server too.
    pub(super) fn of_image(image: &str) -> Option<Self> {
        let image = with_defaults(image);
        let name = file_name(&image).split(':').next()?;
        let endings = ["-server", "-stack", "-ha"];
        Self::named(endings.iter().fold(name, |name, ending| name.trim_end_matches(ending)))
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
            Self::Redis => "redis",
        }
    }

    pub(super) fn port(self) -> u16 {
        match self {
            Self::Postgres => 5432,
            Self::Mysql => 3306,
            Self::Redis => 6379,
        }
    }

    /// Returns the variables from which the sandbox makes a user and a database.
    pub(super) fn user_and_database_variables(self) -> Option<[&'static str; 2]> {
        match self {
            Self::Postgres => Some(["POSTGRES_USER", "POSTGRES_DB"]),
            Self::Mysql => Some(["MYSQL_USER", "MYSQL_DATABASE"]),
            Self::Redis => None,
        }
    }
}

impl From<Database> for Server {
    fn from(database: Database) -> Self {
        match database {
            Database::Postgres => Self::Postgres,
            Database::Mysql => Self::Mysql,
        }
    }
}

/// Something that runs beside the tests, in Compose or in CI.
#[derive(Debug, Clone, Default)]
pub(super) struct Container {
    /// The sandbox's server that can take this container's place, if there is one.
    pub(super) server: Option<Server>,
    /// The names by which other containers reach this one.
    pub(super) hosts: Vec<String>,
    /// The ports by which it is reached, from the host or from other containers.
    pub(super) ports: Vec<String>,
    pub(super) variables: Variables,
}

impl Container {
    /// Reads a service of Compose or of GitHub Actions. The two name only their variables differently.
    pub(super) fn read(name: &str, service: &Value, variables: Variables) -> Self {
        let aliases = yaml::entries(&service["networks"]).flat_map(|(_, network)| yaml::items(&network["aliases"]));
        let other_names = [&service["container_name"], &service["hostname"]]
            .into_iter()
            .chain(aliases);
        Self {
            server: yaml::short_or(service, "image").and_then(|image| Server::of_image(&image)),
            hosts: other_names.filter_map(yaml::scalar).chain([name.to_owned()]).collect(),
            ports: yaml::items(&service["ports"]).iter().flat_map(ports).collect(),
            variables,
        }
    }

    /// Returns the variables that name the server's user, password and database, as the official image spells them.
    pub(super) fn account(&self) -> Variables {
        static ACCOUNT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("^(POSTGRES_(USER|PASSWORD|DB)|MYSQL_(USER|PASSWORD|DATABASE))$").expect("a fixed pattern")
        });
        if self.server.is_none() {
            return Variables::new();
        }
        let official = |(name, value): (&String, &String)| (name.replace("MARIADB_", "MYSQL_"), value.clone());
        let variables = self.variables.iter().map(official);
        variables.filter(|(name, _)| ACCOUNT.is_match(name)).collect()
    }
}

/// Returns both ports of a mapping, such as `127.0.0.1:5433:5432/tcp`.
fn ports(mapping: &Value) -> Vec<String> {
    let text = with_defaults(&yaml::short_or(mapping, "published").unwrap_or_default());
    let parts = text.split([':', '/']).filter(|part| part.parse::<u16>().is_ok());
    parts.map(str::to_owned).collect()
}
