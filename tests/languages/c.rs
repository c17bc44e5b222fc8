//! Tests projects in C and C++.

use serde_json::{Value, json};

use crate::support::*;

const HEADER: &str = "static inline int is_free(int total) { return total >= 50; }\nint shipping(int total);\n";
const SOURCES: [(&str, &str); 6] = [
    ("prosecute.toml", "[rails]\naudit_time = '0s'\n"),
    ("shop.h", HEADER),
    (
        "shop.c",
        "#include \"shop.h\"\nint shipping(int total) { return is_free(total) ? 0 : 5; }\n",
    ),
    (
        "tests/free.c",
        "#include \"../shop.h\"\nint main(void) { return shipping(50); }\n",
    ),
    ("tests/old.c", "int main(void) { return 1; }\n"),
    ("tests/broken.c", "This does not compile.\n"),
];
const CMAKE: &str = "cmake_minimum_required(VERSION 3.20)\nproject(shop C)\nenable_testing()\n\
                     add_library(shop SHARED shop.c)\nadd_subdirectory(tests)\n";
const CMAKE_TESTS: &str = "foreach(name broken old free)\n  add_executable(${name} ${name}.c)\n  \
                           target_link_libraries(${name} shop)\n  add_test(NAME ${name} COMMAND ${name})\nendforeach()\n";

fn shop(build_files: &[(&str, &str)]) -> Project {
    Project::with(&[&SOURCES, build_files].concat())
}

/// Breaks the test `free`, and returns the comparison of the tests.
#[track_caller]
fn tests_after_break(project: &Project) -> Value {
    project.replace("shop.h", ">= 50", "> 50");
    let mut report = project.call(&["rails", "--format", "json"]).exits(2).json();
    assert_eq!(report["rails"]["suites"].as_array().unwrap().len(), 1, "{report}");
    report["rails"]["suites"][0]["tests"].take()
}

/// Asserts that a fix in the header reaches the program that the detected build has made.
#[track_caller]
fn assert_verified(project: &Project, program: &str, sandbox: &str) {
    project.write("shop.h", HEADER.replace(">= 50", "> 50"));
    let model = Model {
        claims: vec![claim("shop.h", "total > 50", "An order of 50 pays for shipping")],
        draft: json!({
            "script": format!("{program} || {{ echo \"shipping: $?\"; exit 1; }}"),
            "symptom": "shipping: 5",
            "fix": edit("shop.h", "> 50", ">= 50"),
        }),
        ..Model::default()
    };
    let outcome = project.run(&model.serve(), &["--sandbox", sandbox, "--rails-command", "true"]);
    assert_eq!(outcome.exits(2).finding()["status"], "verified");
}

#[test]
fn cmake_names_the_test_that_goes_red() {
    let project = shop(&[("CMakeLists.txt", CMAKE), ("tests/CMakeLists.txt", CMAKE_TESTS)]);
    let tests = tests_after_break(&project);
    assert_eq!(tests["red"], json!(["free"]), "{tests}");
    assert_eq!(tests["red_on_base"], json!(["broken", "old", "`cmake --build build`"]));
}

#[test]
fn meson_names_the_test_that_goes_red() {
    let meson = "project('shop', 'c')\nshop = library('shop', 'shop.c')\nforeach name : ['broken', 'old', 'free']\n  \
                 test(name, executable(name, 'tests' / name + '.c', link_with: shop))\nendforeach\n";
    let tests = tests_after_break(&shop(&[("meson.build", meson)]));
    assert_eq!(tests["red"], json!(["free"]), "{tests}");
    assert_eq!(tests["red_on_base"], json!(["broken", "old"]));
}

#[test]
fn make_names_the_test_of_its_runner_that_goes_red() {
    let makefile = "all: free old\nfree old: %: tests/%.c shop.o\n\t$(CC) -o $@ $^\n\
                    test: test-old test-free\ntest-%: %\n\tctest -R $*\n";
    let project = shop(&[
        ("Makefile", makefile),
        ("CTestTestfile.cmake", "add_test(old ./old)\nadd_test(free ./free)\n"),
    ]);
    let tests = tests_after_break(&project);
    assert_eq!(tests["red"], json!(["free"]), "{tests}");
    assert_eq!(tests["red_on_base"], json!(["old"]));
}

#[test]
fn a_finding_is_verified_although_the_makefile_omits_the_header() {
    let project = shop(&[("Makefile", "free: tests/free.c shop.o\n\t$(CC) -o $@ $^\n")]);
    assert_verified(&project, "./free", "bubblewrap");
}

#[test]
fn a_finding_is_verified_with_the_library_and_the_data_of_a_moved_cmake_build() {
    // No edit makes the program `data` out of date, and it has the path of the tree compiled in.
    let data = "#include <stdio.h>\nint main(void) { return !fopen(TREE \"/shop.c\", \"a\"); }\n";
    let lists = CMAKE_TESTS.replace("broken old", "data")
        + "target_compile_definitions(data PRIVATE TREE=\"${CMAKE_SOURCE_DIR}\")\n";
    let project = shop(&[
        ("CMakeLists.txt", CMAKE),
        ("tests/CMakeLists.txt", &lists),
        ("tests/data.c", data),
    ]);
    assert_verified(&project, "build/tests/data && build/tests/free", "landlock");
}
