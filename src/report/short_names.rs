//! C++ and Rust names without their arguments, for where there is room for only one line.

/// "std::vector<int>::push_back(int const&)" becomes "std::vector::push_back".
pub fn without_arguments(name: &str) -> String {
    let plain = name.replace("(anonymous namespace)::", "");
    let mut short = String::new();
    let mut depth: usize = 0;
    let mut rest = plain.as_str();
    while let Some(letter) = rest.chars().next() {
        let mut length = letter.len_utf8();
        // The name of an operator may hold brackets that are not in pairs.
        if let Some(after) = rest.strip_prefix("operator") {
            let signs = after.len() - after.trim_start_matches(['<', '>', '=', '-']).len();
            length = "operator".len() + if after.starts_with("()") { 2 } else { signs };
        }
        let piece;
        (piece, rest) = rest.split_at(length);
        match (piece, depth) {
            ("<" | "(", _) => depth += 1,
            (">" | ")", 0) => return name.into(),
            (">" | ")", _) => depth -= 1,
            (_, 0) => short += piece,
            _ => {}
        }
    }
    // Rust's trait methods and Go's methods have their types in brackets.
    let is_intact = depth == 0 && !name.starts_with('<') && !name.contains(".(");
    if is_intact { short.trim_end_matches(" const").into() } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_arguments_go() {
        for (name, short) in [
            ("std::vector<std::pair<int, int> >::size() const", "std::vector::size"),
            ("(anonymous namespace)::fill(void (*)(int))", "fill"),
            ("Less::operator()(int, int)", "Less::operator()"),
            ("operator<<(Log&, int)", "operator<<"),
            ("operator new(unsigned long)", "operator new"),
            ("<Vec<T> as Drop>::drop", "<Vec<T> as Drop>::drop"),
            ("main.(*Server).run", "main.(*Server).run"),
            ("a > b", "a > b"),
        ] {
            assert_eq!(without_arguments(name), short);
        }
    }
}
