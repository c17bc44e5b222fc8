//! Starts a project's services inside the sandbox before each script, and stops them after it.
//!
//! Each built-in service is a shell script in `services/`, which takes a step (`create`, `start` or `stop`) and the
//! directory for the service's data.

use prosecute_protocol::text::shell_word;
use prosecute_repo::{Project, Service};

use super::{Access, STATE_DIRECTORY, Workspace, in_directory};
use crate::{EnvironmentProblem, Verifier, VerifierError};

/// The most times that a service is asked whether it is ready. It is asked ten times a second.
const READY_TRIES_MAX: u32 = 300;

struct BuiltIn {
    name: &'static str,
    script: &'static str,
    /// The variables that tell programs where the service is. A project's own variables replace them.
    variables: &'static [(&'static str, &'static str)],
    /// The package that has the server, in Debian.
    package: &'static str,
}

const POSTGRES: BuiltIn = BuiltIn {
    name: "postgres",
    script: include_str!("../../services/postgres.sh"),
    variables: &[
        ("DATABASE_URL", "postgresql://postgres:postgres@127.0.0.1:5432/postgres"),
        ("PGHOST", "127.0.0.1"),
        ("PGUSER", "postgres"),
    ],
    package: "postgresql",
};
const MYSQL: BuiltIn = BuiltIn {
    name: "mysql",
    script: include_str!("../../services/mysql.sh"),
    variables: &[
        ("DATABASE_URL", "mysql://root@127.0.0.1:3306/test"),
        ("MYSQL_HOST", "127.0.0.1"),
    ],
    package: "mariadb-server",
};
const REDIS: BuiltIn = BuiltIn {
    name: "redis",
    script: include_str!("../../services/redis.sh"),
    variables: &[("REDIS_URL", "redis://127.0.0.1:6379/0")],
    package: "redis-server",
};

impl BuiltIn {
    fn of(service: &Service) -> Option<&'static Self> {
        match service {
            Service::Postgres => Some(&POSTGRES),
            Service::Mysql => Some(&MYSQL),
            Service::Redis => Some(&REDIS),
            Service::Command { .. } => None,
        }
    }

    /// Returns the command for one step of the service's script. The command must run at the top of the tree.
    fn command(&self, step: &str) -> String {
        let script = [include_str!("../../services/common.sh"), self.script].concat();
        let data = format!("\"$PWD/{STATE_DIRECTORY}/{}\"", self.name);
        format!("sh -c {} {} {step} {data}", shell_word(&script), self.name)
    }
}

/// Creates the data directory of each built-in service. Returns a problem if that fails, as it does when the server is
/// not installed.
pub(super) fn create(
    workspace: &Workspace,
    verifier: &Verifier,
    project: &Project,
) -> Result<Option<EnvironmentProblem>, VerifierError> {
    for service in project.services.iter().filter_map(BuiltIn::of) {
        let _activity = verifier.activities.begin(format!("the service {}", service.name));
        let created = workspace.run_in_place(verifier, &service.command("create"), &Access::default())?;
        if !created.passed() {
            let what = format!("the service {} cannot be created", service.name);
            let remedy = format!("install the server, as with `apt install {}`", service.package);
            return Ok(Some(EnvironmentProblem::of_run(&what, &created, remedy)));
        }
    }
    Ok(None)
}

/// Shell text that exports the variables of the project's services. The first database gives `DATABASE_URL`.
pub(super) fn exports(project: &Project) -> String {
    let services = project.services.iter().rev().filter_map(BuiltIn::of);
    let variables = services.flat_map(|service| service.variables);
    variables
        .map(|(name, value)| format!("export {name}={value}\n"))
        .collect()
}

/// Returns a command that starts the service and waits for it, and that fails if the service does not get ready. If
/// another project has started a built-in service already, the command only adds this project's users and databases.
pub(super) fn start(service: &Service, project: &Project) -> String {
    let Service::Command { start, ready } = service else {
        return BuiltIn::of(service)
            .map(|built_in| built_in.command("start"))
            .unwrap_or_default();
    };
    let start = in_directory(&project.path, start);
    let ready = in_directory(&project.path, ready);
    format!(
        "ended=$(mktemp)\n\
         ({start} || echo failed >\"$ended\") &\n\
         tries=0\n\
         until ({ready}) >/dev/null 2>&1; do\n\
         tries=$((tries + 1))\n\
         [ $tries -lt {READY_TRIES_MAX} ] && [ ! -s \"$ended\" ] || exit 1\n\
         sleep 0.1\n\
         done"
    )
}

/// Shell text that stops the project's built-in services. A killed PostgreSQL would leave its shared memory behind.
pub(super) fn stop(project: &Project) -> String {
    let services = project.services.iter().filter_map(BuiltIn::of);
    services
        .map(|service| format!("{} >/dev/null 2>&1\n", service.command("stop")))
        .collect()
}
