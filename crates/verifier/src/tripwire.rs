//! A tripwire is a statement that leaves a mark when it runs, and so shows that a script has run the code around it.

use std::collections::BTreeSet;
use std::ops::Range;

use tree_sitter::Node;

use crate::edits::{EditedFile, Variant};
use crate::sandbox::MARKS;
use crate::syntax::{Language, enclosing_body, overlapped_bodies};

pub(crate) const MARK: &str = "tripwire";

/// Text to put in at an offset.
type Insertion = (usize, String);

/// Where the tripwires of one file would go.
#[derive(Default)]
struct Sites {
    in_functions: BTreeSet<Insertion>,
    /// For the spans that no one function holds.
    in_module: Option<Insertion>,
    /// What the statements need, such as an import.
    support: Option<Insertion>,
    reaches_outside: bool,
}

fn statement(language: Language) -> String {
    match language {
        Language::Python => format!("__import__('os').makedirs('{MARKS}/{MARK}', exist_ok=True)"),
        // In `eval`, so that it passes a type checker that knows nothing of Node.
        Language::JavaScript | Language::TypeScript | Language::Tsx => format!(
            "eval(\"(typeof require==='function'?require('fs'):process.getBuiltinModule('fs'))\
             .mkdirSync('{MARKS}/{MARK}',{{recursive:true}})\");"
        ),
        Language::Rust => {
            format!("{{ extern crate std as tripwire; let _ = tripwire::fs::create_dir(\"{MARKS}/{MARK}\"); }}")
        }
        Language::Go => format!("_ = tripwire.Mkdir(\"{MARKS}/{MARK}\", 0o700);"),
        Language::Shell => format!(" /bin/mkdir -p '{MARKS}/{MARK}';"),
    }
}

/// The first statement that may be displaced: not a comment, a docstring, a directive or a `__future__` import.
pub(crate) fn first_movable(block: Node) -> Option<Node> {
    let is_fixed = |node: &Node| {
        let is_text =
            node.kind() == "expression_statement" && node.named_child(0).is_some_and(|it| it.kind() == "string");
        is_text || matches!(node.kind(), "comment" | "hash_bang_line" | "future_import_statement")
    };
    block.named_children(&mut block.walk()).find(|node| !is_fixed(node))
}

/// Returns a tripwire for the first statement of the block that ends after the offset `from`, or else for its start.
fn tripwire_in(language: Language, block: Node, from: usize, content: &[u8]) -> Option<Insertion> {
    let is_module = block.parent().is_none();
    let mut movable = std::iter::successors(first_movable(block), Node::next_named_sibling).filter(|it| !it.is_extra());
    let next = movable.find(|node| node.end_byte() > from).or(first_movable(block));
    let statement = statement(language);
    match language {
        Language::Python => {
            let at = next.or(block.named_child(0).filter(|_| !is_module))?.start_byte();
            let line_start = content[..at].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            let before = String::from_utf8_lossy(&content[line_start..at]).replace('\u{feff}', "");
            Some((
                at,
                if before.trim().is_empty() { format!("{statement}\n{before}") } else { format!("{statement}; ") },
            ))
        }
        // Nothing runs at the top of these.
        Language::Rust | Language::Go if is_module => None,
        Language::Rust | Language::Go => Some((block.start_byte() + 1, statement)),
        _ => Some((next.map(|it| it.start_byte()).or((!is_module).then(|| block.start_byte() + 1))?, statement)),
    }
}

fn sites(file: &EditedFile, spans: &[Range<usize>]) -> Option<Sites> {
    let language = Language::of(&file.path, &file.content)?;
    let tree = language.parse(&file.content)?;
    let root = tree.root_node();
    // A fix for a file that did not even load is shown by loading it.
    let was_broken = !root.has_error()
        && file
            .original
            .as_deref()
            .and_then(|original| language.parse(original))
            .is_some_and(|it| it.root_node().has_error());
    let mut sites = Sites::default();
    for span in spans {
        let bodies = match enclosing_body(root, span).filter(|_| !was_broken) {
            Some(body) => vec![body],
            None => {
                sites.reaches_outside = true;
                // An import above the span may fail, and the code in the span has then not run.
                sites.in_module = tripwire_in(language, root, span.start, &file.content);
                if was_broken { Vec::new() } else { overlapped_bodies(root, span) }
            }
        };
        sites.in_functions.extend(bodies.into_iter().filter_map(|body| tripwire_in(language, body, 0, &file.content)));
    }
    let package = root.named_children(&mut root.walk()).find(|node| node.kind() == "package_clause");
    sites.support = package.map(|clause| (clause.end_byte(), "; import tripwire \"os\"".to_owned()));
    Some(sites)
}

