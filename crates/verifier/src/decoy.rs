//! Tells a script that tests behaviour from one that tests text.
//!
//! A decoy is the other side's code, put where it cannot run. It changes what a search finds, and nothing else.

use prosecute_protocol::text::shell_word;

use crate::VerifierError;
use crate::bench::Bench;
use crate::edits::{EditedFile, Variant};
use crate::sandbox::replace_bytes;
use crate::syntax::{Language, enclosing_body};
use crate::trial::Decoy;
use crate::tripwire::first_movable;

/// No language and no format of data takes this for valid.
const GARBAGE: &[u8] = b"<?php )]}> ((( \x01 not valid ' \"\n";

/// A side of a trial, and a run that says whether a variant of that side still behaves as the side does.
type SideWithRun<'a> = (&'a Variant, &'a dyn Fn(&Variant) -> Result<bool, VerifierError>);

/// Whose text a decoy holds. A side's own text tells a search nothing new, so it shows whether decoys break the file.
#[derive(Clone, Copy, PartialEq)]
enum Text {
    Own,
    Others,
}

pub(crate) fn try_both_sides(bench: &Bench, one: SideWithRun, other: SideWithRun) -> Result<Decoy, VerifierError> {
    match try_side(bench, one, other.0)? {
        Decoy::Fooled => Ok(Decoy::Fooled),
        first => Ok(match try_side(bench, other, one.0)? {
            Decoy::Ignored => first,
            second => second,
        }),
    }
}

fn try_side(bench: &Bench, (variant, is_as_usual): SideWithRun, other: &Variant) -> Result<Decoy, VerifierError> {
    let decoyed = with_decoys(variant, other, Text::Others);
    let has_decoy = decoyed.files.iter().zip(&variant.files).any(|(new, old)| new.content != old.content);
    if !has_decoy || is_as_usual(&decoyed)? {
        return Ok(Decoy::Ignored);
    }
    let check = syntax_check(variant);
    if bench.run(variant, &check)?.passed() != bench.run(&decoyed, &check)?.passed() {
        return Ok(Decoy::Unusable);
    }
    if is_as_usual(&with_decoys(variant, other, Text::Own))? {
        return Ok(Decoy::Fooled);
    }
    // Any decoy changes the result. If a single blank does too, wherever it is, the script measures or hashes the file.
    for blanked in with_a_blank(variant) {
        if is_as_usual(&blanked)? {
            return Ok(Decoy::Unusable);
        }
    }
    Ok(Decoy::Fooled)
}

/// A script that passes if the interpreters accept the variant's files.
pub(crate) fn syntax_check(variant: &Variant) -> String {
    let mut script = "true".to_owned();
    for file in &variant.files {
        let command = match Language::of(&file.path, &file.content) {
            Some(Language::Python) => r#"python3 -c 'import sys; compile(open(sys.argv[1], "rb").read(), "", "exec")'"#,
            Some(Language::JavaScript) => "node --check",
            _ => continue,
        };
        script += &format!(" && {command} {}", shell_word(&format!("./{}", file.path)));
    }
    script
}

/// The variant with a line end added to each file, and the variant with a space at the end of each first line.
fn with_a_blank(variant: &Variant) -> [Variant; 2] {
    let mut longer = variant.clone();
    longer.files.iter_mut().for_each(|file| file.content.push(b'\n'));
    let mut wider = variant.clone();
    for file in &mut wider.files {
        let line_end = file.content.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(file.content.len());
        file.content.insert(line_end, b' ');
    }
    [longer, wider]
}

fn with_decoys(variant: &Variant, other: &Variant, text: Text) -> Variant {
    let mut decoyed = variant.clone();
    for file in &mut decoyed.files {
        let Some(twin) = other.files.iter().find(|twin| twin.path == file.path) else { continue };
        let first_difference =
            file.content.iter().zip(&twin.content).take_while(|(ours, theirs)| ours == theirs).count();
        let source = if text == Text::Own { file.content.clone() } else { twin.content.clone() };
        if let Some((at, dead_code)) = inside_function(file, &source, first_difference) {
            file.content.splice(at..at, dead_code);
        }
        if let Some(block) = inert_block(file, &source) {
            file.content.extend([b"\n", &block[..], b"\n"].concat());
        }
    }
    decoyed
}

