#!/bin/sh
# Runs before every command in the sandbox, and tells the JVM and its build tools where their directories are.

# Packages are in the user's own directories, unless a set-up has downloaded them.
java_downloads=${JAVA_DOWNLOADS:-$HOME}
maven_repository=$java_downloads/.m2/repository
if [ -n "${JAVA_OFFLINE-}" ] && [ ! -d "$maven_repository" ] && [ -d /usr/share/maven-repo ]; then
    maven_repository=/usr/share/maven-repo
fi

# The JVM ignores HOME and TMPDIR. This variable also reaches the JVMs that a build tool starts for its tests.
JAVA_TOOL_OPTIONS=$(printf '"-D%s" ' "user.home=$HOME" "java.io.tmpdir=$TMPDIR" "maven.repo.local=$maven_repository")${JAVA_TOOL_OPTIONS-}
export JAVA_TOOL_OPTIONS
export MAVEN_USER_HOME="$java_downloads/.m2"

# Maven's global settings may hold passwords and are not lent, but Maven fails if it cannot read them. So it is given an
# empty file instead, through .mavenrc, which is the one place where every version takes further arguments.
echo '<settings/>' >"$TMPDIR/.maven-settings.xml"
echo "set -- --global-settings '$TMPDIR/.maven-settings.xml' ${JAVA_OFFLINE:+--offline} \"\$@\"" >"$HOME/.mavenrc"

# Gradle must be able to write to its home, so outside a set-up that home only refers to the downloads.
if [ -z "${JAVA_OFFLINE-}" ]; then
    export GRADLE_USER_HOME="$java_downloads/.gradle"
else
    if [ -d "$java_downloads/.gradle/caches/modules-2" ]; then
        export GRADLE_RO_DEP_CACHE="$java_downloads/.gradle/caches"
    fi
    # The wrapper takes a lock beside its distribution, and so needs a real directory there.
    for gradle_part in "$java_downloads"/.gradle/wrapper/dists/*/*/*.ok "$java_downloads"/.gradle/wrapper/dists/*/*/*/ \
        "$java_downloads"/.gradle/jdks/*/; do
        gradle_part=${gradle_part%/}
        gradle_link=$GRADLE_USER_HOME/${gradle_part#"$java_downloads"/.gradle/}
        if [ -e "$gradle_part" ] && [ ! -e "$gradle_link" ]; then
            mkdir -p "${gradle_link%/*}" && ln -sfn "$gradle_part" "$gradle_link"
        fi
    done
fi
