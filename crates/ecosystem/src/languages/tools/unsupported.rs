//! What is known of languages and tools that have no ecosystem yet, such as Swift, Elixir and Perl.

use crate::names::Names;
use crate::patterns::Patterns;

pub(crate) fn unsupported_names() -> Names {
    Names {
        lock_files: &[
            "Package.resolved",
            "Podfile.lock",
            "flake.lock",
            "mix.lock",
            "packages.lock.json",
            "pubspec.lock",
        ],
        ..Names::default()
    }
}

pub(crate) fn unsupported_patterns() -> Patterns {
    Patterns {
        lock_lines: &[
            // Elixir's Mix.
            r#"^  "(?<name>[^"]+)": \{:hex, [^,]+, "(?<version>[^"]+)""#,
        ],
        checkers: &["shellcheck", "perl +-w?cw?", "luac +-p", "(?:ba)?sh +-n"],
        ..Patterns::default()
    }
}
