//! Arithmetic over the events of a set, such as `instructions / cycles`.
//!
//! An event's name may hold `-` and `/`, so the longest name that the set has is taken before any operator.

use crate::error::{Error, Result};
use crate::event::usual_spelling;

const LONGEST_FORMULA: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Negate,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Number(f64),
    /// A place among the names.
    Variable(usize),
    Apply(Operator),
}

/// What waits for the end of its right side.
#[derive(Clone, Copy)]
enum Pending {
    Operator(Operator),
    /// With its place in the text.
    Bracket(usize),
}

/// Its steps are in postfix order.
#[derive(Clone, Debug)]
pub struct Formula(Vec<Step>);

impl Operator {
    fn precedence(self) -> u8 {
        match self {
            Self::Add | Self::Subtract => 0,
            Self::Multiply | Self::Divide => 1,
            Self::Negate => 2,
        }
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || "_:.".contains(letter)
}

/// The run of letters at the start that could be one name.
fn first_word(text: &str) -> &str {
    text.split(|letter: char| !is_in_word(letter) && letter != '-').next().unwrap_or_default()
}

/// The length of the longest name at the start, in any spelling and with or without its modifiers, and its place.
fn find_name(text: &str, names: &[String]) -> Option<(usize, usize)> {
    let word = first_word(text);
    let ends = word
        .match_indices('-')
        .map(|(end, _)| end)
        .chain([word.len()])
        .chain(names.iter().map(String::len));
    let mut ends: Vec<usize> = ends.filter(|&end| end > 0).collect();
    ends.sort_unstable();
    ends.into_iter().rev().find_map(|end| {
        let (typed, rest) = text.split_at_checked(end)?;
        let ends_there = !rest.starts_with(is_in_word) && !typed.ends_with(char::is_whitespace);
        let typed = usual_spelling(typed);
        let whole = names.iter().position(|name| usual_spelling(name) == typed);
        let bare = || {
            names.iter().position(|name| {
                usual_spelling(name.split(':').next().unwrap_or_default()) == typed
            })
        };
        Some((end, whole.or_else(bare).filter(|_| ends_there)?))
    })
}

/// Its length and its value.
fn find_number(text: &str) -> Option<(usize, f64)> {
    let most = text
        .find(|letter: char| !letter.is_ascii_digit() && !".eE+-".contains(letter))
        .unwrap_or(text.len());
    let starts_as_one = text.starts_with(|letter: char| letter.is_ascii_digit() || letter == '.');
    (1..=most)
        .rev()
        .find_map(|end| Some((end, text[..end].parse().ok()?)))
        .filter(|_| starts_as_one)
}

struct Parser<'a> {
    text: &'a str,
    names: &'a [String],
    steps: Vec<Step>,
    pending: Vec<Pending>,
    wants_value: bool,
}

impl Parser<'_> {
    fn error(&self, place: usize, problem: &str) -> Error {
        let position = self.text[..place].chars().count() + 1;
        Error::invalid(format!(
            "at position {position} of the formula {:.80?}: {problem}",
            self.text
        ))
    }

    fn apply_pending(&mut self, least_precedence: u8) {
        while let Some(&Pending::Operator(operator)) = self.pending.last()
            && operator.precedence() >= least_precedence
        {
            self.steps.push(Step::Apply(operator));
            self.pending.pop();
        }
    }

    /// Returns the length that it took, as the next one does.
    fn take_value(&mut self, place: usize) -> Result<usize> {
        let rest = &self.text[place..];
        if rest.starts_with(['(', '-']) {
            let is_bracket = rest.starts_with('(');
            self.pending.push(if is_bracket {
                Pending::Bracket(place)
            } else {
                Pending::Operator(Operator::Negate)
            });
            return Ok(1);
        }
        let variable =
            find_name(rest, self.names).map(|(length, index)| (length, Step::Variable(index)));
        let number = || find_number(rest).map(|(length, number)| (length, Step::Number(number)));
        let (length, step) = variable.or_else(number).ok_or_else(|| match first_word(rest) {
            "" => self.error(place, "expected an event, a number or a bracket"),
            word => {
                self.error(place, &format!("{word:.80?} is not one of {}", self.names.join(", ")))
            }
        })?;
        self.steps.push(step);
        self.wants_value = false;
        Ok(length)
    }

    fn take_operator(&mut self, place: usize) -> Result<usize> {
        let operator = match self.text.as_bytes()[place] {
            b'+' => Operator::Add,
            b'-' => Operator::Subtract,
            b'*' => Operator::Multiply,
            b'/' => Operator::Divide,
            b')' => {
                self.apply_pending(0);
                return self
                    .pending
                    .pop()
                    .map(|_| 1)
                    .ok_or_else(|| self.error(place, "this bracket was never opened"));
            }
            _ => return Err(self.error(place, "expected one of + - * /")),
        };
        self.apply_pending(operator.precedence());
        self.pending.push(Pending::Operator(operator));
        self.wants_value = true;
        Ok(1)
    }
}

