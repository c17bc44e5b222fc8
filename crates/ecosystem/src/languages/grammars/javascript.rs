//! The grammars of JavaScript and TypeScript.

use prosecute_protocol::calibration::Category;
use tree_sitter::Node;

use crate::file_type::Block;
use crate::grammar::{Grammar, Insertion, MutationRules, Placement, Source, TripwireRules, plants};

pub(crate) const JAVASCRIPT: Grammar = Grammar {
    name: "JavaScript",
    language: || tree_sitter_javascript::LANGUAGE.into(),
    is_interpreter: |word| word == "node",
    functions: &[
        "function_declaration",
        "function_expression",
        "generator_function",
        "generator_function_declaration",
        "arrow_function",
        "method_definition",
    ],
    blocks: &["statement_block"],
    tripwire: TripwireRules {
        statement: tripwire,
        placement: Placement::BeforeStatement,
        preamble: &["comment", "hash_bang_line"],
        is_safe_place: |_, _| true,
        support: |_| None,
    },
    mutations: MutationRules {
        operations: &["binary_expression", "augmented_assignment_expression"],
        swaps: &[("===", "!=="), ("!==", "===")],
        integers: &["number"],
        ..MutationRules::C_LIKE
    },
    plants: &[
        (Category::SwallowedError, return_instead_of_throwing),
        (Category::Race, plants::drop_await),
        (Category::ContractViolation, plants::drop_normaliser),
        (Category::ContractViolation, plants::swap_arguments),
        (Category::Logic, plants::do_the_opposite),
    ],
    function_decoy: Some(function_decoy),
    end_of_code: None,
    inline_tests: None,
    syntax_check: Some("node --check"),
    can_empty_tests: true,
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        function: "async function f() {\nBODY\n}",
        statement: "const x = !a || b === true; // 1 < 2",
        mutations: "!> ||>&& ===>!== true>false",
        plants: &[
            ("a = b >= c;", "a = b > c;"),
            ("if (id !== owner) g();", "if (id === owner) g();"),
            ("await save(a);", "save(a);"),
            ("a = b.trim();", "a = b;"),
            ("throw new Error(a);", "return;"),
            ("a = b.some(c);", "a = b.every(c);"),
        ],
    },
};

pub(crate) const TYPESCRIPT: Grammar = Grammar {
    name: "TypeScript",
    language: || tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into(),
    is_interpreter: |_| false,
    function_decoy: None,
    syntax_check: None,
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        statement: "const x: Array<T> = !a || b === true",
        ..JAVASCRIPT.sample
    },
    ..JAVASCRIPT
};

pub(crate) const TSX: Grammar = Grammar {
    language: || tree_sitter_typescript::LANGUAGE_TSX.into(),
    ..TYPESCRIPT
};

/// The call is inside `eval`, so that it passes a type checker that knows nothing of Node.
fn tripwire(mark: &str) -> String {
    format!(
        "eval(\"(typeof require==='function'?require('fs'):process.getBuiltinModule('fs'))\
         .mkdirSync('{mark}',{{recursive:true}})\");"
    )
}

fn return_instead_of_throwing(source: &Source, node: Node) -> Option<String> {
    if node.kind() != "throw_statement" || !source.is_in_function(node) {
        return None;
    }
    let replacement = if source.text(node).ends_with(';') {
        "return;"
    } else {
        "return"
    };
    Some(replacement.to_owned())
}

/// A function's `toString` shows its comments, so a comment is decoy enough.
fn function_decoy(_source: &Source, body: Node, other: &Source, other_body: Node) -> Option<Insertion> {
    let comment = Block::SlashStar.enclose(&other.content[other_body.byte_range()]);
    Some(Insertion::new(body.start_byte() + 1, comment))
}
