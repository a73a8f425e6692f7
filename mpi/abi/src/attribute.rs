//! Attribute caching and object names, for communicators, datatypes and windows.
//!
//! Few objects have either, so they are kept in maps here rather than in the objects. No lock is
//! held while a callback runs.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_core::{Result, error};

use crate::arg::{Name, NewText};
use crate::comm::Communicator;
use crate::constants::{
    COMM_DUP_FN, MAX_OBJECT_NAME, SUCCESS, TAG_UB, UNIVERSE_SIZE, WIN_BASE, WIN_MODEL,
};
use crate::datatype::Type;
use crate::errhandler::{Failure, Outcome};
use crate::handle::{self, Handle, Object, SharedHandle, Table};
use crate::sync::Lock;
use crate::window::Window;

type Value = *mut c_void;
type CopyFn<T> =
    unsafe extern "C" fn(Handle<T>, c_int, Value, Value, *mut Value, *mut c_int) -> c_int;
type DeleteFn<T> = unsafe extern "C" fn(Handle<T>, c_int, Value, Value) -> c_int;

/// A kind of object that takes attributes and a name.
pub trait Cached: Object {
    fn cache() -> &'static Cache<Self>;

    /// The name that a predefined object starts with.
    fn default_name(handle: Handle<Self>) -> &'static str;

    /// The value of the predefined attribute `key`, if objects of this kind have it.
    fn predefined_attribute(&self, _key: c_int) -> Option<Result<Value>> {
        None
    }
}

/// The keys, attributes and names of one kind of object.
pub struct Cache<T: Cached> {
    keys: Table<Key<T>>,
    attributes: Lock<Attributes<T>>,
    names: Lock<BTreeMap<usize, Vec<u8>>>,
}

impl<T: Cached> Cache<T> {
    /// Each kind's keyvals start at a different `generation`, so that a keyval of the wrong kind is
    /// detected.
    const fn new(generation: u32) -> Self {
        Self {
            keys: Table::starting_at(generation),
            attributes: Lock::new(Attributes::new()),
            names: Lock::new(BTreeMap::new()),
        }
    }
}

impl Cached for Communicator {
    fn cache() -> &'static Cache<Self> {
        static CACHE: Cache<Communicator> = Cache::new(0);
        &CACHE
    }

    fn default_name(handle: Handle<Self>) -> &'static str {
        match handle {
            _ if handle == Handle::WORLD => "MPI_COMM_WORLD",
            _ if handle == Handle::SELF => "MPI_COMM_SELF",
            _ if handle == Handle::NULL => Self::NULL.1,
            _ => "",
        }
    }

    fn predefined_attribute(&self, key: c_int) -> Option<Result<Value>> {
        (TAG_UB..=UNIVERSE_SIZE).contains(&key).then(|| crate::environment::attribute(key))
    }
}

impl Cached for Type {
    fn cache() -> &'static Cache<Self> {
        static CACHE: Cache<Type> = Cache::new(256);
        &CACHE
    }

    fn default_name(handle: Handle<Self>) -> &'static str {
        let derived = if handle == Handle::NULL { Self::NULL.1 } else { "" };
        k2mpi_core::Predefined::from_handle(handle.value()).map_or(derived, |named| named.name())
    }
}

impl Cached for Window {
    fn cache() -> &'static Cache<Self> {
        static CACHE: Cache<Window> = Cache::new(128);
        &CACHE
    }

    fn default_name(handle: Handle<Self>) -> &'static str {
        if handle == Handle::NULL { Self::NULL.1 } else { "" }
    }

    fn predefined_attribute(&self, key: c_int) -> Option<Result<Value>> {
        self.attribute(key).map(Ok)
    }
}

/// An attribute's value.
#[derive(Clone)]
pub struct AttrValue {
    pub number: usize,
    /// If Fortran set the value: a copy of it, whose address C gets.
    pub cell: Option<Arc<usize>>,
}

impl AttrValue {
    fn new(value: Value) -> Self {
        Self { number: value as usize, cell: None }
    }

    fn for_c(&self) -> Value {
        self.cell.as_ref().map_or(self.number as Value, |cell| Arc::as_ptr(cell) as Value)
    }
}

/// A keyval's copy and delete callbacks, in C or in Fortran.
pub trait Callbacks<T>: Sync + 'static {
    /// The value for a duplicate of `object`, if it is to have one.
    fn copy(
        &self,
        object: Handle<T>,
        keyval: c_int,
        value: &AttrValue,
    ) -> Outcome<Option<AttrValue>>;

    /// Returns an error code.
    fn delete(&self, object: Handle<T>, keyval: c_int, value: &AttrValue) -> c_int;
}

struct Functions<T> {
    copy: Option<CopyFn<T>>,
    delete: Option<DeleteFn<T>>,
    state: usize,
}

