//! Mechanical plants: edits of one line that leave it looking as an author might have written it.

use std::sync::LazyLock;

use prosecute_protocol::calibration::Category;
use regex::Regex;
use tree_sitter::Node;

use crate::mutants::{Mutation, mutations};
use crate::syntax::{Language, function_body};

const OPPOSITES: [[&str; 2]; 10] = [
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
];
/// Methods that give back a cleaned or separate copy, on which a caller comes to rely.
const NORMALISERS: [&str; 9] =
    ["copy", "strip", "lower", "casefold", "slice", "trim", "toLowerCase", "to_lowercase", "rev"];

static ACCESS: LazyLock<Regex> = LazyLock::new(|| {
    let words = "(?i)auth(?:[^o]|ori[sz]|$)|permi[st]|allowed|admin|owner|role|password|credential|signature|forbid|denied|logged_?in";
    Regex::new(words).expect("a fixed pattern")
});
static LOCK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)(?:^|[^b])lock|mutex").expect("a fixed pattern"));

struct Source<'a> {
    content: &'a [u8],
    language: Language,
}

/// All that lie on the given lines.
pub(super) fn candidates(path: &str, content: &[u8], is_wanted: impl Fn(u32) -> bool) -> Vec<(Category, Mutation)> {
    let Some((language, tree)) = Language::of(path, content).and_then(|it| Some((it, it.parse(content)?))) else {
        return Vec::new();
    };
    let source = Source { content, language };
    let mut found: Vec<_> =
        mutations(path, content, &is_wanted).into_iter().map(|it| source.of_token(tree.root_node(), it)).collect();
    let mut pending = vec![tree.root_node()];
    while let Some(node) = pending.pop() {
        let line = node.start_position().row as u32 + 1;
        if is_wanted(line) && node.end_position().row == node.start_position().row && language != Language::Shell {
            let edit = source.of_node(node).filter(|(_, text)| text != source.text(node));
            found.extend(edit.map(|(category, text)| (category, Mutation { line, range: node.byte_range(), text })));
        }
        pending.extend(node.named_children(&mut node.walk()));
    }
    found
}

fn ancestors(node: Node) -> impl Iterator<Item = Node> {
    std::iter::successors(Some(node), Node::parent)
}

