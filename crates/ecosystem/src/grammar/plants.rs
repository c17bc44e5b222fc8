//! Finds mechanical plants: edits of one line that leave it looking as an author might have written it.
//!
//! This module also has the operators that several grammars share.

use std::sync::LazyLock;

use prosecute_protocol::calibration::Category;
use regex::Regex;
use tree_sitter::Node;

use super::mutants::opposite_in;
use super::source::{ancestors, line_of};
use super::{Mutation, Source};

/// Functions that are easily taken for each other. Libraries borrow names, so all languages share this list.
const OPPOSITES: [[&str; 2]; 16] = [
    ["min", "max"],
    ["Min", "Max"],
    ["any", "all"],
    ["some", "every"],
    ["floor", "ceil"],
    ["startswith", "endswith"],
    ["startsWith", "endsWith"],
    ["starts_with", "ends_with"],
    ["HasPrefix", "HasSuffix"],
    ["is_some", "is_none"],
    ["any?", "all?"],
    ["anyMatch", "allMatch"],
    ["any_of", "all_of"],
    ["start_with?", "end_with?"],
    ["str_starts_with", "str_ends_with"],
    ["strchr", "strrchr"],
];
/// Methods that give back a cleaned or separate copy, on which a caller comes to rely.
const NORMALISERS: [&str; 12] = [
    "copy",
    "strip",
    "lower",
    "casefold",
    "slice",
    "trim",
    "toLowerCase",
    "to_lowercase",
    "rev",
    "dup",
    "downcase",
    "chomp",
];
/// The kinds of calls, in all grammars.
const CALLS: [&str; 6] = [
    "call",
    "call_expression",
    "method_invocation",
    "function_call_expression",
    "member_call_expression",
    "scoped_call_expression",
];
/// The kinds of loops, in the grammars that have a `switch`.
const LOOPS: [&str; 7] = [
    "for_statement",
    "for_in_statement",
    "for_range_loop",
    "enhanced_for_statement",
    "foreach_statement",
    "while_statement",
    "do_statement",
];

/// Words that show a condition to be about who may do something.
static ACCESS: LazyLock<Regex> = LazyLock::new(|| {
    let words = "(?i)auth(?:[^o]|ori[sz]|$)|permi[st]|allowed|admin|owner|role|password|credential|signature|forbid|denied|logged_?in";
    Regex::new(words).expect("a fixed pattern")
});
pub(crate) static LOCK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)(?:^|[^b])lock|mutex").expect("a fixed pattern"));

impl Source<'_> {
    /// Returns the bugs that could be planted on the wanted lines.
    pub fn plants(&self, is_wanted: impl Fn(u32) -> bool) -> Vec<(Category, Mutation)> {
        let mutations = self.mutations(&is_wanted).into_iter();
        let mut found: Vec<_> = mutations.map(|mutation| self.plant_of_mutation(mutation)).collect();
        let mut pending = vec![self.root()];
        while let Some(node) = pending.pop() {
            if is_wanted(line_of(node)) && node.end_position().row == node.start_position().row {
                found.extend(self.plant_in(node));
            }
            pending.extend(node.named_children(&mut node.walk()));
        }
        found
    }

    fn plant_of_mutation(&self, mut mutation: Mutation) -> (Category, Mutation) {
        let token = self
            .root()
            .descendant_for_byte_range(mutation.range.start, mutation.range.end);
        // When a token such as `not` is dropped, the space after it goes too. A double space would give the plant away.
        if mutation.text.is_empty() && self.content.get(mutation.range.end) == Some(&b' ') {
            mutation.range.end += 1;
        }
        let is_decision = |node: &Node| is_field_of_parent(*node, "condition") || node.kind() == "return_statement";
        let decision = token.into_iter().flat_map(ancestors).find(is_decision);
        let category = match self.content[mutation.range.start] {
            b'<' | b'>' | b'0'..=b'9' => Category::OffByOne,
            b'+' | b'-' | b'*' | b'/' | b'%' => Category::Logic,
            _ if decision.is_some_and(|node| ACCESS.is_match(self.text(node))) => Category::AuthBypass,
            _ => Category::Logic,
        };
        (category, mutation)
    }

    fn plant_in(&self, node: Node) -> Option<(Category, Mutation)> {
        let mut operators = self.grammar.plants.iter();
        let (category, text) = operators.find_map(|(category, operator)| Some((*category, operator(self, node)?)))?;
        (text != self.text(node)).then(|| {
            (
                category,
                Mutation {
                    line: line_of(node),
                    range: node.byte_range(),
                    text,
                },
            )
        })
    }

    pub(crate) fn is_in_function(&self, node: Node) -> bool {
        ancestors(node).any(|node| self.function_body(node).is_some())
    }

    /// The innermost function around the node, whatever its body is.
    pub(crate) fn function_around<'t>(&self, node: Node<'t>) -> Option<Node<'t>> {
        ancestors(node).find(|node| self.grammar.functions.contains(&node.kind()))
    }

    /// Returns the node's text, with the text of one of its parts replaced.
    pub(crate) fn with_replaced(&self, node: Node, part: Node, text: &str) -> String {
        let whole = self.text(node);
        let before = whole.get(..part.start_byte() - node.start_byte()).unwrap_or_default();
        let after = whole.get(part.end_byte() - node.start_byte()..).unwrap_or_default();
        format!("{before}{text}{after}")
    }

    pub(crate) fn text_between(&self, first: Node, second: Node) -> String {
        String::from_utf8_lossy(&self.content[first.end_byte()..second.start_byte()]).into_owned()
    }
}

