#!/bin/sh
# Runs MariaDB or MySQL on 127.0.0.1:3306. MariaDB accepts any user and password. MySQL has no such mode, so it accepts
# only the accounts that the project's variables name.
# shellcheck disable=SC2154 # common.sh sets $step and $data.

PATH=$PATH:/usr/sbin:/usr/libexec
daemon=$(first_installed mariadbd mysqld)
client=$(first_installed mariadb mysql)
small='--innodb-buffer-pool-size=16M --innodb-log-file-size=4M --innodb-flush-log-at-trx-commit=0 --innodb-use-native-aio=0'

is_mariadb() {
    "$daemon" --version | grep -q MariaDB
}

as_administrator() {
    MYSQL_PWD='' "$client" --no-defaults --protocol=tcp --host=127.0.0.1 --port=3306 --user=prosecute "$@"
}

# Prints the statements that create the project's databases, and for MySQL its users.
statements() {
    has_users=yes
    ! is_mariadb || has_users=
    {
        echo "root:${MYSQL_ROOT_PASSWORD-}:test"
        echo "${MYSQL_USER-${MARIADB_USER-}}:${MYSQL_PASSWORD-}:${MYSQL_DATABASE-${MARIADB_DATABASE-}}"
        accounts_in_urls mysql
        accounts_in_urls mariadb
    } | while IFS=: read -r user password database; do
        [ -z "$database" ] || echo "CREATE DATABASE IF NOT EXISTS \`$database\`;"
        if [ -n "$user" ] && [ -n "$has_users" ]; then
            echo "CREATE USER IF NOT EXISTS '$user'@'localhost'; GRANT ALL ON *.* TO '$user'@'localhost';"
            [ -z "$password" ] || echo "ALTER USER '$user'@'localhost' IDENTIFIED BY '$password';"
        fi
    done
}

# shellcheck disable=SC2086 # Each word of $small and $access is one option.
case $step in
create)
    [ ! -d "$data" ] || exit 0
    if is_mariadb; then
        "$(first_installed mariadb-install-db mysql_install_db)" --no-defaults --datadir="$data" --force $small
    else
        echo "CREATE USER prosecute@localhost; GRANT ALL ON *.* TO prosecute@localhost WITH GRANT OPTION;" >"$TMPDIR/first.sql"
        "$daemon" --no-defaults --initialize-insecure --datadir="$data" --init-file="$TMPDIR/first.sql" $small
    fi
    ;;
start)
    if ! as_administrator --execute 'SELECT 1' >/dev/null 2>&1; then
        access=--mysqlx=OFF
        ! is_mariadb || access=--skip-grant-tables
        "$daemon" --no-defaults --datadir="$data" --bind-address=127.0.0.1 --port=3306 --socket= --tmpdir="$TMPDIR" \
            --character-set-server=utf8mb4 $access $small &
        await $! as_administrator --execute 'SELECT 1'
    fi
    statements | as_administrator
    ;;
esac