fn named(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

impl Source<'_> {
    fn text(&self, node: Node) -> &str {
        node.utf8_text(self.content).unwrap_or_default()
    }

    /// The node's text, with that of one of its parts replaced.
    fn with(&self, node: Node, part: Node, text: &str) -> String {
        let (whole, start) = (self.text(node), node.start_byte());
        let (before, after) = (whole.get(..part.start_byte() - start), whole.get(part.end_byte() - start..));
        format!("{}{text}{}", before.unwrap_or_default(), after.unwrap_or_default())
    }

    fn of_token(&self, root: Node, mut mutation: Mutation) -> (Category, Mutation) {
        let (start, end) = (mutation.range.start, mutation.range.end);
        // Two spaces where `not` stood would point at the place.
        mutation.range.end += usize::from(mutation.text.is_empty() && self.content.get(end) == Some(&b' '));
        let is_condition =
            |node: &Node| node.parent().and_then(|it| it.child_by_field_name("condition")) == Some(*node);
        let token = root.descendant_for_byte_range(start, end);
        let mut around = token.into_iter().flat_map(ancestors);
        let decision = around.find(|node| is_condition(node) || node.kind() == "return_statement");
        let category = match self.content[start] {
            b'<' | b'>' | b'0'..=b'9' => Category::OffByOne,
            b'+' | b'-' | b'*' | b'/' | b'%' => Category::Logic,
            _ if decision.is_some_and(|node| ACCESS.is_match(self.text(node))) => Category::AuthBypass,
            _ => Category::Logic,
        };
        (category, mutation)
    }

    fn of_node(&self, node: Node) -> Option<(Category, String)> {
        let tagged = |category, text: Option<String>| Some((category, text?));
        tagged(Category::SwallowedError, self.swallowed(node))
            .or_else(|| tagged(Category::Race, self.unguarded(node)))
            .or_else(|| tagged(Category::ContractViolation, self.miscalled(node)))
            .or_else(|| tagged(Category::Logic, self.opposite(node)))
    }

    fn swallowed(&self, node: Node) -> Option<String> {
        let (text, first) = (self.text(node), node.named_child(0));
        ancestors(node).find_map(function_body)?;
        match (self.language, node.kind()) {
            (_, "raise_statement") => Some("return None".to_owned()),
            (_, "throw_statement") => Some(if text.ends_with(';') { "return;" } else { "return" }.to_owned()),
            (Language::Go, "return_statement") => {
                let error = named(first?).pop()?;
                let is_error = self.text(error) == "err"
                    || ["fmt.Errorf(", "errors."].iter().any(|it| self.text(error).starts_with(it));
                is_error.then(|| self.with(node, error, "nil"))
            }
            (Language::Rust, "try_expression") => {
                let is_statement = node.parent()?.kind() == "expression_statement";
                Some(format!("{}.{}()", self.text(first?), if is_statement { "ok" } else { "unwrap_or_default" }))
            }
            (Language::Rust, "return_expression") if text.starts_with("return Err(") => {
                Some("return Ok(Default::default())".to_owned())
            }
            _ => None,
        }
    }

    fn unguarded(&self, node: Node) -> Option<String> {
        let (text, last) = (self.text(node), named(node).pop()?);
        match (self.language, node.kind()) {
            (Language::Rust, "let_declaration") if text.starts_with("let _") && LOCK.is_match(self.text(last)) => {
                Some(format!("drop({});", self.text(last)))
            }
            (Language::Go, "defer_statement") if text.ends_with("Unlock()") => Some(self.text(last).to_owned()),
            (Language::Python, "with_item") if LOCK.is_match(text) && !text.contains('(') => {
                let imports = |module: &&str| {
                    self.content
                        .split(|&byte| byte == b'\n')
                        .any(|it| it.trim_ascii_end() == format!("import {module}").as_bytes())
                };
                let is_async = self.text(node.parent()?.parent()?).starts_with("async");
                Some(if is_async { "asyncio" } else { "threading" })
                    .filter(imports)
                    .map(|module| format!("{module}.Lock()"))
            }
            (Language::Rust | Language::Go, _) => None,
            (_, "await" | "await_expression") if node.parent()?.kind() == "expression_statement" => {
                Some(self.text(last).to_owned())
            }
            _ => None,
        }
    }

    fn miscalled(&self, node: Node) -> Option<String> {
        let is_call = matches!(node.kind(), "call" | "call_expression");
        let (function, arguments) =
            (node.child_by_field_name("function").filter(|_| is_call)?, node.child_by_field_name("arguments")?);
        let between = |one: Node, other: Node| {
            String::from_utf8_lossy(&self.content[one.end_byte()..other.start_byte()]).into_owned()
        };
        match (&named(function)[..], &named(arguments)[..]) {
            ([receiver, method], []) if NORMALISERS.contains(&self.text(*method)) => {
                Some(self.text(*receiver).to_owned())
            }
            (_, [.., before, last]) if last.kind() == "keyword_argument" => {
                let dropped = between(*before, *last) + self.text(*last);
                self.text(node).rsplit_once(&dropped).map(|(start, end)| format!("{start}{end}"))
            }
            (_, [one, other])
                if one.kind() == "identifier"
                    && other.kind() == "identifier"
                    && self.opposite_name(function).is_none() =>
            {
                let swapped = format!("({}{}{})", self.text(*other), between(*one, *other), self.text(*one));
                Some(self.with(node, arguments, &swapped))
            }
            _ => None,
        }
    }

    fn opposite_name(&self, function: Node) -> Option<String> {
        let name = named(function).pop().unwrap_or(function);
        let pair = OPPOSITES.iter().find(|pair| pair.contains(&self.text(name)))?;
        Some(self.with(function, name, pair[usize::from(pair[0] == self.text(name))]))
    }

    fn opposite(&self, node: Node) -> Option<String> {
        match node.kind() {
            "break_statement" => Some(self.text(node).replacen("break", "continue", 1)),
            "continue_statement" | "continue_expression" => Some(self.text(node).replacen("continue", "break", 1)),
            _ if node.parent()?.child_by_field_name("function") == Some(node) => self.opposite_name(node),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `«` and `»` enclose the line that is planted in.
    fn planted(path: &str, marked: &str) -> Vec<String> {
        let (line, source) =
            (marked[..marked.find('«').unwrap()].matches('\n').count(), marked.replace(['«', '»'], ""));
        let describe = |(category, mutation): (Category, Mutation)| {
            let mut text = source.clone();
            text.replace_range(mutation.range, &mutation.text);
            assert!(
                !Language::of(path, b"").unwrap().parse(text.as_bytes()).unwrap().root_node().has_error(),
                "{text}"
            );
            format!("{category}: {}", text.lines().nth(line).unwrap().trim())
        };
        let mut all: Vec<_> =
            candidates(path, source.as_bytes(), |it| it as usize == line + 1).into_iter().map(describe).collect();
        all.sort();
        all
    }

    #[test]
    fn each_language_has_each_category() {
        for (path, [start, end], lines) in [
            (
                "a.py",
                ["import threading\nasync def f():\n    ", "\n"],
                [
                    ("a = b < c", "a = b <= c"),
                    ("if not user.is_admin: g()", "if user.is_admin: g()"),
                    ("with self.lock: g()", "with threading.Lock(): g()"),
                    ("g(a, flags=I)", "g(a)"),
                    ("raise Bad(a)", "return None"),
                    ("a = max(b, c)", "a = min(b, c)"),
                ],
            ),
            (
                "a.ts",
                ["async function f() {\n", "\n}"],
                [
                    ("a = b >= c;", "a = b > c;"),
                    ("if (id !== owner) g();", "if (id === owner) g();"),
                    ("await save(a);", "save(a);"),
                    ("a = b.trim();", "a = b;"),
                    ("throw new Error(a);", "return;"),
                    ("a = b.some(c);", "a = b.every(c);"),
                ],
            ),
            (
                "a.rs",
                ["fn f() {\n", "\n}"],
                [
                    ("a = 1;", "a = 2;"),
                    ("if !allowed(a) { g() }", "if allowed(a) { g() }"),
                    ("let _guard = m.lock();", "drop(m.lock());"),
                    ("g(from, to);", "g(to, from);"),
                    ("save(a)?;", "save(a).ok();"),
                    ("a = b.min(c);", "a = b.max(c);"),
                ],
            ),
            (
                "a.go",
                ["package a\nfunc f() {\n", "\n}"],
                [
                    ("a = b <= c", "a = b < c"),
                    ("return authorized && b", "return authorized || b"),
                    ("defer mu.Unlock()", "mu.Unlock()"),
                    ("copy(dst, src)", "copy(src, dst)"),
                    ("return a, err", "return a, nil"),
                    ("continue", "break"),
                ],
            ),
        ] {
            for (category, (line, expected)) in Category::WORDS.iter().zip(lines) {
                assert_eq!(
                    planted(path, &format!("{start}«{line}»{end}")),
                    [format!("{category}: {expected}")],
                    "{path}"
                );
            }
        }
    }

    #[test]
    fn comments_strings_and_authors_are_left_alone() {
        assert_eq!(planted("a.py", "«a = 'max(b, c) < 1'  # raise 2»"), [""; 0]);
        assert_eq!(planted("a.py", "«if author == a: pass»"), ["logic: if author != a: pass"]);
    }
}
