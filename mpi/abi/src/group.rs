//! Groups.

use core::ffi::c_int;
use core::ops::Deref;

use k2mpi_core::{Group, Likeness, RankRange, Result};
use spin::once::Once;

use crate::constants::{GROUP_EMPTY, IDENT, UNDEFINED};
use crate::errhandler::CallObject;
use crate::handle::{Handle, Object, object};
use crate::output::Output;
use crate::session::Session;
use crate::sync::Yield;
use crate::world;

/// What an `MPI_Group` stands for.
pub struct ProcessGroup {
    group: Group,
    /// The session that it derives from, or the null handle.
    pub session: Handle<Session>,
}

impl Object for ProcessGroup {
    object!(ProcessGroup, "group", GROUP_NULL, Group);

    fn predefined(value: usize) -> Option<&'static Self> {
        static EMPTY: Once<ProcessGroup, Yield> = Once::new();
        let empty = || ProcessGroup { group: Group::default(), session: Handle::NULL };
        (value == GROUP_EMPTY).then(|| EMPTY.call_once(empty))
    }
}

impl Deref for ProcessGroup {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.group
    }
}

impl Output<Handle<ProcessGroup>> for Group {
    fn into_c(self, call_object: CallObject) -> Result<Handle<ProcessGroup>> {
        match self.size() {
            0 => Ok(Handle::from_value(GROUP_EMPTY)),
            _ => Handle::new(ProcessGroup { group: self, session: call_object.session() }),
        }
    }
}

impl Output<Handle<ProcessGroup>> for &Group {
    fn into_c(self, call_object: CallObject) -> Result<Handle<ProcessGroup>> {
        self.clone().into_c(call_object)
    }
}

impl Output<c_int> for Likeness {
    fn into_c(self, _: CallObject) -> Result<c_int> {
        Ok(IDENT + self as c_int)
    }
}

pub fn rank(group: &Group) -> Result<Option<c_int>> {
    Ok(group.rank_of(world::mpi()?.me()))
}

pub fn translate(
    from: &Group,
    ranks: &[c_int],
    to: &Group,
    translated: &mut [c_int],
) -> Result<()> {
    for (rank, slot) in from.translate(ranks, to)?.into_iter().zip(translated) {
        *slot = rank.unwrap_or(UNDEFINED);
    }
    Ok(())
}

pub fn include_ranges(group: &Group, ranges: &[RankRange]) -> Result<Group> {
    group.include(&group.expand(ranges)?)
}

pub fn exclude_ranges(group: &Group, ranges: &[RankRange]) -> Result<Group> {
    group.exclude(&group.expand(ranges)?)
}

/// Constructors return `MPI_GROUP_EMPTY`, so a program may free that too.
pub fn free(group: &mut Handle<ProcessGroup>) -> Result<()> {
    if group.value() != GROUP_EMPTY {
        group.take(&"group")?;
    }
    *group = Handle::NULL;
    Ok(())
}
