//! Tells a script that tests behaviour from one that tests text.
//!
//! A decoy is the other side's code, put where it cannot run. It changes what a search finds, and nothing else.

use prosecute_ecosystem::{Grammar, Source, inert_block};
use prosecute_protocol::text::shell_word;

use crate::VerifierError;
use crate::bench::Bench;
use crate::edits::Variant;
use crate::trial::Decoy;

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
        let Some(command) = Grammar::of(&file.path, &file.content).and_then(|grammar| grammar.syntax_check) else {
            continue;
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
        let parsed = Source::parse(&file.path, &file.content);
        if let Some(dead_code) = parsed.and_then(|parsed| parsed.function_decoy(&source, first_difference)) {
            dead_code.apply(&mut file.content);
        }
        if let Some(block) = inert_block(&file.path, &file.content, &source) {
            file.content.extend([b"\n", &block[..], b"\n"].concat());
        }
    }
    decoyed
}

/// The variant with its files made useless to whatever loads them. A program keeps its text after the garbage, so
/// that a script which only searches it notices nothing.
pub(crate) fn spoiled(variant: &Variant) -> Variant {
    let mut spoiled = Variant { is_spoiled: true, ..variant.clone() };
    for file in &mut spoiled.files {
        let is_program = inert_block(&file.path, &file.content, b"").is_some();
        file.content = if is_program { [GARBAGE, &file.content].concat() } else { GARBAGE.to_vec() };
    }
    spoiled
}
