//! Categories: variables are grouped by the first word of their names, as `ompi_info --param` does.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::c_int;

use super::{check_open, cvar, index_of, nth, pvar, set_optional};
use crate::arg::ToolText;
use crate::errhandler::Outcome;

/// What a category may hold.
#[derive(Clone, Copy)]
pub enum Members {
    Cvars,
    Pvars,
    /// Events, or other categories.
    Nothing,
}
pub use Members::{Cvars, Nothing, Pvars};

impl Members {
    /// The category of each variable of this kind, by index.
    fn categories(self) -> Vec<String> {
        let first_word = |name: &str| name.split('_').next().unwrap_or_default().into();
        match self {
            Cvars => cvar::variables().iter().map(|it| first_word(it.name)).collect(),
            Pvars => pvar::variables().map(|it| first_word(&it.name())).collect(),
            Nothing => Vec::new(),
        }
    }

    fn indices(self, category: &str) -> impl Iterator<Item = c_int> {
        (0..).zip(self.categories()).filter(move |(_, it)| it == category).map(|(index, _)| index)
    }
}

fn categories() -> BTreeSet<String> {
    [Cvars, Pvars].into_iter().flat_map(Members::categories).collect()
}

pub fn count() -> Outcome<usize> {
    check_open().map(|()| categories().len())
}

pub fn index(name: &[u8]) -> Outcome<usize> {
    index_of(categories(), |it| it.as_bytes() == name)
}

pub fn info(
    index: c_int,
    name: ToolText,
    description: ToolText,
    cvars: Option<&mut c_int>,
    pvars: Option<&mut c_int>,
    subcategories: Option<&mut c_int>,
) -> Outcome {
    let category = nth(categories(), index)?;
    set_optional(cvars, Cvars.indices(&category).count() as c_int);
    set_optional(pvars, Pvars.indices(&category).count() as c_int);
    set_optional(subcategories, 0);
    description.write(format!("The variables whose names begin with {category}."))?;
    Ok(name.write(category)?)
}

pub fn event_count(index: c_int) -> Outcome<usize> {
    nth(categories(), index).map(|_| 0)
}

pub fn members(kind: Members, index: c_int, room: &mut [c_int]) -> Outcome {
    let category = nth(categories(), index)?;
    room.iter_mut().zip(kind.indices(&category)).for_each(|(place, index)| *place = index);
    Ok(())
}
