#!/bin/sh
# Stands in for git. The first call from inside the tree makes a repository, with one commit of the tree as it is then.
own_directory=${0%/*}
tree=${own_directory%/*/*}

git=
IFS=:
for directory in $PATH; do
    if [ -z "$git" ] && [ "$directory" != "$own_directory" ] && [ -x "$directory/git" ]; then
        git=$directory/git
    fi
done

# The repository is made elsewhere and then moved, so that calls at the same time do not meet half of one.
make_repository() (
    GIT_DIR=$(mktemp -d "$own_directory/new.XXXXXX") || exit
    export GIT_DIR GIT_WORK_TREE="$tree" GIT_AUTHOR_DATE=2000-01-01T00:00Z GIT_COMMITTER_DATE=2000-01-01T00:00Z
    cd "$tree" || exit
    "$git" -c init.defaultBranch=main init --template= &&
        "$git" config --unset core.worktree
    mkdir -p "$GIT_DIR/info" && echo /.prosecute >"$GIT_DIR/info/exclude"
    "$git" -c core.compression=0 add --all
    "$git" -c user.name=prosecute -c user.email=prosecute@localhost commit --allow-empty --no-verify --message Tree &&
        mv -T "$GIT_DIR" .git
)

case $(pwd -P)/ in "$tree"/*)
    [ -e "$tree/.git" ] || make_repository >/dev/null 2>&1 </dev/null
    ;;
esac
exec "${git:-/usr/bin/git}" "$@"
