//! Tests projects in Java. They use Debian's copies of JUnit and of Maven's plugins.

use serde_json::{Value, json};

use crate::support::*;

const SOURCE: &str = "core/src/main/java/Shop.java";
const SHOP: &str = "public class Shop {\n    public static boolean isFree(int total) {\n        \
                    return total >= 50;\n    }\n}\n";
const OLD_TEST: &str =
    "public class OldTest {\n    @org.junit.Test\n    public void old() { org.junit.Assert.fail(); }\n}\n";
const SHOP_TEST: &str = "public class ShopTest {\n    @org.junit.Test\n    \
                         public void free() { org.junit.Assert.assertTrue(Shop.isFree(50)); }\n}\n";
/// Each start of a build tool takes seconds, so these tests leave the building to the test command.
const RAILS_ONLY: &str = "[rails]\naudit_time = '0s'\n[[project]]\nbuild = 'true'\n";

fn pom(name: &str, rest: &str) -> String {
    format!(
        "<project><modelVersion>4.0.0</modelVersion>\
         <groupId>shop</groupId><artifactId>{name}</artifactId><version>1</version>{rest}</project>"
    )
}

fn dependency(group: &str, name: &str, version: &str) -> String {
    format!(
        "<dependencies><dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>\
         <version>{version}</version></dependency></dependencies>"
    )
}

/// Makes a build of two modules. `core` has the source and a test that has always failed. `app` depends on `core`, and
/// has the test `free`.
fn shop(build_files: &[(&str, &str)]) -> Project {
    let sources = [
        (SOURCE, SHOP),
        ("core/src/test/java/OldTest.java", OLD_TEST),
        ("app/src/test/java/ShopTest.java", SHOP_TEST),
    ];
    Project::with(&[&sources, build_files].concat())
}

fn maven_shop(policy: &str) -> Project {
    let top = format!(
        "<packaging>pom</packaging><modules><module>core</module><module>app</module></modules><properties>\
         <maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target>\
         </properties>{}",
        dependency("junit", "junit", "4.x")
    );
    let parent = "<parent><groupId>shop</groupId><artifactId>top</artifactId><version>1</version></parent>";
    let app = format!("{parent}{}", dependency("shop", "core", "1"));
    shop(&[
        ("prosecute.toml", policy),
        (".mvn/jvm.config", "-XX:TieredStopAtLevel=1"),
        ("pom.xml", &pom("top", &top)),
        ("core/pom.xml", &pom("core", parent)),
        ("app/pom.xml", &pom("app", &app)),
    ])
}

/// Breaks the test `free`, and asserts that it alone is blamed on the change.
#[track_caller]
fn assert_only_free_goes_red(project: &Project) {
    project.replace(SOURCE, ">= 50", "> 50");
    let report = project.call(&["rails", "--format", "json"]).exits(2).json();
    let tests: &Value = &report["rails"]["suites"][0]["tests"];
    assert_eq!(tests["red"], json!(["ShopTest: free"]), "{report}");
    assert_eq!(tests["red_on_base"], json!(["OldTest: old"]), "{report}");
}

#[test]
fn maven_names_the_test_that_goes_red_behind_a_failing_module() {
    assert_only_free_goes_red(&maven_shop(RAILS_ONLY));
}

#[test]
fn gradle_names_the_test_that_goes_red_behind_a_failing_module() {
    let build = "subprojects {\n  apply plugin: 'java'\n  \
                 dependencies { testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar') }\n}\n\
                 project(':app') { dependencies { implementation project(':core') } }\n";
    assert_only_free_goes_red(&shop(&[
        ("prosecute.toml", RAILS_ONLY),
        ("settings.gradle", "include 'core', 'app'\n"),
        ("build.gradle", build),
    ]));
}

/// The script also needs the JVM to have a home and a temporary directory that it may write to.
#[test]
fn a_finding_is_verified_with_the_classes_that_maven_builds() {
    let project = maven_shop("");
    project.replace(SOURCE, ">= 50", "> 50");
    let script = r#"cat >"$TMPDIR/Try.java" <<'END'
public class Try {
    public static void main(String[] arguments) throws Exception {
        java.io.File.createTempFile("try", "");
        new java.io.File(System.getProperty("user.home"), "try").createNewFile();
        System.out.println("free: " + Shop.isFree(50));
        System.exit(Shop.isFree(50) ? 0 : 1);
    }
}
END
java -XX:TieredStopAtLevel=1 -cp core/target/classes "$TMPDIR/Try.java""#;
    let model = Model {
        claims: vec![claim(SOURCE, "total > 50", "An order of 50 pays for shipping")],
        draft: json!({"script": script, "symptom": "free: false", "fix": edit(SOURCE, "> 50", ">= 50")}),
        ..Model::default()
    };
    let outcome = project.run(&model.serve(), &["--sandbox", "landlock", "--rails-command", "true"]);
    assert_eq!(outcome.exits(2).finding()["status"], "verified");
}
