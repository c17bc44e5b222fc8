//! The paths that plain shell commands write.

use std::path::{Path, PathBuf};

use crate::paths::expand;
use crate::shell::{Token, Word, tokens};
use crate::{Denial, Write, unreadable};

const NESTING_MAX: usize = 8;
/// Words that come before the real command.
const PREFIXES: &str = "! { } if then elif else while until do time env sudo command exec nohup nice timeout builtin";
const WRITE_ALL_OPERANDS: [&str; 9] = ["rm", "rmdir", "unlink", "tee", "touch", "truncate", "mkdir", "shred", "mv"];
const WRITE_LAST_OPERAND: [&str; 5] = ["cp", "mv", "ln", "install", "rsync"];

pub(crate) fn of_script(script: &str, directory: &Path, depth: usize) -> Result<Vec<Write>, Denial> {
    if depth > NESTING_MAX {
        return unreadable("its commands are nested too deeply");
    }
    let (mut writes, mut words, mut directory, mut outer) = (Vec::new(), Vec::new(), directory.to_owned(), Vec::new());
    let mut redirection = None;
    for token in tokens(script)? {
        match token {
            Token::Substitution(inner) => writes.extend(of_script(&inner, &directory, depth + 1)?),
            Token::Word(word) => match redirection.take() {
                Some(Token::Output) => writes.extend(places(&word, &directory, false)?),
                Some(_) => {}
                None => words.push(word),
            },
            Token::Output | Token::Input => redirection = Some(token),
            Token::Aside => writes.extend(of_command(std::mem::take(&mut words), &mut directory.clone(), depth)?),
            Token::End | Token::Open | Token::Close => {
                redirection = None;
                writes.extend(of_command(std::mem::take(&mut words), &mut directory, depth)?);
                match token {
                    Token::Open => outer.push(directory.clone()),
                    Token::Close => directory = outer.pop().unwrap_or(directory),
                    _ => {}
                }
            }
        }
    }
    Ok(writes)
}

fn places(word: &Word, directory: &Path, is_deep: bool) -> Result<Vec<Write>, Denial> {
    if word.is_computed || (directory.is_relative() && !word.text.starts_with('/')) {
        return unreadable(format!("it writes {:?}, whose place is known only when it runs", word.text));
    }
    let paths = if word.is_pattern { expand(directory, &word.text)? } else { vec![directory.join(&word.text)] };
    Ok(paths.into_iter().map(|path| Write { path, is_deep }).collect())
}

/// `directory` follows a `cd`, and becomes relative where that leads somewhere unknown.
pub(crate) fn of_command(words: Vec<Word>, directory: &mut PathBuf, depth: usize) -> Result<Vec<Write>, Denial> {
    let is_before_command = |word: &Word| {
        PREFIXES.split(' ').any(|prefix| prefix == word.text)
            || word.text.contains('=')
            || word.text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
    };
    let mut words = words.into_iter().skip_while(is_before_command);
    let Some(program) = words.next() else { return Ok(Vec::new()) };
    let (program, arguments) =
        (program.text.rsplit('/').next().unwrap_or_default().to_owned(), words.collect::<Vec<_>>());
    let has_flag = |letter| {
        arguments
            .iter()
            .any(|it| it.text.strip_prefix('-').is_some_and(|it| !it.starts_with('-') && it.contains(letter)))
    };
    let is_writer = |word: &Word| {
        WRITE_ALL_OPERANDS.iter().chain(&WRITE_LAST_OPERAND).chain(&["sed", "perl"]).any(|it| *it == word.text)
    };
    let written = match program.as_str() {
        "cd" | "pushd" | "popd" => {
            let known =
                arguments.iter().find(|it| !it.text.starts_with('-')).filter(|it| !it.is_computed && !it.is_pattern);
            // If there is no such directory yet, the `cd` may fail, and the shell go on where it was.
            *directory =
                known.map(|word| directory.join(&word.text)).filter(|it| it.is_dir()).unwrap_or("unknown".into());
            Vec::new()
        }
        "sh" | "bash" | "zsh" | "dash" | "eval" if program == "eval" || has_flag('c') => {
            let script: Vec<_> = operands(&arguments, &[]).iter().map(|word| word.text.as_str()).collect();
            return of_script(&script.join(" "), directory, depth + 1);
        }
        "xargs" | "find" if arguments.iter().any(|word| is_writer(word) || word.text == "-delete") => {
            return unreadable(format!("{program} finds the files to write only when it runs"));
        }
        "git" => return of_git(&arguments, directory, depth),
        "sed" | "perl" if has_flag('i') || arguments.iter().any(|word| word.text.starts_with("--in-place")) => {
            let script_flags = ["-e", "-f", "--expression", "--file", "-pe", "-ne", "-pie", "-Ee"];
            let has_script_flag =
                arguments.iter().any(|word| script_flags.iter().any(|flag| word.text.starts_with(flag)));
            let files = operands(&arguments, &script_flags).into_iter().filter(|word| !word.text.is_empty());
            files.skip((!has_script_flag).into()).cloned().collect()
        }
        "dd" => arguments
            .iter()
            .filter_map(|it| Some(Word { text: it.text.strip_prefix("of=")?.into(), ..it.clone() }))
            .collect(),
        "chmod" | "chown" => operands(&arguments, &[]).into_iter().skip(1).cloned().collect(),
        name if WRITE_LAST_OPERAND.contains(&name) => return of_copy(&arguments, directory, name == "mv"),
        "truncate" | "mkdir" => operands(&arguments, &["-s", "-m"]).into_iter().cloned().collect(),
        name if WRITE_ALL_OPERANDS.contains(&name) => operands(&arguments, &[]).into_iter().cloned().collect(),
        _ => Vec::new(),
    };
    let is_deep = program != "mkdir";
    let writes: Vec<_> = written.iter().map(|word| places(word, directory, true)).collect::<Result<_, _>>()?;
    // Making a directory that exists writes nothing in it.
    Ok(writes.into_iter().flatten().filter(|write| is_deep || !write.path.is_dir()).collect())
}

