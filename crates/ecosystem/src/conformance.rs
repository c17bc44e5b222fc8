//! Holds every registered ecosystem and grammar to the same checks, on the samples that their own files supply.

use std::collections::{BTreeSet, HashSet};

use prosecute_protocol::calibration::Category;

use crate::languages::{ECOSYSTEMS, FILE_TYPES};
use crate::paths::join;
use crate::test_syntax::{self, TestFinder};
use crate::{Commands, Ecosystem, FileType, Grammar, Kind, ProjectFiles, manifests, names, output, runners};

const ROOT: &str = "/tree/";

/// A small project of an ecosystem, and what its tools print.
pub struct EcosystemSample {
    /// The path and the text of each file. The first is the manifest.
    pub(crate) files: &'static [(&'static str, &'static str)],
    /// The path of a file of code, which need not be among `files`.
    pub(crate) source_file: &'static str,
    /// The command that is detected for the project's tests.
    pub(crate) test_command: &'static str,
    /// The path of the file in `files` that declares a test.
    pub(crate) test_file: &'static str,
    /// The name of that test.
    pub(crate) test_name: &'static str,
    /// A line that turns a test off.
    pub(crate) skip: &'static str,
    /// The lines of a lock file that pin `pad` to version 1.2.3. This is empty if the tools lock nothing.
    pub(crate) lock_entry: &'static str,
    /// What the runner prints after two tests have run.
    pub(crate) summary_of_two_tests: &'static str,
    /// A line that shows that the tests did not load or build.
    pub(crate) load_failure: &'static str,
    /// Results files, each as its format, its text and the summary of what is read from it. An ecosystem with hooks
    /// needs one of a finished run, and one of a run that was cut off.
    pub(crate) results: &'static [(&'static str, &'static str, &'static str)],
}

/// Some code in a grammar's language.
pub(crate) struct GrammarSample {
    /// A file with one function. The word `BODY` stands for the line that is the function's body.
    pub(crate) function: &'static str,
    /// A line for that body.
    pub(crate) statement: &'static str,
    /// The mutations of `statement`, each as `OLD>NEW`.
    pub(crate) mutations: &'static str,
    /// One pair for each category, in the order of `Category::WORDS`: a line that allows exactly one plant, and the
    /// same line with that plant applied. This is empty if the grammar plants nothing.
    pub(crate) plants: &'static [(&'static str, &'static str)],
}

impl GrammarSample {
    fn file_with(&self, body: &str) -> String {
        self.function.replace("BODY", body)
    }

    fn body_offset(&self) -> usize {
        self.function.find("BODY").expect("the sample has a body")
    }

    fn body_line(&self) -> u32 {
        self.function[..self.body_offset()].matches('\n').count() as u32 + 1
    }
}

/// Detects the commands of a project that lies in `directory`.
pub(crate) fn detect_in(ecosystem: &dyn Ecosystem, directory: &str, files: &[(&str, &str)]) -> Commands {
    let paths: Vec<_> = files.iter().map(|(path, _)| join(directory, path)).collect();
    let read_file = |wanted: &str| {
        let index = paths.iter().position(|path| path == wanted);
        index.map_or("", |index| files[index].1).to_owned()
    };
    let tree = paths.iter().map(String::as_str).collect();
    ecosystem.detect(&ProjectFiles {
        directory,
        tree: &tree,
        read_file: &read_file,
    })
}

/// Returns each plant in a line of the text, as its category and the line with the plant.
pub(crate) fn planted_lines(grammar: &'static Grammar, text: &str, line: u32) -> Vec<String> {
    let mut lines = Vec::new();
    for (category, mutation) in grammar.parse(text.as_bytes()).unwrap().plants(|wanted| wanted == line) {
        let mut planted = text.to_owned();
        planted.replace_range(mutation.range, &mutation.text);
        assert_parses(grammar, planted.as_bytes());
        lines.push(format!(
            "{category}: {}",
            planted.lines().nth(line as usize - 1).unwrap().trim()
        ));
    }
    lines
}

fn assert_parses(grammar: &'static Grammar, content: &[u8]) {
    assert!(
        !grammar.parse(content).unwrap().has_error(),
        "{}:\n{}",
        grammar.name,
        String::from_utf8_lossy(content)
    );
}

fn grammars() -> impl Iterator<Item = &'static Grammar> {
    FILE_TYPES.iter().filter_map(|file_type| file_type.grammar)
}

