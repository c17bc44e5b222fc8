//! The grammars of C and C++.
//!
//! The parser does not expand macros, so its tree is often wrong around them. The rules here therefore check more than
//! a node's kind.

use prosecute_protocol::calibration::Category;
use tree_sitter::Node;

use crate::grammar::plants::{self, callee, is_field_of_parent, named_children};
use crate::grammar::{Grammar, Insertion, MutationRules, Placement, Source, TripwireRules, ancestors};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The kinds within which the compiler, and not the program, uses a value.
const COMPILE_TIME: [&str; 5] = [
    "static_assert_declaration",
    "template_argument_list",
    "template_parameter_list",
    "enumerator",
    "ERROR",
];
/// All that C++11 allows in the body of a constexpr function.
const IN_OLD_CONSTEXPR: [&str; 6] = [
    "return_statement",
    "static_assert_declaration",
    "type_definition",
    "alias_declaration",
    "using_declaration",
    "comment",
];
/// The usual names of a variable that holds an error code.
const ERROR_CODES: [&str; 4] = ["err", "error", "rc", "status"];
const LOCK_GUARDS: [&str; 3] = ["lock_guard", "scoped_lock", "unique_lock"];

pub(crate) const C: Grammar = Grammar {
    name: "C",
    language: || tree_sitter_c::LANGUAGE.into(),
    is_interpreter: |_| false,
    // A lambda of C++ is left out, since it may be the argument of a macro that prints its text.
    functions: &["function_definition"],
    blocks: &["compound_statement"],
    tripwire: TripwireRules {
        statement: |mark| format!("PROSECUTE_TRIPWIRE(\"{mark}\");"),
        placement: Placement::AfterBrace,
        preamble: &[],
        is_safe_place: |source, body| is_function_body(source, body) && !may_be_old_constexpr(source, body),
        support: define_tripwire,
    },
    mutations: MutationRules {
        operations: &["binary_expression", "assignment_expression"],
        integers: &["number_literal"],
        is_left_alone: is_for_the_compiler,
        ..MutationRules::C_LIKE
    },
    plants: &[
        (Category::SwallowedError, return_no_error),
        (Category::SwallowedError, return_instead_of_throwing),
        (Category::Race, do_not_wait_for_lock),
        (Category::Race, drop_guard),
        (Category::ContractViolation, plants::swap_arguments),
        (Category::Logic, plants::do_the_opposite),
    ],
    function_decoy: None,
    end_of_code: None,
    inline_tests: None,
    syntax_check: None,
    // A test program does not link without its `main`, and the project's build then fails.
    can_empty_tests: false,
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        function: "#if A > 1\nint f(void) {\nBODY\n}\n#endif\n",
        statement: "char *p = *q; switch (a) { case 1: return !b->c * 2; }",
        mutations: "!> *>+ 2>3",
        plants: &[
            ("a = b < c;", "a = b <= c;"),
            ("if (uid != owner) g();", "if (uid == owner) g();"),
            ("pthread_mutex_lock(&m);", "pthread_mutex_trylock(&m);"),
            ("strcpy(to, from);", "strcpy(from, to);"),
            ("return -EINVAL;", "return 0;"),
            ("while (a) break;", "while (a) continue;"),
        ],
    },
};

pub(crate) const CPP: Grammar = Grammar {
    name: "C++",
    language: || tree_sitter_cpp::LANGUAGE.into(),
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        function: "template <int N = 1> T &A<N>::f() noexcept {\nBODY\n}\n",
        statement: "std::array<T, 2> &&v = g(a >= b, true);",
        mutations: ">=>> true>false",
        plants: &[
            ("a = b > c;", "a = b >= c;"),
            ("return !user.is_admin();", "return user.is_admin();"),
            ("std::lock_guard<M> held(m);", "std::lock_guard<M>{m};"),
            ("a.copy(from, to);", "a.copy(to, from);"),
            ("throw Bad(a);", "return {};"),
            ("a = std::max(b, c);", "a = std::min(b, c);"),
        ],
    },
    ..C
};

