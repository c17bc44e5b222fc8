//! The grammar of Go.

use prosecute_protocol::calibration::Category;
use tree_sitter::Node;

use crate::grammar::plants::{self, named_children};
use crate::grammar::{Grammar, Insertion, MutationRules, Placement, Source, TripwireRules};

pub(crate) const GO: Grammar = Grammar {
    name: "Go",
    language: || tree_sitter_go::LANGUAGE.into(),
    is_interpreter: |_| false,
    functions: &["function_declaration", "method_declaration", "func_literal"],
    blocks: &["block"],
    tripwire: TripwireRules {
        // The mode is not written `0o700`, which Go rejects in a module that declares a version before 1.13.
        statement: |mark| format!("_ = tripwire.Mkdir(\"{mark}\", 0700);"),
        placement: Placement::AfterBrace,
        preamble: &[],
        is_safe_place: |_, _| true,
        support: import_for_tripwire,
    },
    mutations: MutationRules {
        operations: &["binary_expression", "assignment_statement"],
        integers: &["int_literal"],
        ..MutationRules::C_LIKE
    },
    plants: &[
        (Category::SwallowedError, return_no_error),
        (Category::Race, unlock_at_once),
        (Category::ContractViolation, plants::drop_normaliser),
        (Category::ContractViolation, plants::swap_arguments),
        (Category::Logic, plants::do_the_opposite),
    ],
    function_decoy: None,
    end_of_code: None,
    inline_tests: None,
    syntax_check: None,
    // Go rejects a file that names no package.
    can_empty_tests: false,
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        function: "package a\nfunc f() {\nBODY\n}",
        statement: "var p *T; return a-1 >= b",
        mutations: "->+ 1>2 >=>>",
        plants: &[
            ("a = b <= c", "a = b < c"),
            ("return authorized && b", "return authorized || b"),
            ("defer mu.Unlock()", "mu.Unlock()"),
            ("copy(dst, src)", "copy(src, dst)"),
            ("return a, err", "return a, nil"),
            ("continue", "break"),
        ],
    },
};

fn import_for_tripwire(source: &Source) -> Option<Insertion> {
    let package = named_children(source.root())
        .into_iter()
        .find(|node| node.kind() == "package_clause")?;
    Some(Insertion::new(package.end_byte(), "; import tripwire \"os\""))
}

/// Turns `return a, err` into `return a, nil`.
fn return_no_error(source: &Source, node: Node) -> Option<String> {
    if node.kind() != "return_statement" || !source.is_in_function(node) {
        return None;
    }
    let last_value = named_children(node.named_child(0)?).pop()?;
    let text = source.text(last_value);
    let is_error = text == "err" || text.starts_with("fmt.Errorf(") || text.starts_with("errors.");
    is_error.then(|| source.with_replaced(node, last_value, "nil"))
}

/// Turns `defer mu.Unlock()` into `mu.Unlock()`.
fn unlock_at_once(source: &Source, node: Node) -> Option<String> {
    if node.kind() != "defer_statement" || !source.text(node).ends_with("Unlock()") {
        return None;
    }
    Some(source.text(named_children(node).pop()?).to_owned())
}