/// The words that are neither flags nor the values of `valued` flags.
fn operands<'a>(arguments: &'a [Word], valued: &[&str]) -> Vec<&'a Word> {
    let (mut found, mut rest) = (Vec::new(), arguments.iter());
    while let Some(word) = rest.next() {
        match word.text.as_str() {
            "--" => found.extend(rest.by_ref()),
            flag if valued.contains(&flag) => drop(rest.next()),
            flag if flag.starts_with('-') => {}
            _ => found.push(word),
        }
    }
    found
}

fn of_copy(arguments: &[Word], directory: &Path, removes_sources: bool) -> Result<Vec<Write>, Denial> {
    let mut sources = operands(arguments, &["-t", "-m"]);
    let by_flag = arguments.windows(2).find(|pair| pair[0].text == "-t").map(|pair| pair[1].clone());
    let by_long_flag = arguments
        .iter()
        .find_map(|it| Some(Word { text: it.text.strip_prefix("--target-directory=")?.into(), ..it.clone() }));
    let Some(target) = by_flag.or(by_long_flag).or_else(|| sources.pop().cloned()) else { return Ok(Vec::new()) };
    let mut writes = Vec::new();
    for target in places(&target, directory, true)? {
        if !target.path.is_dir() {
            writes.push(target);
            continue;
        }
        for source in sources.iter().map(|word| places(word, directory, true)).collect::<Result<Vec<_>, _>>()?.concat()
        {
            writes.push(Write { path: target.path.join(source.path.file_name().unwrap_or_default()), is_deep: true });
        }
    }
    for source in sources.iter().filter(|_| removes_sources) {
        writes.extend(places(source, directory, true)?);
    }
    Ok(writes)
}

fn of_git(arguments: &[Word], directory: &Path, depth: usize) -> Result<Vec<Write>, Denial> {
    let elsewhere = arguments.windows(2).find(|pair| pair[0].text == "-C").map(|pair| directory.join(&pair[1].text));
    let mut directory = elsewhere.unwrap_or(directory.to_owned());
    let words = operands(arguments, &["-C", "-c", "-s", "--source"]);
    let after_dashes = arguments.iter().skip_while(|word| word.text != "--").skip(1);
    let (program, paths): (_, Vec<_>) = match words.first().map(|word| word.text.as_str()) {
        Some("mv") => ("mv", words[1..].to_vec()),
        Some("rm" | "restore") => ("rm", words[1..].to_vec()),
        Some("checkout") => ("rm", after_dashes.collect()),
        _ => return Ok(Vec::new()),
    };
    of_command([Word::plain(program)].into_iter().chain(paths.into_iter().cloned()).collect(), &mut directory, depth)
}
