//! The grammar of Java.

use prosecute_protocol::calibration::Category;
use tree_sitter::Node;

use crate::grammar::plants::{self, is_field_of_parent, named_children, parts_of_call};
use crate::grammar::{Grammar, MutationRules, Placement, Source, TripwireRules, ancestors};

pub(crate) const JAVA: Grammar = Grammar {
    name: "Java",
    language: || tree_sitter_java::LANGUAGE.into(),
    is_interpreter: |_| false,
    functions: &[
        "method_declaration",
        "constructor_declaration",
        "compact_constructor_declaration",
        "lambda_expression",
    ],
    blocks: &["block", "constructor_body"],
    tripwire: TripwireRules {
        // Unlike `Files.createDirectory`, this method throws no checked exception.
        statement: |mark| format!("new java.io.File(\"{mark}\").mkdir();"),
        placement: Placement::AfterBrace,
        preamble: &["explicit_constructor_invocation"],
        is_safe_place: |_, _| true,
        support: |_| None,
    },
    mutations: MutationRules {
        operations: &["binary_expression", "assignment_expression"],
        integers: &["decimal_integer_literal"],
        is_left_alone: |_, token| joins_strings(token) || steers_the_compiler(token),
        ..MutationRules::C_LIKE
    },
    plants: &[
        (Category::SwallowedError, return_instead_of_throwing),
        (Category::Race, take_a_new_lock),
        (Category::Race, drop_synchronized),
        (Category::ContractViolation, plants::drop_normaliser),
        (Category::ContractViolation, swap_arguments_of_one_type),
        (Category::Logic, plants::do_the_opposite),
    ],
    function_decoy: None,
    end_of_code: None,
    inline_tests: None,
    syntax_check: None,
    can_empty_tests: true,
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        function: "class A {\nboolean f() {\nBODY\n}\n}",
        statement: "List<T> x = g(a + \"b\" + c, d + 1); while (true) { switch (e) { case 2: return !false; } }",
        mutations: "+>- 1>2 !> false>true",
        plants: &[
            ("a = b < c;", "a = b <= c;"),
            ("if (!user.isAdmin()) g();", "if (user.isAdmin()) g();"),
            ("synchronized (this) { g(); }", "synchronized (new Object()) { g(); }"),
            ("a = b.trim();", "a = b;"),
            ("throw new Bad(a);", "return false;"),
            ("a = Math.max(b, c);", "a = Math.min(b, c);"),
        ],
    },
};

/// Whether the token is a `+` or a `+=` in a sum that has a string literal. Strings cannot be subtracted.
fn joins_strings(token: Node) -> bool {
    if !matches!(token.kind(), "+" | "+=") {
        return false;
    }
    let is_operation = |node: &Node| matches!(node.kind(), "binary_expression" | "assignment_expression");
    let mut pending = Vec::from_iter(ancestors(token).skip(1).take_while(is_operation).last());
    while let Some(node) = pending.pop() {
        if node.kind() == "string_literal" {
            return true;
        }
        if is_operation(&node) {
            pending.extend(named_children(node));
        }
    }
    false
}

/// Whether the token is a label of a `switch`, which must be unique, or the `true` of an endless loop, without which
/// the loop's body is rejected as unreachable.
fn steers_the_compiler(token: Node) -> bool {
    token.parent().is_some_and(|parent| {
        parent.kind() == "switch_label" || (token.kind() == "true" && is_field_of_parent(parent, "condition"))
    })
}

/// Turns `throw` into a `return` of the emptiest value that the method's type has.
fn return_instead_of_throwing(source: &Source, node: Node) -> Option<String> {
    if node.kind() != "throw_statement" {
        return None;
    }
    let statement = match source.function_around(node)?.child_by_field_name("type")?.kind() {
        "void_type" => "return;",
        "boolean_type" => "return false;",
        "integral_type" | "floating_point_type" => "return 0;",
        _ => "return null;",
    };
    Some(statement.to_owned())
}

/// Turns `synchronized (this)` into `synchronized (new Object())`, which keeps nobody out.
fn take_a_new_lock(_source: &Source, node: Node) -> Option<String> {
    let is_lock = node.kind() == "parenthesized_expression" && node.parent()?.kind() == "synchronized_statement";
    is_lock.then(|| "(new Object())".to_owned())
}

/// Turns `public synchronized` into `public`.
fn drop_synchronized(source: &Source, node: Node) -> Option<String> {
    if node.kind() != "modifiers" {
        return None;
    }
    let (before, after) = source.text(node).split_once(" synchronized")?;
    Some(format!("{before}{after}"))
}

/// Turns `f(a, b)` into `f(b, a)`, if the two variables have one type. Other swaps seldom compile.
fn swap_arguments_of_one_type(source: &Source, node: Node) -> Option<String> {
    let swapped = plants::swap_arguments(source, node)?;
    let (_, arguments) = parts_of_call(node)?;
    let function = source.function_around(node)?;
    let type_of = |index| declared_type(source, function, source.text(arguments.named_child(index)?));
    (type_of(0)? == type_of(1)?).then_some(swapped)
}

/// The type of a parameter or a local variable of the function.
fn declared_type<'a>(source: &Source<'a>, function: Node, name: &str) -> Option<&'a str> {
    let mut pending = vec![function];
    while let Some(node) = pending.pop() {
        let declaration = match node.kind() {
            "formal_parameter" | "enhanced_for_statement" => Some(node),
            "variable_declarator" => node.parent(),
            _ => None,
        };
        if let Some(declaration) = declaration
            && node
                .child_by_field_name("name")
                .is_some_and(|declared| source.text(declared) == name)
        {
            return Some(source.text(declaration.child_by_field_name("type")?));
        }
        pending.extend(named_children(node));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::JAVA;
    use crate::conformance::planted_lines;

    #[test]
    fn only_arguments_of_one_type_are_swapped() {
        let planted = |call| {
            let text = format!("class A {{ void f(String a, int b) {{ String c;\n{call}\n}} }}");
            planted_lines(&JAVA, &text, 2)
        };
        assert_eq!(planted("g(a, c);"), ["contract-violation: g(c, a);"]);
        assert_eq!(planted("g(a, b);"), [""; 0]);
    }
}
