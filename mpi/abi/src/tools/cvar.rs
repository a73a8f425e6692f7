//! `MPI_T` control variables: the MCA parameters.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ffi::{c_int, c_uint, c_void};

use spin::once::Once;

use super::{bad_handle, check_open, index_of, nth, set_optional, tool_error};
use crate::arg::{self, ToolText};
use crate::constants::{
    CHAR, INT, T_BIND_NO_OBJECT, T_ERR_CVAR_SET_NEVER, T_ERR_INVALID, T_ERR_INVALID_ITEM,
    T_SCOPE_ALL_EQ, T_SCOPE_READONLY, T_VERBOSITY_TUNER_BASIC, UNSIGNED, UNSIGNED_LONG_LONG,
};
use crate::datatype::Type;
use crate::errhandler::Outcome;
use crate::handle::{Handle, Object, object};
use crate::platform::{PLATFORM, Parameter, Value};
use crate::sync::{Lock, Yield};
use crate::world;

/// The smallest count of a string variable, including its terminator.
const TEXT_ROOM: usize = 256;

/// The one enumeration, by value.
const BOOLEANS: [&str; 2] = ["false", "true"];

/// What an `MPI_T_enum` stands for.
pub enum Enumeration {}

const BOOLEAN: Handle<Enumeration> = Handle::from_value(1);

/// What an `MPI_T_cvar_handle` stands for.
pub struct CvarHandle(&'static Variable);

impl Object for CvarHandle {
    object!(CvarHandle, "control variable's handle", T_CVAR_HANDLE_NULL, Arg);
}

pub struct Variable {
    pub name: &'static str,
    help: &'static str,
    value: Lock<Value>,
    /// The number of elements in the value.
    count: usize,
    is_writable: bool,
}

impl Variable {
    /// A rank reads its parameters once, as it starts, so they are writable only before then.
    fn new(Parameter { name, help, value, is_for_ranks }: Parameter) -> Self {
        let count = if let Value::Text(text) = &value { TEXT_ROOM.max(text.len() + 1) } else { 1 };
        let is_writable = is_for_ranks && world::started().is_none();
        Self { name, help, value: Lock::new(value), count, is_writable }
    }
}

pub fn variables() -> &'static [Variable] {
    static ALL: Once<Vec<Variable>, Yield> = Once::new();
    ALL.call_once(|| (PLATFORM.parameters)().into_iter().map(Variable::new).collect())
}

pub fn count() -> Outcome<usize> {
    check_open().map(|()| variables().len())
}

pub fn index(name: &[u8]) -> Outcome<usize> {
    index_of(variables(), |it| it.name.as_bytes() == name)
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub fn info(
    index: c_int,
    name: ToolText,
    verbosity: Option<&mut c_int>,
    datatype: Option<&mut Handle<Type>>,
    enumeration: Option<&mut Handle<Enumeration>>,
    description: ToolText,
    binding: Option<&mut c_int>,
    scope: Option<&mut c_int>,
) -> Outcome {
    let variable = nth(variables(), index)?;
    let kind = match *variable.value.lock() {
        Value::Flag(_) => INT,
        Value::Number(_) => UNSIGNED,
        Value::Size(_) => UNSIGNED_LONG_LONG,
        Value::Text(_) => CHAR,
    };
    set_optional(verbosity, T_VERBOSITY_TUNER_BASIC);
    set_optional(datatype, Handle::from_value(kind));
    set_optional(enumeration, if kind == INT { BOOLEAN } else { Handle::from_value(0) });
    set_optional(binding, T_BIND_NO_OBJECT);
    set_optional(scope, if variable.is_writable { T_SCOPE_ALL_EQ } else { T_SCOPE_READONLY });
    Ok(name.write(variable.name).and(description.write(variable.help))?)
}

pub fn allocate(index: c_int) -> Outcome<(Handle<CvarHandle>, usize)> {
    let variable = nth(variables(), index)?;
    Ok((Handle::new(CvarHandle(variable))?, variable.count))
}

pub fn free(handle: &mut Handle<CvarHandle>) -> Outcome {
    find(*handle)?;
    Ok(handle.take(&"cvar").map(drop)?)
}

fn find(handle: Handle<CvarHandle>) -> Outcome<&'static Variable> {
    check_open()?;
    Ok(handle.find().ok_or_else(bad_handle)?.0)
}

pub unsafe fn read(handle: Handle<CvarHandle>, room: *mut c_void) -> Outcome {
    let (variable, room) = (find(handle)?, arg::non_null(room, &"buf")?);
    // SAFETY: the program has room for the variable's type and count.
    unsafe {
        match &*variable.value.lock() {
            &Value::Flag(flag) => room.cast().write_unaligned(c_int::from(flag)),
            &Value::Number(number) => room.cast().write_unaligned(number),
            &Value::Size(size) => room.cast().write_unaligned(size),
            Value::Text(text) => {
                arg::new_text(room.as_ptr().cast(), &"buf")?.write(text, variable.count)?;
            }
        }
    }
    Ok(())
}

pub unsafe fn write(handle: Handle<CvarHandle>, given: *const c_void) -> Outcome {
    let (variable, given) = (find(handle)?, arg::non_null(given.cast_mut(), &"buf")?);
    if !variable.is_writable || world::started().is_some() {
        return Err(tool_error(T_ERR_CVAR_SET_NEVER, "the parameter has already taken effect"));
    }
    let mut value = variable.value.lock();
    // SAFETY: the program gives a value of the variable's type.
    let new = unsafe {
        match *value {
            Value::Flag(_) => Value::Flag(given.cast::<c_int>().read_unaligned() != 0),
            Value::Number(_) => Value::Number(given.cast::<c_uint>().read_unaligned()),
            Value::Size(_) => Value::Size(given.cast().read_unaligned()),
            Value::Text(_) => Value::Text(
                String::from_utf8_lossy(arg::text(given.as_ptr().cast(), &"buf")?).into(),
            ),
        }
    };
    let text = match &new {
        Value::Flag(flag) => flag.to_string(),
        Value::Number(number) => number.to_string(),
        Value::Size(size) => size.to_string(),
        Value::Text(text) if text.len() < variable.count => text.clone(),
        Value::Text(_) => return Err(tool_error(T_ERR_INVALID, "the text is too long")),
    };
    (PLATFORM.set_parameter)(variable.name, &text)?;
    *value = new;
    Ok(())
}

fn items(enumeration: Handle<Enumeration>) -> Outcome<&'static [&'static str]> {
    check_open()?;
    (enumeration == BOOLEAN).then_some(&BOOLEANS[..]).ok_or_else(bad_handle)
}

pub fn enum_info(
    handle: Handle<Enumeration>,
    count: Option<&mut c_int>,
    name: ToolText,
) -> Outcome {
    set_optional(count, items(handle)?.len() as c_int);
    Ok(name.write("boolean")?)
}

pub fn enum_item(
    handle: Handle<Enumeration>,
    index: c_int,
    value: Option<&mut c_int>,
    name: ToolText,
) -> Outcome {
    let item = nth(items(handle)?, index).map_err(|it| it.with_code(T_ERR_INVALID_ITEM))?;
    set_optional(value, index);
    Ok(name.write(item)?)
}