#[test]
fn the_registry_is_consistent() {
    let names: HashSet<_> = ECOSYSTEMS.iter().map(|ecosystem| ecosystem.name()).collect();
    assert_eq!(names.len(), ECOSYSTEMS.len(), "two ecosystems share a name");
    for file_type in FILE_TYPES {
        assert_eq!(
            file_type.ecosystem.is_some(),
            file_type.kind().is_some(),
            "an ecosystem is not registered"
        );
        for extension in file_type.extensions {
            let found = FileType::of(&format!("a.{extension}")).unwrap();
            assert!(std::ptr::eq(found, file_type), "an earlier row hides .{extension}");
        }
        let has_grammar = file_type.grammar.is_some();
        assert!(
            !has_grammar || file_type.block.is_some(),
            "{:?} cannot have decoys",
            file_type.extensions
        );
        assert!(
            !has_grammar || file_type.tool.is_none(),
            "{:?} has a grammar, so needs no tool",
            file_type.extensions
        );
    }
    let mut probe_names = HashSet::new();
    for probe in runners::all_hooks().flat_map(|hooks| hooks.files.iter().chain(hooks.wrappers)) {
        assert!(probe_names.insert(probe.name), "two probes are named {}", probe.name);
    }
}

#[test]
fn the_patterns_of_all_ecosystems_compile_and_match_no_ordinary_line() {
    let line = "an ordinary line";
    let mut finder = TestFinder::default();
    assert_eq!([line, "#[test]", line].map(|line| finder.test_in(line)), [None; 3]);
    assert!(!test_syntax::declares_tests(line.as_bytes()));
    for matches in [
        test_syntax::skips_test,
        test_syntax::focuses_test,
        test_syntax::is_assertion,
        test_syntax::runs_checker,
        output::shows_failure_to_start,
        output::names_an_error,
        runners::names_unloaded_file,
    ] {
        assert!(!matches(line));
    }
    assert_eq!(manifests::pins(line.lines()).count(), 0);
    assert_eq!(output::failure_to_load(line), None);
    assert_eq!(output::missing(line).next(), None);
    assert_eq!(output::count_tests(line).excused, Some(0));
}

#[test]
fn each_ecosystem_detects_its_project_in_any_directory() {
    for kind in Kind::all() {
        let sample = kind.sample();
        let (manifest, _) = sample.files[0];
        assert_eq!(
            Kind::all()
                .filter(|kind| kind.marks_project(manifest))
                .collect::<Vec<_>>(),
            [kind]
        );
        assert!(names::lists_dependencies(manifest), "{kind:?}");
        assert_eq!(Kind::of_source(sample.source_file), Some(kind));
        assert!(
            crate::is_source(sample.source_file) && !names::is_test_path(sample.source_file),
            "{kind:?}"
        );
        let commands = detect_in(&*kind, "", sample.files);
        assert_eq!(commands.tests.as_deref(), Some(sample.test_command));
        assert!(
            commands
                .one_test
                .as_ref()
                .is_none_or(|command| command.contains("{name}")),
            "{kind:?}"
        );
        assert_eq!(detect_in(&*kind, "services/api", sample.files), commands);
    }
}

#[test]
fn each_ecosystem_recognises_its_tests() {
    for kind in Kind::all() {
        let sample = kind.sample();
        let (_, text) = sample.files.iter().find(|(path, _)| *path == sample.test_file).unwrap();
        assert!(names::is_test_path(sample.test_file), "{kind:?}");
        assert!(test_syntax::declares_tests(text.as_bytes()), "{kind:?}");
        let mut finder = TestFinder::default();
        assert_eq!(
            text.lines().filter_map(|line| finder.test_in(line)).collect::<Vec<_>>(),
            [sample.test_name]
        );
        assert!(
            test_syntax::skips_test(sample.skip) && !text.lines().any(test_syntax::skips_test),
            "{kind:?}"
        );
        assert!(test_syntax::runs_checker(sample.test_command), "{kind:?}");
    }
}

#[test]
fn each_ecosystem_reads_what_its_tools_write() {
    for kind in Kind::all() {
        let sample = kind.sample();
        assert_eq!(output::count_tests(sample.summary_of_two_tests).ran, 2, "{kind:?}");
        assert_eq!(output::failure_to_load(sample.summary_of_two_tests), None, "{kind:?}");
        assert_eq!(output::failure_to_load(sample.load_failure), Some(sample.load_failure));
        if !kind.names().lock_files.is_empty() {
            let pins: Vec<_> = manifests::pins(sample.lock_entry.lines()).collect();
            assert!(
                matches!(pins[..], [pin] if pin.name.rsplit(':').next() == Some("pad") && pin.version.ends_with("1.2.3")),
                "{kind:?}"
            );
        }
    }
}

