//! Splits an event string into its events, without looking up any name.

use crate::error::{Error, Result};

const LONGEST_STRING: usize = 32 << 10;
const LONGEST_EVENT: usize = 512;

/// One event as it was written, with the spaces around its words removed.
#[derive(Debug, PartialEq, Eq)]
pub struct Written<'a> {
    pub text: &'a str,
    /// Of its first byte, counted from 1.
    pub position: usize,
    /// The words between colons: a name of one or more, and then modifiers.
    pub words: Vec<&'a str>,
    /// How many of them came before the terms. All, if there are none.
    pub words_before_terms: usize,
    /// `None` for a term that has no value.
    pub terms: Option<Vec<Term<'a>>>,
    /// The number of its braces, and the modifiers after them.
    pub group: Option<Braces<'a>>,
}

pub fn error_at(position: usize, problem: &str) -> Error {
    Error::invalid(format!("{problem} at position {position} of the event string"))
}

/// "name" or "name=value", between an event's slashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term<'a> {
    pub name: &'a str,
    pub value: Option<&'a str>,
}

/// The braces around an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Braces<'a> {
    pub number: usize,
    pub modifiers: &'a str,
}

struct Cursor<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Cursor<'a> {
    fn rest(&mut self) -> &'a str {
        self.offset = self.text.len() - self.text[self.offset..].trim_start().len();
        &self.text[self.offset..]
    }

    fn accept(&mut self, mark: char) -> bool {
        let is_next = self.rest().starts_with(mark);
        self.offset += usize::from(is_next);
        is_next
    }

    fn expected(&mut self, what: &str) -> Error {
        self.rest();
        error_at(self.offset + 1, &format!("expected {what}"))
    }

    fn word_before(&mut self, marks: &str) -> &'a str {
        let rest = self.rest();
        let word = rest.split(|next| marks.contains(next)).next().unwrap_or_default().trim_end();
        self.offset += word.len();
        word
    }

    fn required_word(&mut self, marks: &str, what: &str) -> Result<&'a str> {
        Some(self.word_before(marks))
            .filter(|word| !word.is_empty())
            .ok_or_else(|| self.expected(what))
    }

    fn term_value(&mut self) -> Result<&'a str> {
        if !self.accept('\'') {
            return self.required_word(",/{}", "a value");
        }
        let quoted = self.word_before("'");
        if self.accept('\'') { Ok(quoted) } else { Err(self.expected("a closing quote")) }
    }

    fn terms(&mut self) -> Result<Vec<Term<'a>>> {
        let mut terms = Vec::new();
        while !self.accept('/') {
            if !terms.is_empty() && !self.accept(',') {
                return Err(self.expected("',' or '/'"));
            }
            let name = self.required_word(",/{}=", "a term or '/'")?;
            let value = self.accept('=').then(|| self.term_value()).transpose()?;
            terms.push(Term { name, value });
        }
        Ok(terms)
    }

    /// With its length, whose slash does not begin terms.
    fn breakpoint_address(&mut self) -> &'a str {
        self.rest();
        let start = self.offset;
        self.word_before(",{}:/");
        let after_slash = self.rest().strip_prefix('/').unwrap_or_default().trim_start();
        if after_slash.starts_with(|first: char| first.is_ascii_digit()) {
            self.accept('/');
            self.word_before(",{}:/");
        }
        self.text[start..self.offset].trim_end()
    }

    /// Takes the brace, and any name before it. perf uses that name only for display.
    fn accept_group(&mut self) -> bool {
        let start = self.offset;
        self.word_before(",{}:/");
        let is_group = self.accept('{');
        if !is_group {
            self.offset = start;
        }
        is_group
    }

    fn event(&mut self) -> Result<Written<'a>> {
        self.rest();
        let start = self.offset;
        let mut words = vec![self.required_word(",{}:/", "an event")?];
        while self.accept(':') {
            // libpfm4 puts two colons after a PMU.
            if words.len() == 1 && self.accept(':') {
                words.push("");
            }
            let is_address = words.len() == 1 && words[0].eq_ignore_ascii_case("mem");
            let word =
                if is_address { self.breakpoint_address() } else { self.word_before(",{}:/") };
            words.extend(Some(word).filter(|word| !word.is_empty()));
        }
        let words_before_terms = words.len();
        let terms = self.accept('/').then(|| self.terms()).transpose()?;
        if terms.is_some() {
            self.accept(':');
            words.extend(Some(self.word_before(",{}:/")).filter(|word| !word.is_empty()));
        }
        let text = self.text[start..self.offset].trim_end();
        if text.len() > LONGEST_EVENT {
            return Err(error_at(start + 1, &format!("an event of over {LONGEST_EVENT} bytes")));
        }
        Ok(Written { text, position: start + 1, words, words_before_terms, terms, group: None })
    }
}

pub fn parse(text: &str) -> Result<Vec<Written<'_>>> {
    if text.len() > LONGEST_STRING {
        return Err(Error::new(
            libc::E2BIG,
            format!("the event string is over {LONGEST_STRING} bytes long"),
        ));
    }
    let mut cursor = Cursor { text, offset: 0 };
    let mut events = Vec::new();
    loop {
        let first = events.len();
        let is_group = cursor.accept_group();
        while events.len() == first || (is_group && cursor.accept(',')) {
            if is_group && cursor.rest().starts_with('{') {
                return Err(cursor.expected("an event, as groups do not nest,"));
            }
            events.push(cursor.event()?);
        }
        if is_group {
            if !cursor.accept('}') {
                return Err(cursor.expected("',' or '}'"));
            }
            let modifiers =
                if cursor.accept(':') { cursor.required_word(",{}", "a modifier")? } else { "" };
            events[first..]
                .iter_mut()
                .for_each(|event| event.group = Some(Braces { number: first, modifiers }));
        }
        if cursor.rest().is_empty() {
            return Ok(events);
        } else if !cursor.accept(',') {
            return Err(cursor.expected("','"));
        }
    }
}

/// Decimal, or hexadecimal after "0x".
pub fn number(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    text.strip_prefix("0x")
        .map_or_else(|| text.parse().ok(), |hex| u64::from_str_radix(hex, 16).ok())
}
