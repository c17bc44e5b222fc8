//! Inserts tripwires into source files. A tripwire is a statement that leaves a mark when it runs, and so shows that a
//! script has run the code around that statement.

use std::ops::Range;

use prosecute_ecosystem::{Source, TripwireSites};

use crate::edits::{EditedFile, Variant};
use crate::sandbox::MARKS;

/// The name of the mark that a tripwire leaves.
pub(crate) const MARK: &str = "tripwire";

/// Returns the path of the mark, which is a directory that the tripwire creates.
fn mark_path() -> String {
    format!("{MARKS}/{MARK}")
}

/// Returns the places where tripwires for these spans would go, or None for a file that cannot be parsed.
fn sites(file: &EditedFile, spans: &[Range<usize>]) -> Option<TripwireSites> {
    Some(Source::parse(&file.path, &file.content)?.tripwire_sites(spans, file.original.as_deref(), &mark_path()))
}

/// Returns the variant with a tripwire in each function that its files' spans touch. Only if the spans touch no
/// function does a tripwire go at the top level of a module. Returns None if there is no place for a tripwire.
///
/// `accused` is the index of the accused file in the variant, and the span of the accused line. That line gets a
/// tripwire too, unless the spans touch functions and nothing else.
pub(crate) fn wire(variant: &Variant, accused: Option<(usize, Range<usize>)>) -> Option<Variant> {
    let mut sites_by_file: Vec<_> = variant.files.iter().map(|file| sites(file, &file.spans)).collect();
    // The edit that matters may lie in a file that cannot be parsed. The other edits of a fix need not run at all.
    if variant
        .files
        .iter()
        .zip(&sites_by_file)
        .any(|(file, sites)| !file.spans.is_empty() && sites.is_none())
    {
        return None;
    }
    let has_functions = sites_by_file
        .iter()
        .flatten()
        .any(|sites| !sites.in_functions.is_empty());
    let has_only_functions = has_functions && sites_by_file.iter().flatten().all(|sites| !sites.reaches_outside);
    if has_functions {
        for sites in sites_by_file.iter_mut().flatten() {
            sites.in_module = None;
        }
    }
    if !has_only_functions
        && let Some((position, span)) = accused
        && let Some(at_accused_line) = sites(&variant.files[position], &[span])
        && let Some(known) = &mut sites_by_file[position]
    {
        known.in_functions.extend(at_accused_line.in_functions);
        known.in_module = known.in_module.take().or(at_accused_line.in_module);
    }
    let mut wired = variant.clone();
    let mut is_wired = false;
    for (file, sites) in wired.files.iter_mut().zip(sites_by_file) {
        let Some(TripwireSites {
            mut in_functions,
            in_module,
            support,
            ..
        }) = sites
        else {
            continue;
        };
        in_functions.extend(in_module);
        if !in_functions.is_empty() {
            is_wired = true;
            in_functions.extend(support);
            for insertion in in_functions.into_iter().rev() {
                insertion.apply(&mut file.content);
            }
        }
    }
    is_wired.then_some(wired)
}

#[cfg(all(test, target_os = "linux"))]
mod toolchain_tests;

#[cfg(test)]
mod tests {
    use prosecute_ecosystem::Grammar;
    use prosecute_protocol::finding::Side;
    use prosecute_repo::FileKind;

    use super::*;

    pub(super) fn variant_with_spans(path: &str, content: &str, spans: Vec<Range<usize>>) -> Variant {
        let file = EditedFile {
            path: path.into(),
            kind: FileKind::File,
            content: content.into(),
            original: None,
            spans,
            utf_16_encoder: None,
        };
        Variant {
            files: vec![file],
            ..Variant::plain(Side::Head)
        }
    }

    /// `«` and `»` enclose the edit. `!` in the result stands for the tripwire.
    fn wired(path: &str, marked: &str) -> Option<String> {
        let start = marked.find('«').unwrap();
        let end = marked.find('»').unwrap() - '«'.len_utf8();
        let content = marked.replace(['«', '»'], "");
        let grammar = Grammar::of(path, content.as_bytes());
        let variant = variant_with_spans(path, &content, std::iter::once(start..end).collect());
        let wired = wire(&variant, None)?.files.remove(0).content;
        assert!(
            !grammar?.parse(&wired)?.has_error(),
            "{}",
            String::from_utf8_lossy(&wired)
        );
        Some(
            String::from_utf8(wired)
                .unwrap()
                .replace(&grammar?.tripwire_statement(&mark_path()), "!"),
        )
    }

    #[test]
    fn the_tripwire_goes_first_in_the_edited_function() {
        for (path, source, expected) in [
            (
                "a.py",
                "def f():\n    'doc'\n    if «x»: pass\n",
                Some("def f():\n    'doc'\n    !\n    if x: pass\n"),
            ),
            ("a.py", "def f(x=«1»): return x\n", Some("def f(x=1): !; return x\n")),
            (
                "a.py",
                "from __future__ import a\nX = «1»\n",
                Some("from __future__ import a\n!\nX = 1\n"),
            ),
            ("a.py", "import gone\nX = «1»\n", Some("import gone\n!\nX = 1\n")),
            (
                "a.py",
                "«X = 1\ndef f():\n    pass»\n",
                Some("X = 1\ndef f():\n    !\n    pass\n"),
            ),
            (
                "a.js",
                "function f() { 'use strict'; g(x => «x») }",
                Some("function f() { 'use strict'; !g(x => x) }"),
            ),
            (
                "a.ts",
                "class A { m(x: number) { return «x» } }",
                Some("class A { m(x: number) { !return x } }"),
            ),
            (
                "a.rs",
                "impl A { fn f() -> u8 { «1» } }",
                Some("impl A { fn f() -> u8 {! 1 } }"),
            ),
            (
                "a.go",
                "package a\nfunc F() { «g»() }\n",
                Some("package a; import tripwire \"os\"\nfunc F() {! g() }\n"),
            ),
            (
                "tool",
                "#!/bin/sh\nf() {\necho «1»\n}\n",
                Some("#!/bin/sh\nf() {\n!echo 1\n}\n"),
            ),
            ("a.rs", "const N: u8 = «1»;", None),
            ("a.rs", "const fn f() -> u8 { «1» }", None),
            (
                "A.java",
                "class A { A() { this(1); «g»(); } }",
                Some("class A { A() { this(1);! g(); } }"),
            ),
            ("A.java", "class A { int n = «1»; }", None),
            (
                "a.rb",
                "def f\n  a.each { |b| «b» }\nend\n",
                Some("def f\n  a.each { |b| !b }\nend\n"),
            ),
            (
                "a.rb",
                "# coding: utf-8\nrequire 'a'\nN = «1»\n",
                Some("# coding: utf-8\nrequire 'a'\n!N = 1\n"),
            ),
            (
                "a.php",
                "<?php declare(strict_types=«1»); namespace A; f();",
                Some("<?php declare(strict_types=1); namespace A; !f();"),
            ),
            ("a.php", "<?php namespace A { const N = «1»; }", None),
            ("a.php", "<?php f() ?><p><?= «1» ?>", Some("<?php !f() ?><p><?= 1 ?>")),
            ("a.c", "#define N «1»\n", None),
            ("a.h", "class EXPORT A { int n = «1»; };", None),
            ("a.ini", "n = «1»", None),
        ] {
            assert_eq!(wired(path, source).as_deref(), expected, "{source}");
        }
    }
}
