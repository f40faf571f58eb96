//! The letters after an event or a group.

use super::Event;

/// Only `h` and `p` mean something else as capitals.
const LETTERS: &str = "ukhHpPGISDWeRb";

#[derive(Default)]
pub struct Modifiers(String);

impl Modifiers {
    /// Fails with the letter that is not a modifier.
    pub fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Self, char> {
        let known = |typed: char| {
            let other_case = || LETTERS.chars().find(|letter| letter.eq_ignore_ascii_case(&typed));
            LETTERS.contains(typed).then_some(typed).or_else(other_case).ok_or(typed)
        };
        words
            .into_iter()
            .flat_map(str::chars)
            .filter(|typed| !typed.is_whitespace())
            .map(known)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn apply(&self, event: &mut Event) -> Result<(), &'static str> {
        let has = |letter: char| self.0.contains(letter);
        // Naming any of a set leaves out the rest of it.
        let excludes = |letter: char, set: &str| u64::from(!has(letter) && set.chars().any(has));
        let precision = self.0.matches('p').count().max(has('R').into()) as u64;
        if precision > 3 {
            return Err("more than three 'p' modifiers");
        }
        for part in &mut event.parts {
            part.most_precise = has('P');
            let attr = &mut part.attr;
            attr.set_exclude_user(attr.exclude_user() | excludes('u', "ukh"));
            attr.set_exclude_kernel(attr.exclude_kernel() | excludes('k', "ukh"));
            attr.set_exclude_hv(excludes('h', "ukh"));
            attr.set_exclude_host(excludes('H', "GH"));
            attr.set_exclude_guest(excludes('G', "GH") | u64::from(precision > 0 && !has('G')));
            attr.set_exclude_idle(has('I').into());
            attr.set_pinned(has('D').into());
            attr.set_exclusive(has('e').into());
            attr.set_precise_ip(precision);
        }
        event.is_weak = has('W');
        event.is_retirement_latency = has('R');
        Ok(())
    }
}
