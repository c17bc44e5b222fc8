//! Tests projects in Ruby. No Gemfile here has a source, so Bundler never asks a server for a gem.

use super::shop::{assert_defect_is_verified, assert_only_new_failure_is_red, probe, shop};
use crate::support::*;

const SOURCE: &str = "lib/shop.rb";
const SHOP: (&str, &str) = (
    SOURCE,
    "module Shop\n  def self.free?(total)\n    total >= 50\n  end\nend\n",
);
/// Like most gemspecs, this one asks git for its files, although a tree in the sandbox is no repository.
const GEMSPEC: (&str, &str) = (
    "shop.gemspec",
    "Gem::Specification.new('shop', '1.0') do |gem|
       gem.summary = gem.author = 'shop'
       gem.files = `git ls-files -z`.split(\"\\0\")
     end",
);
const RAKEFILE: (&str, &str) = ("Rakefile", "require 'rake/testtask'\nRake::TestTask.new\n");
const IGNORED: (&str, &str) = (".gitignore", "/.bundle\n/vendor/bundle\n");

/// Packs the installed gems that are named after this script into `vendor/cache`, and locks them.
const PACK_GEMS: &str = r#"mkdir -p vendor/cache && ruby -rrubygems/package -e '
    cache = File.expand_path("vendor/cache")
    ARGV.map { |name| Gem::Specification.find_by_name(name) }.each do |gem|
      Dir.chdir(gem.full_gem_path) do
        gem.files = Dir["{lib,exe}/**/*"]
        gem.extra_rdoc_files = gem.test_files = gem.cert_chain = []
        gem.executables = gem.executables.select { |name| File.file?(File.join(gem.bindir, name)) }
        Gem::Package.build(gem, true, false, File.join(cache, gem.file_name))
      end
    end'"#;

fn run_script(project: &Project, script: &str) {
    Outcome::of(project.program("sh").args(["-ec", script])).exits(0);
}

#[test]
fn minitest_under_rake_is_compared_test_by_test() {
    let tests = "require 'minitest/autorun'
        require 'shop'
        describe Shop do
          it('is old') { flunk }
          it('is free') { assert Shop.free?(50) }
          it('is cheap') { refute Shop.free?(1) }
          it('is later') { skip }
        end";
    let project = shop(&[
        SHOP,
        GEMSPEC,
        RAKEFILE,
        ("Gemfile", "gemspec\ngem 'minitest'\ngem 'rake'\n"),
        ("test/test_broken.rb", "require 'gone'\n"),
        ("test/test_shop.rb", tests),
    ]);
    // The new test changes the numbers by which Minitest names the others.
    project.replace("test/test_shop.rb", "do\n", "do\n          it('is new') { skip }\n");
    let old = ["Shop: is old", "test/test_broken.rb"];
    assert_only_new_failure_is_red(&project, &["--sandbox", "landlock"], SOURCE, "Shop: is free", &old);
}

#[test]
fn test_unit_without_bundler_or_rake_is_compared_test_by_test() {
    let tests = "require 'test/unit'
        require 'shop'
        class ShopTest < Test::Unit::TestCase
          def test_old; raise 'old'; end
          def test_free; assert Shop.free?(50); end
          def test_cheap; assert !Shop.free?(1); end
          def test_later; omit; end
        end";
    let project = shop(&[
        SHOP,
        GEMSPEC,
        ("test/broken_test.rb", "def (\n"),
        ("test/shop_test.rb", tests),
    ]);
    let old = ["ShopTest: test_old", "test/broken_test.rb"];
    assert_only_new_failure_is_red(&project, &[], SOURCE, "ShopTest: test_free", &old);
}

#[test]
fn rspec_is_set_up_from_the_lock_file_and_compared_test_by_test() {
    let specs = "require 'shop'
        RSpec.describe Shop do
          it { expect(1).to eq(2) }
          it('is free') { expect(Shop.free?(50)).to be(true) }
          it('is cheap') { expect(Shop.free?(1)).to be(false) }
        end";
    let project = shop(&[
        SHOP,
        IGNORED,
        (".rspec", "--fail-fast\n"),
        (
            "Gemfile",
            "gem 'rspec-core', group: :test\ngem 'rspec-expectations', group: :test\n",
        ),
        ("spec/broken_spec.rb", "require 'gone'\n"),
        ("spec/shop_spec.rb", specs),
    ]);
    let gems = "rspec-core rspec-expectations rspec-support diff-lcs";
    run_script(&project, &format!("{PACK_GEMS} {gems} && bundle lock --local"));
    commit_to_main(&project);
    let old = ["Shop: it { expect(1).to eq(2) }", "spec/broken_spec.rb"];
    assert_only_new_failure_is_red(&project, &["--setup-network"], SOURCE, "Shop: is free", &old);
}

/// Makes the working tree a part of base.
fn commit_to_main(project: &Project) {
    project.commit("Lock the gems");
    project.git(&["branch", "--force", "main"]);
}

#[test]
fn a_defect_is_verified_with_the_users_bundle_and_without_the_passwords_in_its_settings() {
    let gemfile = ("Gemfile", "gemspec\ngem 'diff-lcs'\ngem 'rake', group: :release\n");
    let project = shop(&[
        SHOP,
        GEMSPEC,
        gemfile,
        (".gitignore", "/.bundle\n/vendor/bundle\n/vendor/cache\n"),
    ]);
    let settings = "---\nBUNDLE_PATH: vendor/bundle\nBUNDLE_WITHOUT: release\nBUNDLE_GEMS__EXAMPLE__COM: me:hunter2\n";
    project.write(".bundle/config", settings);
    run_script(
        &project,
        &format!("{PACK_GEMS} diff-lcs rake && bundle install --local"),
    );
    commit_to_main(&project);
    let script = "bundle config | grep -e hunter2 -e example && exit 0
        bundle exec gem contents diff-lcs | grep -q vendor/bundle || exit 0
        bundle exec ruby -rdiff/lcs -rshop -e 'abort \"pays\" unless Shop.free?(50)'";
    assert_defect_is_verified(&project, SOURCE, script);
}

#[test]
fn the_load_probe_tells_what_is_not_installed_from_what_is_broken() {
    let project = Project::bare();
    let loads = |content| {
        probe(
            &project,
            include_str!("../../crates/ecosystem/probes/ruby/loads.sh"),
            SOURCE,
            content,
        )
    };
    assert_eq!(loads(SHOP.1), "0 ");
    assert_eq!(loads("require 'gone'"), "86 the Ruby library `gone`");
    assert_eq!(loads("raise 'no key'"), "87 no key (RuntimeError)");
    project.write("Gemfile", "gem 'gone'");
    assert_eq!(loads(SHOP.1), "86 the gems of this project's Gemfile");
}
