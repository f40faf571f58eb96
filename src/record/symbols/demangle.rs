//! Symbols to the names that their authors wrote.
//!
//! A mangled C++ name refers back to its own parts, so a short one can stand for gigabytes of text.

use std::fmt;
use std::fmt::Write;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::sys::os::loader::demangle_cxx;
use crate::sys::text::c_string;

/// A name that would be longer is cut, and followed by its symbol.
const LONGEST_NAME: usize = 1 << 20;

/// The crate's own limit stops at some 15 levels of templates.
const DEEPEST_RECURSION: u32 = 1024;

#[derive(Default)]
struct BoundedText {
    text: String,
    is_cut: bool,
}

impl Write for BoundedText {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.is_cut |= self.text.len() + piece.len() > LONGEST_NAME;
        if self.is_cut {
            return Err(fmt::Error);
        }
        self.text.write_str(piece)
    }
}

pub fn demangle(symbol: &str) -> String {
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}");
    }
    // A C function called `f` would pass for the type `float`.
    if !symbol.starts_with("_Z") && !symbol.starts_with("_GLOBAL_") {
        return symbol.into();
    }
    let mut name = BoundedText::default();
    let is_whole = Symbol::new_with_options(
        symbol,
        &ParseOptions::default().recursion_limit(DEEPEST_RECURSION),
    )
    .is_ok_and(|parsed| {
        parsed
            .structured_demangle(
                &mut name,
                &DemangleOptions::new().recursion_limit(DEEPEST_RECURSION),
            )
            .is_ok()
    });
    if is_whole {
        name.text
    } else if name.is_cut {
        format!("{}... [{symbol}]", name.text)
    } else {
        // The crate gives up on some of GCC's templates.
        demangle_cxx(&c_string(symbol)).unwrap_or_else(|| symbol.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_doubles_sixty_times_is_cut() {
        // f<P<int, int>, P<that, that>, ...>(), where each argument refers twice to the one before.
        let digits = |number: u32| match number {
            0..36 => char::from_digit(number, 36).unwrap().to_string(),
            _ => format!("1{}", char::from_digit(number - 36, 36).unwrap()),
        };
        let doubled = |level: u32| format!("S0_IS{0}_S{0}_E", digits(level).to_uppercase());
        let symbol = format!("_Z1fI1PIiiE{}Evv", (1..=60).map(doubled).collect::<String>());
        let name = demangle(&symbol);
        assert!(name.starts_with("void f<P<int, int>, P<P<int, int>, P<int, int> >"), "{name:.80}");
        assert!(name.len() < LONGEST_NAME + 2 * symbol.len() && name.contains(&symbol));
    }

    #[test]
    fn plain_names_stay() {
        assert_eq!(["f", "main", "_Z1fv"].map(demangle), ["f", "main", "f()"]);
    }
}
