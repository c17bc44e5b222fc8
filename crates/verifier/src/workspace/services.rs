//! Services start inside the sandbox before each script, and end with it.

use prosecute_protocol::text::shell_word;
use prosecute_repo::{Project, Service};

use super::{OWN, Workspace, in_directory};
use crate::sandbox::{MARKS, Observed, TREE};
use crate::{Lack, Verifier, VerifierError};

const NOT_STARTED: &str = "service-failed";
/// Tenths of a second.
const READY_TRIES_MAX: u32 = 300;
/// Debian and Red Hat keep the server's programs off the search path.
const FIND_POSTGRES: &str =
    "for bin in /usr/lib/postgresql/*/bin /usr/pgsql-*/bin; do [ -x \"$bin/initdb\" ] && PATH=$bin:$PATH; done\n";

pub(super) fn install(
    workspace: &mut Workspace,
    verifier: &Verifier,
    projects: &[Project],
) -> Result<(), VerifierError> {
    let log = "\"$TMPDIR/.service-log\"";
    let give_up = format!("{{ cat {log}; : >'{MARKS}/{NOT_STARTED}'; exit 1; }}");
    if projects.iter().any(|project| project.services.contains(&Service::Postgres)) {
        let data = shell_word(&format!("{TREE}/{OWN}/postgres"));
        // Left to itself, initdb picks a kind of shared memory that Landlock denies, and before 16 has no flag for it.
        let create = format!(
            "{FIND_POSTGRES}share=$(initdb --show -D . 2>&1 | sed -n 's/^share_path=//p')\n\
             mkdir \"$TMPDIR/share\" && cp \"${{share:?initdb was not found}}\"/*.* \"$TMPDIR/share\"\n\
             echo 'dynamic_shared_memory_type = mmap' >>\"$TMPDIR/share/postgresql.conf.sample\"\n\
             initdb -L \"$TMPDIR/share\" --no-sync -A trust -U postgres -E UTF8 --wal-segsize=1 -D {OWN}/postgres"
        );
        let created = workspace.run_in_place(verifier, &create, &[], false)?;
        if !created.passed() {
            let remedy = "install the server, as with `apt install postgresql`";
            return Err(
                Lack::new(format!("the service postgres cannot be created ({})", created.gist()), remedy).into()
            );
        }
        // Its socket is in the run's own directory, which works also where the sandbox has no loopback.
        workspace.before += &format!(
            "{FIND_POSTGRES}export PGHOST=\"$TMPDIR\" PGUSER=postgres DATABASE_URL=\"postgresql:///postgres?host=$TMPDIR&user=postgres\"\n\
             pg_ctl start --wait -D {data} -o \"-F -k '$TMPDIR' -h '$PROSECUTE_LOOPBACK' \
             -c shared_buffers=16MB\" >{log} 2>&1 || {give_up}\n"
        );
        workspace.after += &format!("pg_ctl stop -m immediate -D {data} >/dev/null 2>&1\n");
    }
    for (project, service) in projects.iter().flat_map(|project| project.services.iter().map(move |it| (project, it))) {
        if let Service::Command { start, ready } = service {
            let (start, ready) = (in_directory(&project.path, start), in_directory(&project.path, ready));
            workspace.before += &format!(
                "({start} || : >\"$TMPDIR/.service-ended\") >>{log} 2>&1 &\ntries=0\nuntil ({ready}) >/dev/null 2>&1; do\n\
                 tries=$((tries + 1))\n[ $tries -lt {READY_TRIES_MAX} ] && [ ! -e \"$TMPDIR/.service-ended\" ] || {give_up}\n\
                 sleep 0.1\ndone\n"
            );
        }
    }
    Ok(())
}

/// A run whose service did not start says nothing of the code.
pub(super) fn check(observed: Observed) -> Result<Observed, VerifierError> {
    if observed.left(NOT_STARTED) {
        let remedy = "install it, or mend `services` in prosecute.toml";
        return Err(Lack::new(format!("a service did not start ({})", observed.gist()), remedy).into());
    }
    Ok(observed)
}
