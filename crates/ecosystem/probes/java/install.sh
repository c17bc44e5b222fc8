#!/bin/sh
# Hooks the probes into Maven and Gradle through their start-up files. A wrapper on PATH would miss ./mvnw and
# ./gradlew.
# shellcheck disable=SC2154 # The verifier sets $probes.

# Maven's launcher loads this file, with its own path in $0.
cat >>"$HOME/.mavenrc" <<END
case \${PROSECUTE_RESULTS:+" \$* "} in *[\ :]test\ * | *[\ :]integration-test\ * | *\ package\ * | *\ verify\ * | *\ install\ *)
    exec /bin/sh "$probes/maven.sh" "\$0" "\$@"
esac
END

mkdir -p "$GRADLE_USER_HOME/init.d"
cp "$probes/results.gradle" "$GRADLE_USER_HOME/init.d/"
# Gradle allows no listeners in a build whose configuration it caches. These settings override the project's.
printf 'org.gradle.%s=false\n' configuration-cache unsafe.configuration-cache unsafe.isolated-projects \
    >>"$GRADLE_USER_HOME/gradle.properties"