impl<T: 'static> Callbacks<T> for Functions<T> {
    fn copy(
        &self,
        object: Handle<T>,
        keyval: c_int,
        value: &AttrValue,
    ) -> Outcome<Option<AttrValue>> {
        let Some(copy) = self.copy.filter(|&copy| copy as usize != COMM_DUP_FN) else {
            return Ok(self.copy.map(|_| value.clone()));
        };
        let (mut new, mut wanted) = (ptr::null_mut(), 0);
        // SAFETY: the program gave this function for this purpose.
        let code = unsafe {
            copy(object, keyval, self.state as Value, value.for_c(), &mut new, &mut wanted)
        };
        Failure::check_callback(code, "an attribute's copy function")?;
        // If the callback copied the address of a Fortran value, the copy must keep that value
        // alive.
        Ok((wanted != 0)
            .then(|| if new == value.for_c() { value.clone() } else { AttrValue::new(new) }))
    }

    fn delete(&self, object: Handle<T>, keyval: c_int, value: &AttrValue) -> c_int {
        // SAFETY: the program gave this function for this purpose.
        self.delete.map_or(SUCCESS, |delete| unsafe {
            delete(object, keyval, value.for_c(), self.state as Value)
        })
    }
}

/// A keyval. It outlives `MPI_*_free_keyval` while attributes use it.
pub struct Key<T> {
    callbacks: Box<dyn Callbacks<T>>,
    freed: AtomicBool,
}

impl<T: Cached> Object for Key<T> {
    const NOUN: &str = "keyval for this kind of object";
    const NULL: (usize, &str) = (0, "MPI_KEYVAL_INVALID");
    const CLASS: k2mpi_core::Class = k2mpi_core::Class::Keyval;

    fn table() -> &'static Table<Self> {
        &T::cache().keys
    }

    fn unavailable(value: usize) -> Option<k2mpi_core::Error> {
        matches!(value as c_int, TAG_UB..=UNIVERSE_SIZE | WIN_BASE..=WIN_MODEL).then(|| {
            error!(
                Keyval,
                "keyval {value} is predefined: it can only be read, and on its own kind of object"
            )
        })
    }
}

struct Attribute<T: Cached> {
    key: SharedHandle<Key<T>>,
    value: AttrValue,
}

impl<T: Cached> Clone for Attribute<T> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), value: self.value.clone() }
    }
}

/// The attributes of all objects of one kind. Each has a serial number, in the order of setting.
struct Attributes<T: Cached> {
    /// By the value of the object's handle, and the serial number.
    by_age: BTreeMap<(usize, u64), Attribute<T>>,
    /// By the values of the object's handle and of the key's.
    serials: BTreeMap<(usize, usize), u64>,
    last_serial: u64,
}

impl<T: Cached> Attributes<T> {
    const fn new() -> Self {
        Self { by_age: BTreeMap::new(), serials: BTreeMap::new(), last_serial: 0 }
    }

    fn insert(&mut self, object: Handle<T>, attribute: Attribute<T>) {
        // The delete function of the old value may have set another.
        self.remove(object, attribute.key.handle());
        self.last_serial += 1;
        self.serials.insert((object.value(), attribute.key.handle().value()), self.last_serial);
        self.by_age.insert((object.value(), self.last_serial), attribute);
    }

    fn get(&self, object: Handle<T>, key: Handle<Key<T>>) -> Option<&Attribute<T>> {
        self.by_age.get(&(object.value(), *self.serials.get(&(object.value(), key.value()))?))
    }

    fn remove(&mut self, object: Handle<T>, key: Handle<Key<T>>) {
        if let Some(serial) = self.serials.remove(&(object.value(), key.value())) {
            self.by_age.remove(&(object.value(), serial));
        }
    }

    /// The attributes of `object`, oldest first.
    fn of(&self, object: Handle<T>) -> impl DoubleEndedIterator<Item = &Attribute<T>> {
        self.by_age.range((object.value(), 0)..=(object.value(), u64::MAX)).map(|(_, it)| it)
    }
}

impl<T: Cached> Attribute<T> {
    /// Runs the copy callback, and returns the attribute for a duplicate of `object`.
    fn copy(self, object: Handle<T>) -> Outcome<Option<Self>> {
        let key = self.key.handle();
        let value = key.get(&"keyval")?.callbacks.copy(object, handle::to_int(key), &self.value)?;
        Ok(value.map(|value| Self { value, ..self }))
    }

    /// Runs the delete callback and, unless that fails, removes the attribute from `object`.
    fn delete(self, object: Handle<T>) -> Outcome {
        let key = self.key.handle();
        let code = key.get(&"keyval")?.callbacks.delete(object, handle::to_int(key), &self.value);
        Failure::check_callback(code, "an attribute's delete function")?;
        T::cache().attributes.lock().remove(object, key);
        Ok(())
    }