impl Formula {
    /// It may use those names.
    pub fn parse(text: &str, names: &[String]) -> Result<Self> {
        if text.len() > LONGEST_FORMULA {
            return Err(Error::new(
                libc::E2BIG,
                format!("a formula may have at most {LONGEST_FORMULA} bytes"),
            ));
        }
        let mut parser =
            Parser { text, names, steps: Vec::new(), pending: Vec::new(), wants_value: true };
        let mut place = 0;
        loop {
            place = text.len() - text[place..].trim_start().len();
            place += match parser.wants_value {
                true => parser.take_value(place)?,
                false if place == text.len() => break,
                false => parser.take_operator(place)?,
            };
        }
        parser.apply_pending(0);
        match parser.pending.last() {
            Some(&Pending::Bracket(place)) => {
                Err(parser.error(place, "this bracket is never closed"))
            }
            _ => Ok(Self(parser.steps)),
        }
    }

    /// The places of the names that it uses, from left to right.
    pub fn variables(&self) -> impl Iterator<Item = usize> {
        self.0
            .iter()
            .filter_map(|step| if let Step::Variable(index) = *step { Some(index) } else { None })
    }

    /// There is a value for each name.
    pub fn value(&self, values: &[f64]) -> f64 {
        let mut stack = Vec::new();
        for &step in &self.0 {
            let mut pop = || stack.pop().unwrap_or(f64::NAN);
            let value = match step {
                Step::Number(number) => number,
                Step::Variable(index) => values[index],
                Step::Apply(Operator::Negate) => -pop(),
                Step::Apply(operator) => {
                    let right = pop();
                    let left = pop();
                    match operator {
                        Operator::Add => left + right,
                        Operator::Subtract => left - right,
                        Operator::Multiply => left * right,
                        _ => left / right,
                    }
                }
            };
            stack.push(value);
        }
        stack.pop().unwrap_or(f64::NAN)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const VALUES: [f64; 5] = [2.0, 3.0, 5.0, 7.0, 11.0];

    fn value(text: &str) -> Result<f64> {
        let names = ["cycles:u", "page-faults", "msr/tsc/", "cycles:k", "calls"].map(String::from);
        Ok(Formula::parse(text, &names)?.value(&VALUES))
    }

    #[test]
    fn names_are_taken_whole_as_people_type_them() {
        for (text, expected) in [
            (" Page-Faults-calls ", -8.0),
            ("msr/tsc//faults", 5.0 / 3.0),
            ("CPU-cycles+cycles:K*2", 16.0),
            ("1e-3*-(calls - 1)", -0.01),
            ("8/2/2-1-1", 0.0),
        ] {
            assert_eq!(value(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn an_error_gives_its_position() {
        for (text, expected) in [
            (
                "calls / cyclez",
                "position 9 of the formula \"calls / cyclez\": \"cyclez\" is not one of cycles:u,",
            ),
            ("calls +", "position 8"),
            ("", "position 1"),
            ("2 calls", "position 3"),
            ("(1 + (2)", "position 1"),
            ("1)", "position 2"),
        ] {
            let message = value(text).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    fn expression() -> impl Strategy<Value = (String, f64)> {
        let leaf = prop_oneof![
            (1..99u8).prop_map(|number| (number.to_string(), number.into())),
            Just(("page-faults".into(), 3.0))
        ];
        leaf.prop_recursive(5, 30, 2, |inner| {
            (inner.clone(), 0..3usize, inner).prop_map(
                |((left, one), operator, (right, other)): ((String, f64), _, _)| {
                    (
                        format!("({left}{} {right})", ["+", "-", "*"][operator]),
                        [one + other, one - other, one * other][operator],
                    )
                },
            )
        })
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn an_expression_has_its_value((text, expected) in expression()) {
            prop_assert_eq!(value(&text).unwrap(), expected);
        }

        #[test]
        fn any_text_has_a_value_or_a_position(text in "([-+*/() .e1é]|calls|faults|msr/tsc/){0,12}") {
            prop_assert!(value(&text).map_or_else(|error| error.to_string().contains("at position "), |_| true));
        }
    }
}
