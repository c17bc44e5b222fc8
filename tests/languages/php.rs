//! Tests projects in PHP. Packagist is switched off in each, so Composer never asks a server for a package.

use serde_json::{Value, json};

use super::shop::{assert_defect_is_verified, assert_only_new_failure_is_red, probe, shop};
use crate::support::*;

const SOURCE: &str = "src/Shop.php";
const SHOP: &str = "<?php
class Shop
{
    public static function isFree(int $total): bool
    {
        return $total >= 50;
    }
}
";
const TESTS: &str = "<?php
class ShopTest extends PHPUnit\\Framework\\TestCase
{
    public function testOld(): void { $this->fail(); }
    public function testFree(): void { $this->assertTrue(Shop::isFree(50)); }
    public function testCheap(): void { $this->assertFalse(Shop::isFree(1)); }
    public function testLater(): void { $this->markTestSkipped(); }
}
";
const SETTINGS: &str = r#"<phpunit stopOnFailure="true">
    <testsuites><testsuite name="all"><directory>tests</directory></testsuite></testsuites>
</phpunit>"#;
/// The program of a package that stands for PHPUnit. It loads the project's autoloader, and then the system's PHPUnit.
const PHPUNIT: &str = "#!/usr/bin/env php
<?php
require $_composer_autoload_path;
require 'PHPUnit/Autoload.php';
exit(class_exists('PHPUnit\\TextUI\\Command')
    ? PHPUnit\\TextUI\\Command::main()
    : (new PHPUnit\\TextUI\\Application())->run($_SERVER['argv']));
";
const OLD_FAILURES: [&str; 2] = ["ShopTest: testOld", "tests/BrokenTest.php"];

/// Makes a shop with these fields in its composer.json, and runs Composer with these arguments before base is committed.
fn composer_shop(mut manifest: Value, files: &[(&str, &str)], arguments: &[&str]) -> Project {
    manifest["repositories"] = json!([{"type": "path", "url": "packages/*"}, {"packagist.org": false}]);
    manifest["require-dev"] = json!({"phpunit/phpunit": "9.0.0"});
    let manifest = manifest.to_string();
    let package = json!({"name": "phpunit/phpunit", "version": "9.0.0", "bin": ["phpunit"]}).to_string();
    let common = [
        (SOURCE, SHOP),
        (".gitignore", "/vendor\n"),
        ("composer.json", &manifest),
        ("packages/phpunit/composer.json", &package),
    ];
    let project = shop(&[files, &common].concat());
    project.write_executable("packages/phpunit/phpunit", PHPUNIT);
    Outcome::of(project.program("composer").arg("--no-interaction").args(arguments)).exits(0);
    project.commit("Lock the packages");
    project.git(&["branch", "--force", "main"]);
    project
}

#[test]
fn phpunit_is_set_up_from_the_lock_file_and_compared_test_by_test() {
    let files = [
        ("phpunit.xml.dist", SETTINGS),
        ("tests/BrokenTest.php", "<?php\nclass BrokenTest extends Gone {}\n"),
        ("tests/ShopTest.php", TESTS),
    ];
    let manifest = json!({"autoload": {"psr-4": {"": "src"}}});
    let project = composer_shop(manifest, &files, &["update", "--no-install", "--no-audit"]);
    assert_only_new_failure_is_red(
        &project,
        &["--setup-network"],
        SOURCE,
        "ShopTest: testFree",
        &OLD_FAILURES,
    );
}

#[test]
fn a_composer_script_is_compared_test_by_test_with_the_users_packages() {
    let files = [("tests/BrokenTest.php", "<?php )\n"), ("tests/ShopTest.php", TESTS)];
    let manifest = json!({
        "autoload": {"psr-4": {"": "src"}},
        "scripts": {"test": ["@lint", "@unit"], "lint": "exit 1", "unit": "@php vendor/bin/phpunit --stop-on-failure tests"},
    });
    let project = composer_shop(manifest, &files, &["update", "--no-audit"]);
    let old = [OLD_FAILURES[0], OLD_FAILURES[1], "`composer run-script lint`"];
    assert_only_new_failure_is_red(&project, &["--sandbox", "landlock"], SOURCE, "ShopTest: testFree", &old);
}

#[test]
fn a_defect_is_verified_with_a_class_that_the_users_class_map_lacks() {
    let project = composer_shop(
        json!({"autoload": {"classmap": ["src"]}}),
        &[],
        &["update", "--no-audit"],
    );
    project.write("src/Order.php", "<?php\nclass Order\n{\n    const TOTAL = 50;\n}\n");
    let script =
        r#"php -r 'require "vendor/autoload.php"; if (!Shop::isFree(Order::TOTAL)) { echo "pays"; exit(1); }'"#;
    assert_defect_is_verified(&project, SOURCE, script);
}

#[test]
fn the_load_probe_tells_what_is_not_installed_from_what_is_broken() {
    let project = Project::bare();
    let loads = |content| {
        probe(
            &project,
            include_str!("../../crates/ecosystem/probes/php/loads.sh"),
            SOURCE,
            content,
        )
    };
    assert_eq!(loads(SHOP), "0 ");
    assert_eq!(loads("<?php class A extends Gone {}"), "87 Class \"Gone\" not found");
    project.write("composer.json", "{}");
    assert_eq!(loads(SHOP), "86 the vendor directory of this project");
    project.write("vendor/autoload.php", "<?php class Gone {}");
    assert_eq!(loads("<?php class A extends Gone {}"), "0 ");
}
