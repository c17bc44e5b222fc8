//! The grammar of PHP.

use prosecute_protocol::calibration::Category;
use tree_sitter::Node;

use crate::grammar::plants::{self, named_children, parts_of_call, parts_of_method_call};
use crate::grammar::{Grammar, MutationRules, Negation, Placement, Source, TripwireRules};

/// Functions that give back a cleaned copy of their argument, on which a caller comes to rely.
const NORMALISERS: [&str; 6] = [
    "trim",
    "strtolower",
    "mb_strtolower",
    "array_values",
    "array_unique",
    "array_filter",
];

pub(crate) const PHP: Grammar = Grammar {
    name: "PHP",
    language: || tree_sitter_php::LANGUAGE_PHP.into(),
    is_interpreter: |word| word.starts_with("php"),
    functions: &[
        "function_definition",
        "method_declaration",
        "anonymous_function",
        "property_hook",
    ],
    blocks: &["compound_statement"],
    tripwire: TripwireRules {
        // A project's error handler is called in spite of `@`, so the directory is not made a second time.
        statement: |mark| format!("\\file_exists('{mark}') || @\\mkdir('{mark}');"),
        placement: Placement::BeforeStatement,
        preamble: &[
            "comment",
            "php_tag",
            "text",
            "text_interpolation",
            "declare_statement",
            "namespace_definition",
        ],
        is_safe_place: |source, node| !is_echoed(source, node),
        support: |_| None,
    },
    mutations: MutationRules {
        operations: &["binary_expression", "augmented_assignment_expression"],
        swaps: &[("===", "!=="), ("!==", "==="), ("and", "or"), ("or", "and")],
        booleans: &["boolean"],
        integers: &["integer"],
        negation: Some(Negation {
            token: "!",
            expression: "unary_op_expression",
        }),
        is_left_alone: |_, token| {
            token
                .parent()
                .is_some_and(|parent| parent.kind() == "declare_directive")
        },
    },
    plants: &[
        (Category::SwallowedError, return_instead_of_throwing),
        (Category::Race, weaken_lock),
        (Category::ContractViolation, drop_normaliser),
        (Category::ContractViolation, plants::swap_arguments),
        (Category::Logic, plants::do_the_opposite),
    ],
    function_decoy: None,
    end_of_code: Some(end_of_code),
    inline_tests: None,
    syntax_check: Some("php -l"),
    can_empty_tests: true,
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        function: "<?php\ndeclare(strict_types=1);\nfunction f(): array {\nBODY\n}",
        statement: "$x = !$a->b || $c === TRUE . '1 < 2'; // 3 + 4",
        mutations: "!> ||>&& ===>!== TRUE>FALSE",
        plants: &[
            ("$a = $b >= $c;", "$a = $b > $c;"),
            ("if ($id !== $owner) g();", "if ($id === $owner) g();"),
            ("flock($file, LOCK_EX);", "flock($file, LOCK_SH);"),
            ("$this->copy($from, $to);", "$this->copy($to, $from);"),
            ("throw new Bad($a);", "return [];"),
            ("$a = max($b, $c);", "$a = min($b, $c);"),
        ],
    },
};

/// Whether the statement comes after `<?=`, which would print the tripwire's value in its place.
fn is_echoed(source: &Source, statement: Node) -> bool {
    source.content[..statement.start_byte()]
        .trim_ascii_end()
        .ends_with(b"<?=")
}

/// Returns the offset at which the code ends. PHP prints the text after a final `?>`, and all of a file that has no
/// opening tag.
fn end_of_code(source: &Source) -> Option<usize> {
    let mut last_tag: Option<Node> = None;
    let mut pending = vec![source.root()];
    while let Some(node) = pending.pop() {
        let is_tag = matches!(node.kind(), "php_tag" | "php_end_tag");
        if is_tag && last_tag.is_none_or(|tag| tag.start_byte() < node.start_byte()) {
            last_tag = Some(node);
        }
        pending.extend(named_children(node));
    }
    let tag = last_tag?;
    Some(if tag.kind() == "php_tag" {
        source.content.len()
    } else {
        tag.start_byte()
    })
}

/// Turns `throw` into a `return` of the emptiest value that the function's type has.
fn return_instead_of_throwing(source: &Source, node: Node) -> Option<String> {
    if node.kind() != "throw_expression" || node.parent()?.kind() != "expression_statement" {
        return None;
    }
    let declared = source.function_around(node)?.child_by_field_name("return_type");
    let statement = match declared.map(|declared| source.text(declared)) {
        None | Some("void") => "return",
        Some("bool") => "return false",
        Some("int" | "float") => "return 0",
        Some("string") => "return ''",
        Some("array") => "return []",
        Some(other) if other == "mixed" || other.starts_with('?') => "return null",
        Some(_) => return None,
    };
    Some(statement.to_owned())
}

/// Takes a shared lock on a file in place of an exclusive one, or turns `$query->lockForUpdate()` into `$query`.
fn weaken_lock(source: &Source, node: Node) -> Option<String> {
    if node.kind() == "name" && source.text(node) == "LOCK_EX" {
        return Some("LOCK_SH".to_owned());
    }
    let (receiver, method) = parts_of_method_call(node)?;
    (source.text(method) == "lockForUpdate").then(|| source.text(receiver).to_owned())
}

/// Turns `trim($a)` into `$a`.
fn drop_normaliser(source: &Source, node: Node) -> Option<String> {
    let (function, arguments) = parts_of_call(node)?;
    let [argument] = named_children(arguments)[..] else {
        return None;
    };
    let name = source.text(function).trim_start_matches('\\');
    (node.kind() == "function_call_expression" && NORMALISERS.contains(&name)).then(|| source.text(argument).to_owned())
}
