//! What is known of languages and tools that have no ecosystem yet, such as Java, Ruby and PHP.

use crate::names::{Names, VendorMarker};
use crate::patterns::Patterns;

pub(crate) fn unsupported_names() -> Names {
    Names {
        manifests: &[
            "Gemfile",
            "composer.json",
            "pom.xml",
            "build.gradle",
            "build.gradle.kts",
        ],
        lock_files: &[
            "Gemfile.lock",
            "Package.resolved",
            "Podfile.lock",
            "composer.lock",
            "flake.lock",
            "gradle.lockfile",
            "mix.lock",
            "packages.lock.json",
            "pubspec.lock",
        ],
        vendor_markers: &[VendorMarker {
            file: "composer/installed.json",
            directory: None,
        }],
        ..Names::default()
    }
}

pub(crate) fn unsupported_patterns() -> Patterns {
    Patterns {
        skips: &[r"@(Disabled|Ignore)\b"],
        lock_lines: &[
            // Elixir's Mix.
            r#"^  "(?<name>[^"]+)": \{:hex, [^,]+, "(?<version>[^"]+)""#,
            // Gradle.
            r"^(?<name>[^:\s]+:[^:\s]+):(?<version>[^=\s]+)=",
            // Ruby's Bundler.
            r"^    (?<name>\S+) \((?<version>[0-9][^)]*)\)$",
        ],
        checkers: &[
            "rspec|rubocop|minitest|phpunit|shellcheck",
            "(?:perl|ruby) +-w?cw?",
            "php +-l",
            "luac +-p",
            "(?:ba)?sh +-n",
        ],
        task_commands: &["make", "mvn", "gradle"],
        load_failures: &["error: cannot find symbol"],
        ..Patterns::default()
    }
}
