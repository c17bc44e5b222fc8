//! Splits shell text into words and operators, as far as is needed to see what it writes.

use std::iter::Peekable;
use std::str::Chars;

use crate::{Denial, unreadable};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Word {
    pub(crate) text: String,
    /// It has an unquoted `*`, `?` or `[`.
    pub(crate) is_pattern: bool,
    /// Its value is known only when it runs.
    pub(crate) is_computed: bool,
}

impl Word {
    pub(crate) fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Token {
    Word(Word),
    /// The next word is written to.
    Output,
    /// The next word is only read.
    Input,
    /// A script that runs inside a word.
    Substitution(String),
    Open,
    Close,
    /// The end of a command.
    End,
    /// The end of a command that runs in a shell of its own.
    Aside,
}

struct Lexer<'a> {
    rest: Peekable<Chars<'a>>,
    tokens: Vec<Token>,
    word: Option<Word>,
    /// The positions of the words that end the here-documents of this line.
    documents: Vec<usize>,
}

pub(crate) fn tokens(script: &str) -> Result<Vec<Token>, Denial> {
    let mut lexer = Lexer { rest: script.chars().peekable(), tokens: Vec::new(), word: None, documents: Vec::new() };
    while let Some(character) = lexer.rest.next() {
        lexer.step(character)?;
    }
    lexer.emit(Token::End);
    Ok(lexer.tokens)
}

impl Lexer<'_> {
    fn word(&mut self) -> &mut Word {
        self.word.get_or_insert_default()
    }

    fn end_word(&mut self) {
        self.tokens.extend(self.word.take().map(Token::Word));
    }

    fn emit(&mut self, token: Token) {
        self.end_word();
        self.tokens.push(token);
    }

    fn takes(&mut self, wanted: char) -> bool {
        self.rest.next_if_eq(&wanted).is_some()
    }

    fn step(&mut self, character: char) -> Result<(), Denial> {
        match character {
            ' ' | '\t' => self.end_word(),
            '\n' => {
                self.emit(Token::End);
                self.skip_documents();
            }
            '#' if self.word.is_none() => while self.rest.next_if(|&next| next != '\n').is_some() {},
            '&' if self.rest.peek() == Some(&'>') => self.end_word(),
            '|' | '&' if !self.takes(character) => self.emit(Token::Aside),
            ';' | '|' | '&' => self.emit(Token::End),
            '(' => self.emit(Token::Open),
            ')' => self.emit(Token::Close),
            '<' | '>' => self.redirection(character),
            '\\' => {
                self.rest.next().filter(|&next| next != '\n').into_iter().for_each(|next| self.word().text.push(next))
            }
            '\'' => {
                let quoted = self.until('\'')?;
                self.word().text += &quoted;
            }
            '"' => self.double_quoted()?,
            '$' | '`' => self.expansion(character)?,
            _ => {
                let is_home = character == '~' && self.word.is_none();
                let word = self.word();
                word.is_pattern |= matches!(character, '*' | '?' | '[');
                word.is_computed |= is_home || (character == '}' && word.text.contains('{'));
                word.text.push(character);
            }
        }
        Ok(())
    }

    fn redirection(&mut self, first: char) {
        // A number just before it names a file descriptor.
        self.word.take_if(|word| !word.text.is_empty() && word.text.bytes().all(|byte| byte.is_ascii_digit()));
        if self.rest.peek() == Some(&'(') {
            self.end_word();
        } else if first == '>' || self.takes('>') {
            let _ = self.takes('>') || self.takes('|');
            let is_copy = self.takes('&') && self.rest.peek().is_some_and(|next| next.is_ascii_digit() || *next == '-');
            self.emit(if is_copy { Token::Input } else { Token::Output });
        } else {
            let is_document = self.takes('<') && !self.takes('<');
            let _ = self.takes('-') || self.takes('&');
            self.emit(Token::Input);
            self.documents.extend(is_document.then_some(self.tokens.len()));
        }
    }

    fn skip_documents(&mut self) {
        for position in std::mem::take(&mut self.documents) {
            let Some(Token::Word(end)) = self.tokens.get(position) else { continue };
            while self.rest.peek().is_some()
                && self.rest.by_ref().take_while(|&it| it != '\n').collect::<String>().trim() != end.text
            {}
        }
    }

    fn until(&mut self, end: char) -> Result<String, Denial> {
        let mut text = String::new();
        loop {
            match self.rest.next() {
                Some(character) if character == end => return Ok(text),
                Some(character) => text.push(character),
                None => return unreadable(format!("a {end} is never closed")),
            }
        }
    }

    fn double_quoted(&mut self) -> Result<(), Denial> {
        self.word();
        loop {
            match self.rest.next() {
                Some('"') => return Ok(()),
                Some('\\') => {
                    let escaped = self.rest.next_if(|next| "\"\\$`".contains(*next)).unwrap_or('\\');
                    self.word().text.push(escaped);
                }
                Some(start @ ('$' | '`')) => self.expansion(start)?,
                Some(character) => self.word().text.push(character),
                None => return unreadable("a \" is never closed"),
            }
        }
    }

    fn expansion(&mut self, start: char) -> Result<(), Denial> {
        self.word().is_computed = true;
        self.word().text.push('$');
        let script = if start == '`' {
            self.until('`')?
        } else if self.takes('(') {
            let mut script = self.until(')')?;
            // While one of its own is open, the bracket that we met was inside it.
            while has_open_bracket(&script) {
                script = format!("{script}){}", self.until(')')?);
            }
            script
        } else {
            return Ok(());
        };
        // Arithmetic has no commands, and its `>` writes nothing.
        self.tokens.extend((!script.starts_with('(') || !script.ends_with(')')).then_some(Token::Substitution(script)));
        Ok(())
    }
}

fn has_open_bracket(script: &str) -> bool {
    script.matches('(').count() > script.matches(')').count()
}
