#!/bin/sh
# Runs PostgreSQL on 127.0.0.1:5432. The server accepts any password.
# shellcheck disable=SC2154 # common.sh sets $step and $data.

# Debian and Red Hat keep the server's programs off the search path.
for directory in /usr/lib/postgresql/*/bin /usr/pgsql-*/bin; do
    [ ! -x "$directory/initdb" ] || PATH=$directory:$PATH
done

# The project's own variables, such as PGPORT, must not redirect the commands below.
accounts=$(
    accounts_in_urls postgres
    echo "${POSTGRES_USER-}::${POSTGRES_DB-${POSTGRES_USER-}}"
    echo "${PGUSER-}::${PGDATABASE-}"
)
unset PGDATABASE PGHOSTADDR PGOPTIONS PGSERVICE PGSSLMODE
export PGHOST=127.0.0.1 PGPORT=5432 PGUSER=postgres

case $step in
create)
    [ ! -d "$data" ] || exit 0
    first_installed initdb >/dev/null
    # By default, initdb picks a kind of shared memory that the built-in sandbox denies. Before PostgreSQL 16 no flag
    # changes that, so the setting goes into a copy of initdb's templates.
    share=$(initdb --show -D . 2>&1 | sed -n 's/^share_path=//p')
    mkdir "$TMPDIR/share"
    cp "$share"/*.* "$TMPDIR/share"
    printf '%s\n' "dynamic_shared_memory_type = mmap" "unix_socket_directories = ''" "shared_buffers = 16MB" \
        >>"$TMPDIR/share/postgresql.conf.sample"
    initdb -L "$TMPDIR/share" --no-sync --auth=trust --username=postgres --encoding=UTF8 --wal-segsize=1 -D "$data"
    ;;
start)
    if [ ! -e "$data/postmaster.pid" ]; then
        pg_ctl start --wait -D "$data" -o "-F -h 127.0.0.1 -p 5432"
    fi
    # A role or a database that exists already is no error, so psql goes on after a failed statement.
    echo "$accounts" | while IFS=: read -r user _ database; do
        [ -z "$user" ] || echo "CREATE ROLE \"$user\" SUPERUSER LOGIN;"
        [ -z "$database" ] || echo "CREATE DATABASE \"$database\";"
    done | psql --no-psqlrc --quiet postgres
    ;;
stop) pg_ctl stop --mode=immediate -D "$data" ;;
esac
