//! The grammar of Rust.

use prosecute_protocol::calibration::Category;
use tree_sitter::{Node, Range};

use crate::grammar::plants::{self, LOCK, named_children};
use crate::grammar::{Grammar, InlineTestSyntax, MutationRules, Placement, Source, TripwireRules};

pub(crate) const RUST: Grammar = Grammar {
    name: "Rust",
    language: || tree_sitter_rust::LANGUAGE.into(),
    is_interpreter: |_| false,
    functions: &["function_item"],
    blocks: &["block"],
    tripwire: TripwireRules {
        statement: |mark| format!("{{ extern crate std as tripwire; let _ = tripwire::fs::create_dir(\"{mark}\"); }}"),
        placement: Placement::AfterBrace,
        preamble: &["inner_attribute_item"],
        is_safe_place: |_, body| !is_constant(body),
        support: |_| None,
    },
    mutations: MutationRules {
        operations: &["binary_expression", "compound_assignment_expr"],
        integers: &["integer_literal"],
        ..MutationRules::C_LIKE
    },
    plants: &[
        (Category::SwallowedError, ignore_error),
        (Category::Race, drop_guard),
        (Category::ContractViolation, plants::drop_normaliser),
        (Category::ContractViolation, plants::swap_arguments),
        (Category::Logic, plants::do_the_opposite),
    ],
    function_decoy: None,
    end_of_code: None,
    inline_tests: Some(InlineTestSyntax {
        marker: "cfg(test)",
        find: test_items,
    }),
    syntax_check: None,
    can_empty_tests: true,
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        function: "fn f(v: &Vec<u8>) {\nBODY\n}",
        statement: "let v: &Vec<u8>; *n += a * 2; m!();",
        mutations: "+=>-= *>+ 2>3",
        plants: &[
            ("a = 1;", "a = 2;"),
            ("if !allowed(a) { g() }", "if allowed(a) { g() }"),
            ("let _guard = m.lock();", "drop(m.lock());"),
            ("g(from, to);", "g(to, from);"),
            ("save(a)?;", "save(a).ok();"),
            ("a = b.min(c);", "a = b.max(c);"),
        ],
    },
};

/// Whether this is the body of a `const fn`, which may not call into the file system.
fn is_constant(body: Node) -> bool {
    let parts = body.parent().map(named_children).unwrap_or_default();
    let modifiers = parts.into_iter().find(|part| part.kind() == "function_modifiers");
    modifiers.is_some_and(|list| list.children(&mut list.walk()).any(|word| word.kind() == "const"))
}

/// Replaces `?` or `return Err(..)` with something that goes on as if all were well.
fn ignore_error(source: &Source, node: Node) -> Option<String> {
    let replacement = match node.kind() {
        "try_expression" => {
            let is_statement = node.parent()?.kind() == "expression_statement";
            let method = if is_statement { "ok" } else { "unwrap_or_default" };
            format!("{}.{method}()", source.text(node.named_child(0)?))
        }
        "return_expression" if source.text(node).starts_with("return Err(") => {
            "return Ok(Default::default())".to_owned()
        }
        _ => return None,
    };
    source.is_in_function(node).then_some(replacement)
}

/// Turns `let _guard = m.lock();` into a statement that releases the lock at once.
fn drop_guard(source: &Source, node: Node) -> Option<String> {
    if node.kind() != "let_declaration" || !source.text(node).starts_with("let _") {
        return None;
    }
    let value = source.text(named_children(node).pop()?);
    LOCK.is_match(value).then(|| format!("drop({value});"))
}

/// Finds each item under `#[cfg(test)]`, wherever it stands.
fn test_items(source: &Source) -> Vec<Range> {
    let mut tests = Vec::new();
    let mut containers = vec![source.root()];
    while let Some(container) = containers.pop() {
        containers.extend(add_test_items(source, container, &mut tests));
    }
    tests
}

/// Adds the tests among the items of a file, a module or an `impl`. Returns the bodies of the other items.
fn add_test_items<'t>(source: &Source, container: Node<'t>, tests: &mut Vec<Range>) -> Vec<Node<'t>> {
    let is_for_tests = |attribute: Node| source.content[attribute.byte_range()].ends_with(b"[cfg(test)]");
    let mut bodies = Vec::new();
    let mut test_attribute = None;
    for node in named_children(container) {
        match node.kind() {
            "inner_attribute_item" if is_for_tests(node) => {
                tests.push(container.range());
                return Vec::new();
            }
            "attribute_item" if is_for_tests(node) => test_attribute = test_attribute.or(Some(node)),
            "attribute_item" | "line_comment" | "block_comment" => {}
            _ => match test_attribute.take() {
                Some(attribute) => tests.push(Range {
                    end_byte: node.end_byte(),
                    end_point: node.end_position(),
                    ..attribute.range()
                }),
                None => bodies.extend(
                    node.child_by_field_name("body")
                        .filter(|body| body.kind() == "declaration_list"),
                ),
            },
        }
    }
    bodies
}

#[cfg(test)]
mod tests {
    use crate::InlineTests;

    #[test]
    fn only_the_items_under_the_attribute_are_tests() {
        let source = "#[cfg(test)]\nmod more;\nfn code() { \"#[cfg(test)]\"; }\nimpl A {\n    #[cfg(test)]\n    fn fake() {}\n}\n\
                      #[cfg(test)]\n#[allow(unused)]\nmod tests {\n    const BRACE: char = '}';\n}\nfn after() {}\n";
        let tests = InlineTests::of("a.rs", source.as_bytes());
        let lines: Vec<_> = (1..=13).filter(|line| tests.contains_line(*line)).collect();
        assert_eq!(lines, [1, 2, 5, 6, 8, 9, 10, 11, 12]);
        let (code, tests) = tests.split(source.as_bytes());
        let has = |text: &[u8], word: &str| String::from_utf8_lossy(text).contains(word);
        assert!(has(&code, "fn code") && has(&code, "fn after") && !has(&code, "BRACE"));
        assert!(has(&tests, "mod more") && has(&tests, "BRACE") && !has(&tests, "fn after"));
        assert!(!InlineTests::of("a.py", source.as_bytes()).contains_line(1));
    }
}
