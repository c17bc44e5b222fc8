//! Services start inside the sandbox before each script, and end with it.

use prosecute_protocol::text::shell_word;
use prosecute_repo::{Project, Service};

use super::{Access, STATE_DIRECTORY, Workspace, in_directory};
use crate::sandbox::{MARKS, Observed, TREE};
use crate::{EnvironmentProblem, Verifier, VerifierError};

/// The mark that a run leaves if a service did not start.
const NOT_STARTED: &str = "service-failed";
/// The most times that a service is asked whether it is ready. It is asked ten times a second.
const READY_TRIES_MAX: u32 = 300;
/// Debian and Red Hat keep the server's programs off the search path.
const FIND_POSTGRES: &str =
    "for bin in /usr/lib/postgresql/*/bin /usr/pgsql-*/bin; do [ -x \"$bin/initdb\" ] && PATH=$bin:$PATH; done\n";

/// Gives the workspace the shell text that starts and stops the services of its projects.
pub(super) fn install(
    workspace: &mut Workspace,
    verifier: &Verifier,
    projects: &[Project],
) -> Result<(), VerifierError> {
    let log = "\"$TMPDIR/.service-log\"";
    let give_up = format!("{{ cat {log}; : >'{MARKS}/{NOT_STARTED}'; exit 1; }}");
    if projects
        .iter()
        .any(|project| project.services.contains(&Service::Postgres))
    {
        let data = shell_word(&format!("{TREE}/{STATE_DIRECTORY}/postgres"));
        // By default, initdb picks a kind of shared memory that Landlock denies. Before PostgreSQL 16 no flag changes
        // that, so the setting goes into a copy of initdb's template files.
        let create = format!(
            "{FIND_POSTGRES}share=$(initdb --show -D . 2>&1 | sed -n 's/^share_path=//p')\n\
             mkdir \"$TMPDIR/share\" && cp \"${{share:?initdb was not found}}\"/*.* \"$TMPDIR/share\"\n\
             echo 'dynamic_shared_memory_type = mmap' >>\"$TMPDIR/share/postgresql.conf.sample\"\n\
             initdb -L \"$TMPDIR/share\" --no-sync -A trust -U postgres -E UTF8 --wal-segsize=1 -D {STATE_DIRECTORY}/postgres"
        );
        let created = workspace.run_in_place(verifier, &create, &Access::default())?;
        if !created.passed() {
            let remedy = "install the server, as with `apt install postgresql`";
            return Err(EnvironmentProblem::new(
                format!("the service postgres cannot be created ({})", created.summary()),
                remedy,
            )
            .into());
        }
        // The server's socket is in the run's own directory, which works also where the sandbox has no loopback.
        workspace.start_services += &format!(
            "{FIND_POSTGRES}export PGHOST=\"$TMPDIR\" PGUSER=postgres DATABASE_URL=\"postgresql:///postgres?host=$TMPDIR&user=postgres\"\n\
             pg_ctl start --wait -D {data} -o \"-F -k '$TMPDIR' -h '$PROSECUTE_LOOPBACK' \
             -c shared_buffers=16MB\" >{log} 2>&1 || {give_up}\n"
        );
        workspace.stop_services += &format!("pg_ctl stop -m immediate -D {data} >/dev/null 2>&1\n");
    }
    for project in projects {
        for service in &project.services {
            let Service::Command { start, ready } = service else {
                continue;
            };
            let start = in_directory(&project.path, start);
            let ready = in_directory(&project.path, ready);
            workspace.start_services += &format!(
                "({start} || : >\"$TMPDIR/.service-ended\") >>{log} 2>&1 &\ntries=0\nuntil ({ready}) >/dev/null 2>&1; do\n\
                 tries=$((tries + 1))\n[ $tries -lt {READY_TRIES_MAX} ] && [ ! -e \"$TMPDIR/.service-ended\" ] || {give_up}\n\
                 sleep 0.1\ndone\n"
            );
        }
    }
    Ok(())
}

/// Fails if a service did not start, since such a run says nothing of the code.
pub(super) fn check(observed: Observed) -> Result<Observed, VerifierError> {
    if observed.has_mark(NOT_STARTED) {
        let remedy = "install it, or mend `services` in prosecute.toml";
        return Err(
            EnvironmentProblem::new(format!("a service did not start ({})", observed.summary()), remedy).into(),
        );
    }
    Ok(observed)
}
