//! Tries tripwires, decoys and spoiled files with the real compilers and interpreters, at their strictest settings.

use std::fs;
use std::process::{Command, Output};

use prosecute_ecosystem::inert_block;

use super::tests::variant_with_spans;
use super::*;
use crate::decoy::spoiled;

const C_WARNINGS: &str = "-pedantic -Wall -Wextra -Wshadow -Wundef -Wunused-macros -Wredundant-decls -Werror";

/// Runs the script on the variant's one file. Returns the output, and whether a tripwire fired.
fn run(variant: &Variant, script: &str) -> (Output, bool) {
    let directory = tempfile::tempdir().unwrap();
    let file = &variant.files[0];
    let content = String::from_utf8_lossy(&file.content).replace(MARKS, directory.path().to_str().unwrap());
    fs::write(directory.path().join(&file.path), content).unwrap();
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(&directory)
        .output()
        .unwrap();
    (output, directory.path().join(MARK).exists())
}

/// Checks that the program prints just `expected`, with a decoy and with a tripwire for each line. Also checks that a
/// tripwire fires, and that the spoiled program does not run.
fn check(path: &str, source: &str, script: &str, expected: &str) {
    let line_ends = source.match_indices('\n').map(|(end, _)| end.saturating_sub(1)..end);
    let plain = variant_with_spans(path, source, line_ends.collect());
    let mut wired = wire(&plain, None).unwrap();
    let content = &mut wired.files[0].content;
    inert_block(path, content, source.as_bytes()).unwrap().apply(content);

    let (output, has_fired) = run(&wired, script);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{script}");
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{script}");
    assert!(output.status.success() && has_fired, "{script}");
    assert!(!run(&spoiled(&plain), script).0.status.success(), "{script}");
}

#[test]
fn c_keeps_its_errno_and_its_line_numbers() {
    let source = r#"#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
static int last_error(void) {
    const int code = errno;
    return code;
}
int main(void) {
    int line = __LINE__;
    errno = 7;
    printf("%d %d", last_error(), line);
    return 0;
}
"#;
    // The second run finds that the mark exists, and so makes `mkdir` fail.
    let script = format!("cc -std=c89 {C_WARNINGS} -Wmissing-prototypes -Wnested-externs a.c; ./a.out; ./a.out");
    check("a.c", source, &script, "7 107 10");
}

#[test]
fn a_header_works_in_both_languages_and_in_several_files() {
    let header = "\u{feff}#ifndef A_H\n#define A_H\nstatic inline int two(void) {\n    return 2;\n}\n#endif\n";
    let script = format!(
        r#"printf '#include "a.h"\n#include "a.h"\nint main(void) {{ return two() - 2; }}\n' >a.c
        printf '#include "a.h"\n' >b.cc
        c++ {C_WARNINGS} -c b.cc; cc {C_WARNINGS} a.c b.o; ./a.out"#
    );
    check("a.h", header, &script, "");
}

#[test]
fn cpp_still_computes_its_constants() {
    let source = r#"#include <cstdio>
#define EXPORT
#if __cplusplus >= 201402L
#define CONSTANT constexpr
#else
#define CONSTANT inline
#endif
constexpr int one() {
    return 1;
}
template <class T> CONSTANT T twice(T value) noexcept {
    value += value;
    return value;
}
#if __cplusplus >= 201402L
static_assert(twice(one()) == 2, "");
#endif
namespace {
class EXPORT Empty {
    public:
    int size;
};
struct Box {
    explicit Box(int start) : value(start) {
    }
    operator int() const {
        return [this] { return twice(value); }();
    }
    int value;
};
}
int main() {
    std::printf("%d", static_cast<int>(Box(one())));
}
"#;
    for version in ["11", "20"] {
        check(
            "a.cpp",
            source,
            &format!("c++ -std=c++{version} {C_WARNINGS} a.cpp; ./a.out"),
            "2",
        );
    }
}

#[test]
fn java_constructors_still_begin_with_this_or_super() {
    let source = "class A {
    interface Named {
        default String name() {
            return \"a\";
        }
    }
    record Point(int x) implements Named {
        Point {
        }
    }
    A() {
        this(1); // A comment.
    }
    A(int java) {
        super();
        Runnable print = () -> {
            System.out.print(new Point(java).name());
        };
        print.run();
    }
    public static void main(String[] arguments) {
        new A();
    }
}
";
    check("A.java", source, "javac -Xlint:all -Werror A.java; java A", "a");
}

#[test]
fn ruby_keeps_its_results_its_magic_comments_and_its_data() {
    let source = "# frozen_string_literal: true
=begin
A comment.
=end
class Proxy < BasicObject
  def text(suffix = <<~END)
    b
  END
    'a' + suffix
  rescue ::TypeError
    'c'
  end
  def nothing
  ensure
    [1].each { _1 + 1 }
  end
  def short = 'd'.frozen?
end
proxy = Proxy.new
p [proxy.text, proxy.text(1), proxy.nothing, proxy.short, DATA.read]
__END__
e
";
    check(
        "a.rb",
        source,
        "ruby -w a.rb",
        "[\"ab\\n\", \"c\", nil, true, \"e\\n\"]\n",
    );
}

#[test]
fn php_prints_nothing_more() {
    let script = "php -d display_errors=stderr -d error_reporting=-1 a.php";
    let library = "<?php
declare(strict_types=1);
namespace App;
function mkdir(): void {
}
set_error_handler(fn () => exit(3));
function two(): int {
    return 2;
}
echo two(), two() // A comment. ?>
";
    check("a.php", library, script, "22");
    let page = "<p>\n<?php function two() { ?>\n<?= 2 ?>\n<?php } ?>\n<?= two() ?>\n</p>\n";
    check("a.php", page, script, "<p>\n2</p>\n");
}

#[test]
fn go_builds_in_a_module_that_declares_an_old_version() {
    let source = "package main\nimport \"os\"\nfunc main() {\n\tos.Stdout.WriteString(\"a\")\n}\n";
    check("a.go", source, "printf 'module a\\ngo 1.12\\n' >go.mod; go run .", "a");
}

#[test]
fn rust_builds_in_its_first_edition_and_with_constant_functions() {
    let source = "const fn two() -> u8 {
    2
}
fn main() {
    #![allow(unused_parens)]
    print!(\"{}\", (two()));
}
";
    check("a.rs", source, "rustc --edition 2015 -D warnings a.rs; ./a", "2");
}
