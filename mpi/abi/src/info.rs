//! Info objects: keys with values, in the order in which they were first set.

use alloc::vec::Vec;
use core::ffi::c_int;

use k2mpi_core::{Class, Result, ensure, error};

use crate::arg::{NewText, Texts, check_length};
use crate::constants::{INFO_ENV, MAX_INFO_KEY, MAX_INFO_VAL};
use crate::errhandler::CallObject;
use crate::handle::{Handle, Object, object};
use crate::output::Output;
use crate::platform::PLATFORM;
use crate::sync::Lock;

/// The entries of an info object.
#[derive(Clone, Default)]
pub struct Hints(Vec<(Vec<u8>, Vec<u8>)>);

impl Hints {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.position(key.as_ref()).map(|index| self.0[index].1.as_slice())
    }

    pub fn set(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (key, value) = (key.as_ref(), value.as_ref().into());
        match self.position(key) {
            Some(index) => self.0[index].1 = value,
            None => self.0.push((key.into(), value)),
        }
    }

    pub fn into_entries(self) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.0
    }

    fn position(&self, key: &[u8]) -> Option<usize> {
        self.0.iter().position(|entry| entry.0 == key)
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(K, V)> for Hints {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut hints = Self::new();
        entries.into_iter().for_each(|(key, value)| hints.set(key, value));
        hints
    }
}

impl Output<Handle<Info>> for Hints {
    fn into_c(self, _: CallObject) -> Result<Handle<Info>> {
        Handle::new(Info(Lock::new(self)))
    }
}

/// What an `MPI_Info` stands for.
pub struct Info(Lock<Hints>);

/// `MPI_INFO_ENV`, which is empty until MPI starts.
pub static ENVIRONMENT: Info = Info(Lock::new(Hints::new()));

impl Info {
    pub fn hints(&self) -> Hints {
        self.0.lock().clone()
    }

    pub fn replace(&self, hints: Hints) {
        *self.0.lock() = hints;
    }
}

impl Object for Info {
    object!(Info, "info object", INFO_NULL, Info);

    fn predefined(value: usize) -> Option<&'static Self> {
        (value == INFO_ENV).then_some(&ENVIRONMENT)
    }
}

fn check_key(key: &[u8]) -> Result<()> {
    check_length("the key", key, [1, MAX_INFO_KEY - 1], Class::InfoKey)
}

fn lookup(info: Handle<Info>, key: &[u8]) -> Result<Option<Vec<u8>>> {
    let info = info.get(&"info")?;
    check_key(key)?;
    Ok(info.0.lock().get(key).map(Vec::from))
}

pub fn create() -> Result<Hints> {
    Ok(Hints::new())
}

/// The result is the same before and after `MPI_Init`, so it has no entries about the job.
pub fn create_env(argc: c_int, argv: Texts) -> Result<Hints> {
    let mut hints: Hints = (PLATFORM.describe)().into_iter().collect();
    if let [command, arguments @ ..] = &argv.take(argc.max(0) as usize)?[..] {
        hints.set("command", command);
        hints.set("argv", arguments.join(&b' '));
    }
    Ok(hints)
}

pub fn dup(info: Handle<Info>) -> Result<Hints> {
    Ok(info.get(&"info")?.hints())
}

pub fn free(info: &mut Handle<Info>) -> Result<()> {
    info.take(&"info").map(drop)
}

pub fn set(info: Handle<Info>, key: &[u8], value: &[u8]) -> Result<()> {
    let info = info.get(&"info")?;
    check_key(key)?;
    check_length("the value", value, [0, MAX_INFO_VAL], Class::InfoValue)?;
    info.0.lock().set(key, value);
    Ok(())
}

pub fn delete(info: Handle<Info>, key: &[u8]) -> Result<()> {
    let mut hints = info.get(&"info")?.0.lock();
    check_key(key)?;
    let absent = || error!(InfoNoKey, "the info object has no key \"{}\"", key.escape_ascii());
    let index = hints.position(key).ok_or_else(absent)?;
    hints.0.remove(index);
    Ok(())
}

pub fn get_string(
    info: Handle<Info>,
    key: &[u8],
    room: &mut c_int,
    value: NewText,
) -> Result<bool> {
    let Some(found) = lookup(info, key)? else { return Ok(false) };
    value.write_sized(&found, room, &"buflen")?;
    Ok(true)
}

pub fn get(info: Handle<Info>, key: &[u8], most: usize, value: NewText) -> Result<bool> {
    Ok(lookup(info, key)?.map(|found| value.write(found, most + 1)).transpose()?.is_some())
}

pub fn get_value_len(info: Handle<Info>, key: &[u8], len: &mut c_int) -> Result<bool> {
    Ok(lookup(info, key)?.map(|found| *len = found.len() as c_int).is_some())
}

pub fn key_count(info: Handle<Info>) -> Result<usize> {
    Ok(info.get(&"info")?.0.lock().0.len())
}

pub fn nth_key(info: Handle<Info>, n: usize, key: NewText) -> Result<()> {
    let entries = &info.get(&"info")?.0.lock().0;
    ensure!(n < entries.len(), Arg, "n is {n}, but the info object has {} keys", entries.len());
    key.write(&entries[n].0, MAX_INFO_KEY as usize).map(drop)
}
