//! Long options with one dash, as Open MPI's tools take them.

use std::ffi::{OsStr, OsString};

use clap::{Arg, Parser};

/// Reads `words`, in which `-host` is `--host`. The values of options are left as they are.
pub fn parse<T: Parser>(words: &[OsString]) -> Result<T, clap::Error> {
    let mut syntax = T::command();
    syntax.build();
    let (mut words, mut rewritten) = (words.iter(), Vec::new());
    while let Some(word) = words.next() {
        // Rewrite unknown names too, or clap would read a misspelt `-hots` as `-h`.
        let word = match word.as_encoded_bytes() {
            [b'-', b'a'..=b'z', b'a'..=b'z', ..] => [OsStr::new("-"), word].join(OsStr::new("")),
            _ => word.clone(),
        };
        let name = word.to_str().and_then(|word| word.strip_prefix("--"));
        let option = name.and_then(|name| syntax.get_arguments().find(|it| is_named(it, name)));
        let values = option.and_then(Arg::get_num_args).map_or(0, |range| range.min_values());
        rewritten.push(word);
        rewritten.extend(words.by_ref().take(values).cloned());
    }
    T::try_parse_from(rewritten)
}

fn is_named(option: &Arg, name: &str) -> bool {
    option.get_long() == Some(name) || option.get_all_aliases().is_some_and(|it| it.contains(&name))
}