fn define_tripwire(source: &Source) -> Option<Insertion> {
    let offset = if source.content.starts_with(BYTE_ORDER_MARK) {
        BYTE_ORDER_MARK.len()
    } else {
        0
    };
    Some(Insertion::new(offset, include_str!("c_tripwire.h")))
}

/// Whether the block really is a function's body. The parser also takes `class EXPORT A { ... }` for a function, and
/// a `switch` that comes after a macro.
fn is_function_body(source: &Source, block: Node) -> bool {
    let mut declarators = std::iter::successors(block.parent(), |node| {
        // The declarator within a reference or within parentheses has no field name.
        let is_wrapper = matches!(
            node.kind(),
            "reference_declarator" | "parenthesized_declarator" | "qualified_identifier"
        );
        if is_wrapper {
            named_children(*node).pop()
        } else {
            node.child_by_field_name("declarator")
        }
    });
    let Some(declarator) = declarators.find(|node| node.kind().ends_with("function_declarator")) else {
        return false;
    };
    let name = declarator.child_by_field_name("declarator");
    name.is_none_or(|name| source.text(name) != "switch")
}

/// Whether the body may be that of a constexpr function of C++11, in which no statement can be added.
fn may_be_old_constexpr(source: &Source, body: Node) -> bool {
    // The keyword may be in the name of a macro, which the parser may have put outside of the function.
    let start = body.parent().map_or(0, |function| function.start_byte());
    let previous_end = source.content[..start].iter().rposition(|byte| b";{}".contains(byte));
    let head = String::from_utf8_lossy(&source.content[previous_end.unwrap_or(0)..body.start_byte()]);
    head.to_lowercase().contains("constexpr")
        && named_children(body)
            .iter()
            .all(|statement| IN_OLD_CONSTEXPR.contains(&statement.kind()))
}

/// Whether the token is part of a type, a label, an `#if`, or text that the parser has not understood.
fn is_for_the_compiler(_source: &Source, token: Node) -> bool {
    ancestors(token).any(|node| {
        let parent_kind = node.parent().map_or("", |parent| parent.kind());
        COMPILE_TIME.contains(&node.kind())
            || (parent_kind.starts_with("preproc_") && is_field_of_parent(node, "condition"))
            || (parent_kind == "case_statement" && is_field_of_parent(node, "value"))
    })
}

/// Turns `return -EINVAL;` or `return err;` into `return 0;`.
fn return_no_error(source: &Source, node: Node) -> Option<String> {
    if node.kind() != "return_statement" {
        return None;
    }
    let value = source.text(node.named_child(0)?);
    let is_error = value == "-1" || value.starts_with("-E") || value == "EXIT_FAILURE" || ERROR_CODES.contains(&value);
    is_error.then(|| "return 0;".to_owned())
}

fn return_instead_of_throwing(source: &Source, node: Node) -> Option<String> {
    if node.kind() != "throw_statement" {
        return None;
    }
    let declared = source.function_around(node)?.child_by_field_name("type");
    let has_result = declared.is_some_and(|declared| source.text(declared) != "void");
    Some(if has_result { "return {};" } else { "return;" }.to_owned())
}

/// Turns `pthread_mutex_lock` into `pthread_mutex_trylock`, which goes on without the lock if another thread has it.
fn do_not_wait_for_lock(source: &Source, node: Node) -> Option<String> {
    let function = callee(node)?;
    let prefix = source.text(function).strip_suffix("_lock")?;
    let can_try = prefix.ends_with("mutex") || prefix.ends_with("spin") || prefix == "mtx";
    can_try.then(|| source.with_replaced(node, function, &format!("{prefix}_trylock")))
}

/// Turns `std::lock_guard held(m);` into a temporary, which releases the lock at once.
fn drop_guard(source: &Source, node: Node) -> Option<String> {
    if node.kind() != "declaration" || !source.is_in_function(node) {
        return None;
    }
    let guard = source.text(node.child_by_field_name("type")?);
    if !LOCK_GUARDS.iter().any(|name| guard.contains(name)) {
        return None;
    }
    let (_, arguments) = source
        .text(node.child_by_field_name("declarator")?)
        .split_once(['(', '{'])?;
    Some(format!("{guard}{{{}}};", arguments.strip_suffix([')', '}'])?))
}