    fn add(self, object: Handle<T>) {
        T::cache().attributes.lock().insert(object, self);
    }

    fn inspect<R>(object: Handle<T>, keyval: c_int, read: fn(&Self) -> R) -> Result<Option<R>> {
        let key = handle::from_int(keyval);
        object.get(&T::NOUN)?;
        key.get(&"keyval")?;
        Ok(T::cache().attributes.lock().get(object, key).map(read))
    }

    fn all(object: Handle<T>) -> Vec<Self> {
        T::cache().attributes.lock().of(object).cloned().collect()
    }

    fn newest(object: Handle<T>) -> Option<Self> {
        T::cache().attributes.lock().of(object).next_back().cloned()
    }
}

pub fn create_key<T: Cached>(
    copy: Option<CopyFn<T>>,
    delete: Option<DeleteFn<T>>,
    state: Value,
) -> Result<c_int> {
    add_key(Functions { copy, delete, state: state as usize })
}

pub fn add_key<T: Cached>(callbacks: impl Callbacks<T>) -> Result<c_int> {
    Handle::new(Key { callbacks: Box::new(callbacks), freed: AtomicBool::new(false) })
        .map(handle::to_int)
}

pub fn free_key<T: Cached>(keyval: &mut c_int) -> Result<()> {
    let mut key: Handle<Key<T>> = handle::from_int(*keyval);
    if !key.get(&"keyval")?.freed.swap(true, Relaxed) {
        SharedHandle::take(&mut key, &"keyval")?;
    }
    *keyval = handle::to_int(Handle::<Key<T>>::NULL);
    Ok(())
}

pub fn set<T: Cached>(object: Handle<T>, keyval: c_int, value: Value) -> Outcome {
    store(object, keyval, AttrValue::new(value))
}

pub fn store<T: Cached>(object: Handle<T>, keyval: c_int, value: AttrValue) -> Outcome {
    object.get(&T::NOUN)?;
    let key = SharedHandle::new(handle::from_int(keyval), &"keyval")?;
    delete(object, keyval)?;
    Attribute { key, value }.add(object);
    Ok(())
}

pub fn get<T: Cached>(object: Handle<T>, keyval: c_int, value: &mut Value) -> Result<bool> {
    let found = match object.get(&T::NOUN)?.predefined_attribute(keyval) {
        Some(predefined) => Some(predefined?),
        None => stored(object, keyval)?.map(|value| value.for_c()),
    };
    Ok(found.map(|found| *value = found).is_some())
}

pub fn stored<T: Cached>(object: Handle<T>, keyval: c_int) -> Result<Option<AttrValue>> {
    Attribute::inspect(object, keyval, |attribute| attribute.value.clone())
}

pub fn delete<T: Cached>(object: Handle<T>, keyval: c_int) -> Outcome {
    Attribute::inspect(object, keyval, Attribute::clone)?
        .map_or(Ok(()), |attribute| attribute.delete(object))
}

/// Gives the duplicate `new` its copies of `old`'s attributes. If one fails, `new` is freed.
pub fn inherit<T: Cached>(old: Handle<T>, mut new: Handle<T>) -> Outcome<Handle<T>> {
    for attribute in Attribute::all(old) {
        match attribute.copy(old) {
            Ok(copy) => copy.into_iter().for_each(|copy| copy.add(new)),
            Err(failure) => return free(&mut new, &T::NOUN).and(Err(failure)),
        }
    }
    Ok(new)
}

/// Deletes the attributes, newest first, those that the callbacks add included.
pub fn clear<T: Cached>(object: Handle<T>) -> Outcome {
    while let Some(newest) = Attribute::newest(object) {
        newest.delete(object)?;
    }
    T::cache().names.lock().remove(&object.value());
    Ok(())
}

/// Deletes the attributes, and then removes the object from its table.
pub fn free<T: Cached>(object: &mut Handle<T>, name: Name) -> Outcome<T> {
    object.check_freeable(name)?;
    clear(*object)?;
    Ok(object.take(name)?)
}

pub fn set_name<T: Cached>(object: Handle<T>, name: &[u8]) -> Result<()> {
    object.get(&T::NOUN)?;
    let name = name[..name.len().min(MAX_OBJECT_NAME as usize - 1)].trim_ascii_end();
    T::cache().names.lock().insert(object.value(), name.into());
    Ok(())
}

pub fn get_name<T: Cached>(object: Handle<T>, name: NewText) -> Result<usize> {
    if object != Handle::NULL {
        object.get(&T::NOUN)?;
    }
    name.write(name_of(object), MAX_OBJECT_NAME as usize)
}

pub fn name_of<T: Cached>(object: Handle<T>) -> Vec<u8> {
    let given = T::cache().names.lock().get(&object.value()).cloned();
    given.unwrap_or_else(|| T::default_name(object).into())
}