pub(crate) fn named_children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

pub(crate) fn is_field_of_parent(node: Node, field: &str) -> bool {
    node.parent().and_then(|parent| parent.child_by_field_name(field)) == Some(node)
}

/// What a call calls. Some grammars count the receiver as a part of that, and others give only the method's name.
pub(crate) fn callee(node: Node) -> Option<Node> {
    if !CALLS.contains(&node.kind()) {
        return None;
    }
    first_field(node, &["function", "method", "name"])
}

/// The function and the list of arguments of a call.
pub(crate) fn parts_of_call(node: Node) -> Option<(Node, Node)> {
    Some((callee(node)?, node.child_by_field_name("arguments")?))
}

/// The receiver and the method's name of a call such as `a.trim()`.
pub(crate) fn parts_of_method_call(node: Node) -> Option<(Node, Node)> {
    let function = callee(node)?;
    if let Some(receiver) = first_field(node, &["receiver", "object"]) {
        return Some((receiver, function));
    }
    match named_children(function)[..] {
        [receiver, method] => Some((receiver, method)),
        _ => None,
    }
}

fn first_field<'t>(node: Node<'t>, fields: &[&str]) -> Option<Node<'t>> {
    fields.iter().find_map(|field| node.child_by_field_name(field))
}

/// Turns the statement `await f()` into `f()`.
pub(crate) fn drop_await(source: &Source, node: Node) -> Option<String> {
    if !matches!(node.kind(), "await" | "await_expression") || node.parent()?.kind() != "expression_statement" {
        return None;
    }
    Some(source.text(named_children(node).pop()?).to_owned())
}

/// Turns `a.trim()` into `a`.
pub(crate) fn drop_normaliser(source: &Source, node: Node) -> Option<String> {
    let (receiver, method) = parts_of_method_call(node)?;
    let arguments = node.child_by_field_name("arguments");
    let has_arguments = arguments.is_some_and(|list| list.named_child_count() > 0);
    (!has_arguments && NORMALISERS.contains(&source.text(method))).then(|| source.text(receiver).to_owned())
}

/// Turns `f(a, b)` into `f(b, a)`. The order does not matter to a function such as `max`, which is left alone.
pub(crate) fn swap_arguments(source: &Source, node: Node) -> Option<String> {
    let (function, arguments) = parts_of_call(node)?;
    let [first, second] = named_children(arguments)[..] else {
        return None;
    };
    if !is_variable(first) || !is_variable(second) || opposite_name(source, function).is_some() {
        return None;
    }
    let between = source.text_between(first, second);
    let written = format!("{}{between}{}", source.text(first), source.text(second));
    let swapped = format!("{}{between}{}", source.text(second), source.text(first));
    let list = source.text(arguments).replacen(&written, &swapped, 1);
    Some(source.with_replaced(node, arguments, &list))
}

/// Whether an argument is just a variable. The grammar of PHP has a further node around each argument.
fn is_variable(argument: Node) -> bool {
    match (argument.kind(), &named_children(argument)[..]) {
        ("argument", [value]) => value.kind() == "variable_name",
        (kind, _) => kind == "identifier",
    }
}

/// Exchanges `break` and `continue`, or calls a function such as `min` in place of `max`.
pub(crate) fn do_the_opposite(source: &Source, node: Node) -> Option<String> {
    match node.kind() {
        "break_statement" if !leaves_switch(node) => Some(source.text(node).replacen("break", "continue", 1)),
        "continue_statement" | "continue_expression" => Some(source.text(node).replacen("continue", "break", 1)),
        _ if node.parent().and_then(callee) == Some(node) => opposite_name(source, node),
        _ => None,
    }
}

/// Whether a `break` ends a `switch`, where there may be no loop to continue.
fn leaves_switch(statement: Node) -> bool {
    let is_switch = |node: &Node| node.kind().contains("switch");
    let target = ancestors(statement).find(|node| is_switch(node) || LOOPS.contains(&node.kind()));
    target.as_ref().is_some_and(is_switch)
}

fn opposite_name(source: &Source, function: Node) -> Option<String> {
    let name = named_children(function).pop().unwrap_or(function);
    let opposite = opposite_in(&OPPOSITES, source.text(name))?;
    Some(source.with_replaced(function, name, opposite))
}

#[cfg(test)]
mod tests {
    use crate::Grammar;
    use crate::conformance::planted_lines;

    #[test]
    fn comments_strings_and_authors_are_left_alone() {
        let python = Grammar::of("a.py", b"").unwrap();
        assert_eq!(planted_lines(python, "a = 'max(b, c) < 1'  # raise 2", 1), [""; 0]);
        assert_eq!(
            planted_lines(python, "if author == a: pass", 1),
            ["logic: if author != a: pass"]
        );
    }
}
