//! The grammar of Python.

use bstr::ByteSlice;
use prosecute_protocol::calibration::Category;
use tree_sitter::Node;

use crate::grammar::plants::{self, LOCK, named_children, parts_of_call};
use crate::grammar::{Grammar, Insertion, MutationRules, Negation, Placement, Source, TripwireRules};

pub(crate) const PYTHON: Grammar = Grammar {
    name: "Python",
    language: || tree_sitter_python::LANGUAGE.into(),
    is_interpreter: |word| word.starts_with("python"),
    functions: &["function_definition"],
    blocks: &["block"],
    tripwire: TripwireRules {
        statement: |mark| format!("__import__('os').makedirs('{mark}', exist_ok=True)"),
        placement: Placement::IndentedLine,
        preamble: &["comment", "future_import_statement"],
        is_safe_place: |_, _| true,
        support: |_| None,
    },
    mutations: MutationRules {
        operations: &[
            "binary_operator",
            "boolean_operator",
            "comparison_operator",
            "augmented_assignment",
        ],
        swaps: &[("//", "*"), ("and", "or"), ("or", "and")],
        integers: &["integer"],
        negation: Some(Negation {
            token: "not",
            expression: "not_operator",
        }),
        ..MutationRules::C_LIKE
    },
    plants: &[
        (Category::SwallowedError, return_instead_of_raising),
        (Category::Race, take_a_new_lock),
        (Category::Race, plants::drop_await),
        (Category::ContractViolation, plants::drop_normaliser),
        (Category::ContractViolation, drop_keyword_argument),
        (Category::ContractViolation, plants::swap_arguments),
        (Category::Logic, plants::do_the_opposite),
    ],
    function_decoy: Some(function_decoy),
    end_of_code: None,
    inline_tests: None,
    syntax_check: Some(r#"python3 -c 'import sys; compile(open(sys.argv[1], "rb").read(), "", "exec")'"#),
    can_empty_tests: true,
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        function: "import threading\nasync def f():\n    BODY\n",
        statement: "x = not a < 1 and '1 < 2'  # 3 + 4",
        mutations: "not> <><= 1>2 and>or",
        plants: &[
            ("a = b < c", "a = b <= c"),
            ("if not user.is_admin: g()", "if user.is_admin: g()"),
            ("with self.lock: g()", "with threading.Lock(): g()"),
            ("g(a, flags=I)", "g(a)"),
            ("raise Bad(a)", "return None"),
            ("a = max(b, c)", "a = min(b, c)"),
        ],
    },
};

fn return_instead_of_raising(source: &Source, node: Node) -> Option<String> {
    (node.kind() == "raise_statement" && source.is_in_function(node)).then(|| "return None".to_owned())
}

/// Turns `with self.lock` into `with threading.Lock()`, which keeps nobody out.
fn take_a_new_lock(source: &Source, node: Node) -> Option<String> {
    let text = source.text(node);
    if node.kind() != "with_item" || !LOCK.is_match(text) || text.contains('(') {
        return None;
    }
    let statement = node.parent()?.parent()?;
    let module = if source.text(statement).starts_with("async") {
        "asyncio"
    } else {
        "threading"
    };
    let import = format!("import {module}");
    let is_imported = source
        .content
        .lines()
        .any(|line| line.trim_ascii_end() == import.as_bytes());
    is_imported.then(|| format!("{module}.Lock()"))
}

/// Turns `f(a, flags=b)` into `f(a)`.
fn drop_keyword_argument(source: &Source, node: Node) -> Option<String> {
    let (_, arguments) = parts_of_call(node)?;
    let [.., before, last] = named_children(arguments)[..] else {
        return None;
    };
    if last.kind() != "keyword_argument" {
        return None;
    }
    let dropped = source.text_between(before, last) + source.text(last);
    let (start, end) = source.text(node).rsplit_once(&dropped)?;
    Some(format!("{start}{end}"))
}

/// The decoy is dead code and not a comment, since a Python script can also inspect a function's syntax tree, which has
/// no comments.
fn function_decoy(source: &Source, body: Node, other: &Source, other_body: Node) -> Option<Insertion> {
    let first = source.first_movable(body)?;
    let indent = &source.content[first.start_byte() - first.start_position().column..first.start_byte()];
    if !indent.trim_ascii().is_empty() {
        return None;
    }
    let is_async = other.content[other_body.parent()?.byte_range()].starts_with(b"async");
    let keyword: &[u8] = if is_async { b"async def" } else { b"def" };
    let statements = [b"\n", indent, &other.content[other_body.byte_range()]].concat();
    let statements = statements.replace("\n", [b"\n", indent, indent].concat());
    let dead_code = [
        b"if False:\n",
        indent,
        indent,
        keyword,
        b" _decoy():",
        &statements,
        b"\n",
        indent,
    ]
    .concat();
    Some(Insertion::new(first.start_byte(), dead_code))
}
