//! Every instruction must read the same to the interpreter and to `objdump`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::process::Command;

use k2mpi_c6000::{Cause, Instruction};

use crate::built;

/// The C66x's own, which binutils lacks.
const MFENCE: u32 = 0x1000_8000;

/// The address, word and text of each instruction that `objdump` finds.
fn objdump<T: AsRef<OsStr>>(options: &[&str], files: &[T]) -> Vec<(u32, u32, String)> {
    let output = Command::new("tic6x-elf-objdump").args(options).args(files).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let hex = |digits: &str| u32::from_str_radix(digits.trim(), 16).ok();
    let parse = |line: &str| {
        let (address, rest) = line.split_once(":\t")?;
        let (word, text) = rest.split_once('\t')?;
        Some((hex(address)?, hex(word)?, normal(text)))
    };
    String::from_utf8(output.stdout).unwrap().lines().filter_map(parse).collect()
}

/// An instruction's text without what the word alone does not decide.
fn normal(text: &str) -> String {
    let text = text.trim_start_matches("|| ");
    if text.starts_with("spkernel ") {
        return "spkernel".to_owned();
    }
    // An address is either `0x800020` or `800020 <symbol>`.
    match text.split_once(" <").and_then(|(head, rest)| Some((head, rest.split_once('>')?.1))) {
        Some((head, tail)) => format!("{head}{tail}"),
        None => text.replace("0x", ""),
    }
}

fn mnemonic(text: &str) -> &str {
    text.split(' ').find(|word| !word.starts_with('[')).unwrap()
}

#[test]
fn all_the_programs_code_decodes_as_objdump_has_it() {
    let (mut count, mut mnemonics) = (0, BTreeSet::new());
    for files in built("elf").chunks(100) {
        for (address, word, text) in objdump(&["-d"], files).into_iter().filter(|it| it.1 != MFENCE)
        {
            let ours = Instruction::decode(address, word).map(|it| normal(&it.to_string()));
            assert_eq!(ours.as_ref(), Ok(&text), "{word:08x} at {address:x}");
            count += 1;
            mnemonics.insert(mnemonic(&text).to_owned());
        }
    }
    println!("{count} instructions agree, of {} kinds: {mnemonics:?}", mnemonics.len());
    assert!(count > 1000);
}

/// This covers what the programs leave out, and the names of the instructions that are refused.
#[test]
fn every_opcode_decodes_as_objdump_has_it_or_is_refused_by_the_same_name() {
    // Some values of the condition, `dst` and `src2`, each with every value of the bits below.
    let fields = [[0, 0, 0], [1, 0, 0], [1, 6, 10], [0, 1, 7], [5, 26, 6], [12, 13, 17]];
    let high = |[condition, dst, src2]: [u32; 3]| condition << 28 | dst << 23 | src2 << 18;
    let words = fields.into_iter().flat_map(|it| (0..1 << 17).map(move |low| high(it) | low << 1));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, words.flat_map(u32::to_le_bytes).collect::<Vec<_>>()).unwrap();

    let options = ["-Dz", "-b", "binary", "-m", "tic6x", "-EL", "--adjust-vma=0x40000000"];
    let (mut decoded, mut refused, mut differences) = (0, 0, Vec::new());
    for (address, word, text) in objdump(&options, &[file.path()]) {
        let is_undefined = text.starts_with("<undefined");
        match Instruction::decode(address, word) {
            Ok(ours) if normal(&ours.to_string()) == text || word == MFENCE => decoded += 1,
            // With no SPLOOP before it, `objdump` cannot show it.
            Ok(ours) if ours.to_string() == "spkernel" && is_undefined => {}
            Err(Cause::Unsupported(name, _)) if name == mnemonic(&text) => refused += 1,
            Err(_) if is_undefined => {}
            ours => differences.push((word, text, ours.map(|it| it.to_string()))),
        }
    }
    println!("{decoded} words decode alike, and {refused} are refused by name");
    differences.dedup_by(|a, b| mnemonic(&a.1) == mnemonic(&b.1));
    assert!(differences.is_empty(), "{:x?}", &differences[..differences.len().min(60)]);
    assert!(decoded > 100_000 && refused > 10_000);
}