/// Python and JavaScript can show a program the source of one function. So the function of `source` at this offset is
/// put inside the file's own. Returns where it goes, and its text.
fn inside_function(file: &EditedFile, source: &[u8], offset: usize) -> Option<(usize, Vec<u8>)> {
    let language = Language::of(&file.path, &file.content)?;
    let (our_tree, their_tree) = (language.parse(&file.content)?, language.parse(source)?);
    let ours = enclosing_body(our_tree.root_node(), &(offset..offset))?;
    let theirs = enclosing_body(their_tree.root_node(), &(offset..offset))?;
    match language {
        Language::JavaScript => Some((ours.start_byte() + 1, in_comment(&source[theirs.byte_range()]))),
        // As code and not as a comment, since Python can also show a program its syntax tree.
        Language::Python => {
            let first = first_movable(ours)?;
            let indent = &file.content[first.start_byte() - first.start_position().column..first.start_byte()];
            let is_async = source[theirs.parent()?.byte_range()].starts_with(b"async");
            let keyword: &[u8] = if is_async { b"async def" } else { b"def" };
            let body = [b"\n", indent, &source[theirs.byte_range()]].concat();
            let body = replace_bytes(&body, b"\n", &[b"\n", indent, indent].concat());
            let dead_code = [b"if False:\n", indent, indent, keyword, b" _decoy():", &body, b"\n", indent].concat();
            indent.trim_ascii().is_empty().then_some((first.start_byte(), dead_code))
        }
        _ => None,
    }
}

fn in_comment(text: &[u8]) -> Vec<u8> {
    let text = replace_bytes(&replace_bytes(text, b"*/", b"* /"), b"/*", b"/ *");
    [b"/*\n", &text[..], b"\n*/"].concat()
}

/// The text as a block that never runs, with its bytes as they are. None for data, and for an unknown language.
fn inert_block(file: &EditedFile, text: &[u8]) -> Option<Vec<u8>> {
    const WITH_BLOCK_COMMENTS: &str = "c cc cpp cs css dart h hpp java kt m scala sql swift";
    let between = |start: &str, end: &str, harmless_end: &str| {
        let text = replace_bytes(text, end.as_bytes(), harmless_end.as_bytes());
        [start.as_bytes(), &text, b"\n", end.as_bytes()].concat()
    };
    let extension = file.path.rsplit_once('.').map_or("", |(_, extension)| extension);
    match (Language::of(&file.path, &file.content), extension) {
        (Some(Language::Python), _) => Some(between("r'''\n", "'''", "' ' '")),
        // A here-document is a command, so the status of the one before it is handed on.
        (Some(Language::Shell), _) => Some(between("(exit $?) <<'END_OF_DECOY'\n", "END_OF_DECOY", "")),
        (Some(_), _) => Some(in_comment(text)),
        (_, "rb") => Some(between("=begin\n", "\n=end", "\n =end")),
        (_, "pl" | "pm") => Some(between("\n=pod\n\n", "\n=cut", "\n =cut")),
        _ => WITH_BLOCK_COMMENTS.split(' ').any(|known| known == extension).then(|| in_comment(text)),
    }
}

/// The variant with its files made useless to whatever loads them. A program keeps its text after the garbage, so
/// that a script which only searches it notices nothing.
pub(crate) fn spoiled(variant: &Variant) -> Variant {
    let mut spoiled = Variant { is_spoiled: true, ..variant.clone() };
    for file in &mut spoiled.files {
        let is_program = inert_block(file, b"").is_some();
        file.content = if is_program { [GARBAGE, &file.content].concat() } else { GARBAGE.to_vec() };
    }
    spoiled
}
