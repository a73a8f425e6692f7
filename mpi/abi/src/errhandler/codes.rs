//! Error codes, their classes and their strings.
//!
//! k2mpi's own codes equal their classes, since programs often compare a code with a class. To keep
//! the detail, `MPI_Error_string` appends the message of the latest error of that class.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::c_int;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_core::{Class, Error, Result, ensure, error};

use crate::arg::{NewText, check_length};
use crate::constants::{ERR_LASTCODE, ERR_OTHER, ERROR_CLASSES, MAX_ERROR_STRING, SUCCESS};
use crate::sync::Lock;

/// A class or code that the program added.
struct Added {
    class: c_int,
    string: Vec<u8>,
}

static ADDED: Lock<BTreeMap<c_int, Added>> = Lock::new(BTreeMap::new());
static LATEST: Lock<BTreeMap<c_int, String>> = Lock::new(BTreeMap::new());

/// The attribute `MPI_LASTUSEDCODE`: the highest class.
pub static LAST_CLASS: AtomicI32 = AtomicI32::new(ERR_LASTCODE);

fn predefined(code: c_int) -> Option<(&'static str, &'static str)> {
    ERROR_CLASSES.iter().find(|class| class.0 == code).map(|&(_, name, text)| (name, text))
}

fn unknown(code: c_int) -> Error {
    error!(Arg, "{code} is not an error code that MPI has returned or the program has added")
}

fn not_added(code: c_int) -> Error {
    error!(Arg, "{code} is not an error code or class that the program has added")
}

pub fn name(code: c_int) -> String {
    predefined(code).map_or_else(|| format!("error code {code}"), |(name, _)| name.into())
}

pub fn remember(code: c_int, message: &str) {
    LATEST.lock().insert(code, message.into());
}

/// A fatal error's exit status is its class, where that fits.
pub fn exit_status(code: c_int) -> c_int {
    if (1..128).contains(&code) { code } else { ERR_OTHER }
}

pub fn class(code: c_int) -> Result<c_int> {
    let added = || Some(ADDED.lock().get(&code)?.class);
    predefined(code).map(|_| code).or_else(added).ok_or_else(|| unknown(code))
}

pub fn describe(code: c_int) -> Result<Vec<u8>> {
    let Some((name, text)) = predefined(code) else {
        let string = ADDED.lock().get(&code).map(|added| added.string.clone());
        return string.ok_or_else(|| unknown(code));
    };
    let latest = LATEST.lock().get(&code).map(|latest| format!(", last in {latest}"));
    Ok(format!("{name}: {text}{}", latest.unwrap_or_default()).into())
}

pub fn string(code: c_int, string: NewText) -> Result<usize> {
    string.write(describe(code)?, MAX_ERROR_STRING as usize)
}

pub fn add_class() -> Result<c_int> {
    Ok(add(None))
}

pub fn add_code(its_class: c_int) -> Result<c_int> {
    let is_class = its_class != SUCCESS && class(its_class)? == its_class;
    ensure!(is_class, Arg, "errorclass is {its_class}, which is not a class of error");
    Ok(add(Some(its_class)))
}

/// Adds a code of `class`, or else a class.
fn add(class: Option<c_int>) -> c_int {
    let mut added = ADDED.lock();
    let code = added.keys().next_back().unwrap_or(&ERR_LASTCODE) + 1;
    added.insert(code, Added { class: class.unwrap_or(code), string: Vec::new() });
    note_last_class(&added);
    code
}

fn note_last_class(added: &BTreeMap<c_int, Added>) {
    LAST_CLASS
        .store(added.values().map(|added| added.class).fold(ERR_LASTCODE, c_int::max), Relaxed);
}

pub fn add_string(code: c_int, string: &[u8]) -> Result<()> {
    check_length("string", string, [0, MAX_ERROR_STRING - 1], Class::Arg)?;
    ADDED.lock().get_mut(&code).ok_or_else(|| not_added(code))?.string = string.into();
    Ok(())
}

pub fn remove_string(code: c_int) -> Result<()> {
    add_string(code, b"")
}

pub fn remove_class(class: c_int) -> Result<()> {
    remove(class, true)
}

pub fn remove_code(code: c_int) -> Result<()> {
    remove(code, false)
}

fn remove(code: c_int, as_class: bool) -> Result<()> {
    let mut added = ADDED.lock();
    let entry = added.get(&code).ok_or_else(|| not_added(code))?;
    let (is, is_not) = if entry.class == code { ("class", "code") } else { ("code", "class") };
    ensure!((entry.class == code) == as_class, Arg, "{code} is an error {is}, not a {is_not}");
    ensure!(entry.string.is_empty(), Arg, "error {is} {code} still has its string");
    let member = added.iter().any(|(&other, added)| other != code && added.class == code);
    ensure!(!member, Arg, "error class {code} still has codes");
    added.remove(&code);
    note_last_class(&added);
    Ok(())
}
