//! The grammar of Ruby.

use bstr::ByteSlice;
use prosecute_protocol::calibration::Category;
use tree_sitter::Node;

use crate::grammar::plants::{self, callee, named_children, parts_of_method_call};
use crate::grammar::{Grammar, MutationRules, Negation, Placement, Source, TripwireRules};

pub(crate) const RUBY: Grammar = Grammar {
    name: "Ruby",
    language: || tree_sitter_ruby::LANGUAGE.into(),
    is_interpreter: |word| word.starts_with("ruby"),
    functions: &["method", "singleton_method", "do_block", "block"],
    blocks: &["body_statement", "block_body"],
    tripwire: TripwireRules {
        statement: tripwire,
        placement: Placement::BeforeStatement,
        preamble: &[
            "comment",
            "heredoc_body",
            "empty_statement",
            "rescue",
            "else",
            "ensure",
            "uninterpreted",
        ],
        is_safe_place,
        support: |_| None,
    },
    mutations: MutationRules {
        operations: &["binary", "operator_assignment"],
        swaps: &[("and", "or"), ("or", "and")],
        integers: &["integer"],
        negation: Some(Negation {
            token: "!",
            expression: "unary",
        }),
        ..MutationRules::C_LIKE
    },
    plants: &[
        (Category::SwallowedError, return_instead_of_raising),
        (Category::Race, take_a_new_lock),
        (Category::ContractViolation, plants::drop_normaliser),
        (Category::ContractViolation, plants::swap_arguments),
        (Category::Logic, exchange_next_and_break),
        (Category::Logic, plants::do_the_opposite),
    ],
    function_decoy: None,
    end_of_code: Some(end_of_code),
    inline_tests: None,
    syntax_check: Some("ruby -c"),
    can_empty_tests: true,
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        function: "class A < B\n  def f\n    BODY\n  end\nend\n",
        statement: "x = !a.empty? && b < 1 or g('1 < 2', *c, true) # 3 + 4",
        mutations: "!> &&>|| <><= 1>2 or>and true>false",
        plants: &[
            ("a = b < c", "a = b <= c"),
            ("g if user == owner", "g if user != owner"),
            ("@lock.synchronize { g }", "Mutex.new.synchronize { g }"),
            ("a = b.strip", "a = b"),
            ("raise Bad, 'no' if a", "return if a"),
            ("a = b.any?(&:c)", "a = b.all?(&:c)"),
        ],
    },
};

/// Returns the tripwire's statement. Its constants begin with `::`, so that they are found in a `BasicObject` too. It
/// looks for the mark with `FileTest`, since a project's tests often put a mock on `File`.
fn tripwire(mark: &str) -> String {
    format!("begin; ::Dir.mkdir('{mark}') unless ::FileTest.exist?('{mark}'); rescue ::SystemCallError; end; ")
}

/// In a body that has no statement, the tripwire's value would become the result.
fn is_safe_place(source: &Source, node: Node) -> bool {
    !RUBY.blocks.contains(&node.kind()) || source.first_movable(node).is_some()
}

/// The text after a line `__END__` is data that the program can read.
fn end_of_code(source: &Source) -> Option<usize> {
    match named_children(source.root()).pop() {
        Some(data) if data.kind() == "uninterpreted" => source.content[..data.start_byte()].rfind("__END__"),
        _ => Some(source.content.len()),
    }
}

fn return_instead_of_raising(source: &Source, node: Node) -> Option<String> {
    let is_raise = source.text(callee(node)?) == "raise" && node.child_by_field_name("receiver").is_none();
    if !is_raise {
        return None;
    }
    let is_in_method = source.function_around(node)?.kind().ends_with("method");
    let keyword = if is_in_method { "return" } else { "next" };
    // Ruby rejects a jump in a place where a value is needed, as in `a = raise(b)`.
    let is_operand = matches!(node.parent()?.kind(), "assignment" | "argument_list");
    (!is_operand).then(|| keyword.to_owned())
}

/// Turns `@lock.synchronize` into `Mutex.new.synchronize`, which keeps nobody out.
fn take_a_new_lock(source: &Source, node: Node) -> Option<String> {
    let (receiver, method) = parts_of_method_call(node.parent()?)?;
    (receiver == node && source.text(method) == "synchronize").then(|| "Mutex.new".to_owned())
}

fn exchange_next_and_break(_source: &Source, node: Node) -> Option<String> {
    let opposite = match node.kind() {
        "next" => "break",
        "break" => "next",
        _ => return None,
    };
    named_children(node).is_empty().then(|| opposite.to_owned())
}