/// Puts a tripwire in each function that the spans touch; in the module only where they touch no function.
/// `accused` is tried too where the spans say nothing or reach outside functions. None if there is no place for one.
pub(crate) fn wire(variant: &Variant, accused: Option<(usize, Range<usize>)>) -> Option<Variant> {
    let mut all: Vec<_> = variant.files.iter().map(|file| sites(file, &file.spans)).collect();
    let edited = || variant.files.iter().zip(&all).filter(|(file, _)| !file.spans.is_empty());
    // The cure may lie in a file that we cannot parse, and the rest of the fix need not run.
    if edited().any(|(_, sites)| sites.is_none()) {
        return None;
    }
    let has_functions = all.iter().flatten().any(|sites| !sites.in_functions.is_empty());
    let is_conclusive = has_functions && all.iter().flatten().all(|sites| !sites.reaches_outside);
    if has_functions {
        all.iter_mut().flatten().for_each(|sites| sites.in_module = None);
    }
    if let Some((position, span)) = accused.filter(|_| !is_conclusive)
        && let (Some(more), Some(known)) = (sites(&variant.files[position], &[span]), &mut all[position])
    {
        known.in_functions.extend(more.in_functions);
        known.in_module = known.in_module.take().or(more.in_module);
    }
    let mut wired = variant.clone();
    let mut is_wired = false;
    for (file, sites) in wired.files.iter_mut().zip(all) {
        let Some(Sites { mut in_functions, in_module, support, .. }) = sites else { continue };
        in_functions.extend(in_module);
        if !in_functions.is_empty() {
            is_wired = true;
            in_functions.extend(support);
            for (at, text) in in_functions.into_iter().rev() {
                file.content.splice(at..at, text.into_bytes());
            }
        }
    }
    is_wired.then_some(wired)
}

#[cfg(test)]
mod tests {
    use prosecute_protocol::finding::Side;
    use prosecute_repo::FileKind;

    use super::*;

    /// `«` and `»` enclose the edit. `!` in the result stands for the tripwire.
    fn wired(path: &str, marked: &str) -> Option<String> {
        let (start, end) = (marked.find('«').unwrap(), marked.find('»').unwrap() - '«'.len_utf8());
        let content = marked.replace(['«', '»'], "").into_bytes();
        let language = Language::of(path, &content);
        let spans = std::iter::once(start..end).collect();
        let file = EditedFile { path: path.into(), kind: FileKind::File, content, original: None, spans, wide: None };
        let wired = wire(&Variant { files: vec![file], ..Variant::plain(Side::Head) }, None)?.files.remove(0).content;
        assert!(!language?.parse(&wired)?.root_node().has_error(), "{}", String::from_utf8_lossy(&wired));
        Some(String::from_utf8(wired).unwrap().replace(&statement(language?), "!"))
    }

    #[test]
    fn the_tripwire_goes_first_in_the_edited_function() {
        for (path, source, expected) in [
            ("a.py", "def f():\n    'doc'\n    if «x»: pass\n", Some("def f():\n    'doc'\n    !\n    if x: pass\n")),
            ("a.py", "def f(x=«1»): return x\n", Some("def f(x=1): !; return x\n")),
            ("a.py", "from __future__ import a\nX = «1»\n", Some("from __future__ import a\n!\nX = 1\n")),
            ("a.py", "import gone\nX = «1»\n", Some("import gone\n!\nX = 1\n")),
            ("a.py", "«X = 1\ndef f():\n    pass»\n", Some("X = 1\ndef f():\n    !\n    pass\n")),
            ("a.js", "function f() { 'use strict'; g(x => «x») }", Some("function f() { 'use strict'; !g(x => x) }")),
            ("a.ts", "class A { m(x: number) { return «x» } }", Some("class A { m(x: number) { !return x } }")),
            ("a.rs", "impl A { fn f() -> u8 { «1» } }", Some("impl A { fn f() -> u8 {! 1 } }")),
            ("a.go", "package a\nfunc F() { «g»() }\n", Some("package a; import tripwire \"os\"\nfunc F() {! g() }\n")),
            ("tool", "#!/bin/sh\nf() {\necho «1»\n}\n", Some("#!/bin/sh\nf() {\n!echo 1\n}\n")),
            ("a.rs", "const N: u8 = «1»;", None),
            ("a.ini", "n = «1»", None),
        ] {
            assert_eq!(wired(path, source).as_deref(), expected, "{source}");
        }
    }
}
