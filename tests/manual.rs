//! The committed man pages and shell completions match the program's arguments. `scripts/headers` rewrites
//! them. They are committed so that a cross build need not run the program.

#[path = "../src/bin/perfcore/arguments.rs"]
#[allow(dead_code)]
mod arguments;

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use clap::CommandFactory;
use clap_complete::Shell;

use self::arguments::{Allowance, Arguments};

fn check(name: &str, expected: &[u8]) {
    let path = Path::new("share").join(name);
    if env::var_os("PERFCORE_WRITE_HEADERS").is_some() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, expected).unwrap();
    }
    assert!(fs::read(&path).unwrap() == expected, "{path:?} is stale: run scripts/headers");
}

#[test]
fn the_man_pages_are_current() {
    let pages = tempfile::tempdir().unwrap();
    clap_mangen::generate_to(Arguments::command(), pages.path()).unwrap();
    for page in fs::read_dir(pages.path()).unwrap().map(Result::unwrap) {
        check(&format!("man/man1/{}", page.file_name().display()), &fs::read(page.path()).unwrap());
    }
}

#[test]
fn the_completions_are_current() {
    for (shell, name) in [
        (Shell::Bash, "bash-completion/completions/perfcore"),
        (Shell::Fish, "fish/vendor_completions.d/perfcore.fish"),
        (Shell::Zsh, "zsh/site-functions/_perfcore"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Arguments::command(), "perfcore", &mut script);
        check(name, &script);
    }
}

#[test]
fn times_and_allowances_are_taken_as_people_type_them() {
    for text in ["1.5", " 1.5 S ", "1500ms", "0.025 min"] {
        assert_eq!(arguments::time(text), Ok(Duration::from_millis(1500)), "{text}");
    }
    for text in ["", "-1", "nan", "inf", "1e30", "1 parsec", "é"] {
        assert!(arguments::time(text).is_err(), "{text}");
        assert!(text == "1e30" || arguments::allowance(text).is_err(), "{text}");
    }
    assert!(matches!(arguments::allowance(" 2.5 % "), Ok(Allowance::Percent(2.5))));
}