#[test]
fn each_ecosystem_with_hooks_tells_a_finished_run_from_one_that_is_cut_off() {
    for kind in Kind::all() {
        let mut endings = BTreeSet::new();
        for (format, text, expected) in kind.sample().results {
            let readers: Vec<_> = Kind::all()
                .filter(|kind| kind.read_results(format, text, ROOT).is_some())
                .collect();
            assert_eq!(readers, [kind], "{format}");
            let report = runners::read_results(format, text, ROOT).unwrap();
            let tests: Vec<_> = report
                .tests
                .iter()
                .map(|test| format!("{} {:?}", test.name, test.outcome))
                .collect();
            assert_eq!(
                format!("{}; finished: {}", tests.join(", "), report.is_finished),
                *expected
            );
            assert!(
                !runners::read_results(format, "", ROOT).unwrap().is_finished,
                "{format}"
            );
            endings.insert(report.is_finished);
        }
        let hooks = kind.runner_hooks();
        let has_hooks = !hooks.files.is_empty() || !hooks.wrappers.is_empty();
        assert_eq!(endings.len() == 2, has_hooks, "{kind:?}");
    }
}

#[test]
fn each_grammar_names_only_kinds_that_exist() {
    for grammar in grammars() {
        let language = (grammar.language)();
        let rules = &grammar.mutations;
        let lists = [
            grammar.functions,
            grammar.blocks,
            grammar.tripwire.preamble,
            rules.operations,
            rules.integers,
        ];
        for kind in lists.concat() {
            assert_ne!(
                language.id_for_node_kind(kind, true),
                0,
                "{} has no {kind}",
                grammar.name
            );
        }
    }
}

#[test]
fn each_grammar_puts_a_tripwire_into_an_edited_function() {
    for grammar in grammars() {
        let sample = &grammar.sample;
        let mut content = sample.file_with(sample.statement).into_bytes();
        let edit = sample.body_offset()..sample.body_offset() + 1;
        let sites = grammar
            .parse(&content)
            .unwrap()
            .tripwire_sites(&[edit], None, "/marks/fired");
        assert!(
            sites.in_functions.len() == 1 && !sites.reaches_outside,
            "{}",
            grammar.name
        );
        for insertion in sites.in_functions.into_iter().chain(sites.support) {
            insertion.apply(&mut content);
        }
        assert!(
            String::from_utf8_lossy(&content).contains("/marks/fired"),
            "{}",
            grammar.name
        );
        assert_parses(grammar, &content);
    }
}

#[test]
fn each_grammar_takes_a_decoy_without_breaking() {
    for file_type in FILE_TYPES {
        let Some(grammar) = file_type.grammar else { continue };
        let sample = &grammar.sample;
        let original = sample.file_with(sample.statement).into_bytes();
        let mut content = original.clone();
        let in_function = grammar
            .parse(&original)
            .unwrap()
            .function_decoy(&original, sample.body_offset());
        assert_eq!(
            in_function.is_some(),
            grammar.function_decoy.is_some(),
            "{}",
            grammar.name
        );
        if let Some(insertion) = in_function {
            insertion.apply(&mut content);
        }
        // The text is enclosed twice, to check that a block's own end marker is escaped when it occurs in the text.
        let block = file_type.block.unwrap();
        content.extend([b"\n", &block.enclose(&block.enclose(b"not ) code"))[..], b"\n"].concat());
        assert_parses(grammar, &content);
    }
}

#[test]
fn each_grammar_mutates_operators_and_not_text_or_types() {
    for grammar in grammars() {
        let text = grammar.sample.file_with(grammar.sample.statement);
        let mutations = grammar.parse(text.as_bytes()).unwrap().mutations(|_| true).into_iter();
        let found: Vec<_> = mutations
            .map(|mutation| format!("{}>{}", &text[mutation.range], mutation.text))
            .collect();
        assert_eq!(found.join(" "), grammar.sample.mutations, "{}", grammar.name);
    }
}

#[test]
fn each_grammar_that_plants_has_each_category() {
    for grammar in grammars().filter(|grammar| !grammar.plants.is_empty()) {
        let sample = &grammar.sample;
        assert_eq!(sample.plants.len(), Category::WORDS.len(), "{}", grammar.name);
        for (category, (line, expected)) in Category::WORDS.iter().zip(sample.plants) {
            let planted = planted_lines(grammar, &sample.file_with(line), sample.body_line());
            assert_eq!(planted, [format!("{category}: {expected}")], "{}", grammar.name);
        }
    }
}
