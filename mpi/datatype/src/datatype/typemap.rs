//! The algebra of type maps. Every constructor is some mix of repeat, shift, join and resize.

use super::layout::{Concatenation, Layout};
use crate::{Result, error};

/// What the standard defines for a type map: its size, bounds and layout.
#[derive(Clone, Debug)]
pub(super) struct Typemap {
    pub bounds: Bounds,
    pub layout: Layout,
}

/// The measures of a type map.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub size: i64,
    pub elements: i64,
    /// The strictest alignment of any element.
    pub alignment: i64,
    pub lower: Bound,
    pub upper: Bound,
    /// The ends of the data itself. Both are 0 if there is none.
    pub first_byte: i64,
    pub past_last_byte: i64,
}

/// One end of a type map. The variants are in rising order of precedence.
#[derive(Clone, Copy, Debug)]
pub(super) enum Bound {
    /// The map is empty.
    Absent,
    /// Set by the outermost entry.
    Natural(i64),
    /// Set by a marker, which data beyond it does not move.
    Marked(i64),
}

#[inline]
pub(super) fn checked(value: Option<i64>) -> Result<i64> {
    value.ok_or_else(|| error!(Count, "a datatype's size and bounds must fit in 63 bits"))
}

impl Bound {
    pub const fn get(self) -> i64 {
        match self {
            Self::Absent => 0,
            Self::Natural(at) | Self::Marked(at) => at,
        }
    }

    fn moved(self, by: i64) -> Result<Self> {
        Ok(match self {
            Self::Absent => self,
            Self::Natural(at) => Self::Natural(checked(at.checked_add(by))?),
            Self::Marked(at) => Self::Marked(checked(at.checked_add(by))?),
        })
    }

    fn joined(self, other: Self, outer: fn(i64, i64) -> i64) -> Self {
        match (self, other) {
            (Self::Marked(a), Self::Marked(b)) => Self::Marked(outer(a, b)),
            (Self::Natural(a), Self::Natural(b)) => Self::Natural(outer(a, b)),
            (Self::Marked(_), _) | (_, Self::Absent) => self,
            (_, Self::Marked(_)) | (Self::Absent, _) => other,
        }
    }
}

impl Bounds {
    pub const EMPTY: Self = Self {
        size: 0,
        elements: 0,
        alignment: 1,
        lower: Bound::Absent,
        upper: Bound::Absent,
        first_byte: 0,
        past_last_byte: 0,
    };

    #[inline]
    pub const fn extent(&self) -> i64 {
        self.upper.get() - self.lower.get()
    }

    /// Moves the lower ends by `low` and the upper ends by `high`.
    pub fn moved(mut self, low: i64, high: i64) -> Result<Self> {
        (self.lower, self.upper) = (self.lower.moved(low)?, self.upper.moved(high)?);
        if self.size > 0 {
            self.first_byte = checked(self.first_byte.checked_add(low))?;
            self.past_last_byte = checked(self.past_last_byte.checked_add(high))?;
        }
        self.with_extents_checked()
    }

    pub fn joined(self, next: Self) -> Result<Self> {
        let with_data = || [self, next].into_iter().filter(|bounds| bounds.size > 0);
        Self {
            size: checked(self.size.checked_add(next.size))?,
            elements: self.elements + next.elements,
            alignment: self.alignment.max(next.alignment),
            lower: self.lower.joined(next.lower, i64::min),
            upper: self.upper.joined(next.upper, i64::max),
            first_byte: with_data().map(|bounds| bounds.first_byte).min().unwrap_or(0),
            past_last_byte: with_data().map(|bounds| bounds.past_last_byte).max().unwrap_or(0),
        }
        .with_extents_checked()
    }

    fn with_extents_checked(self) -> Result<Self> {
        checked(self.upper.get().checked_sub(self.lower.get()))?;
        checked(self.past_last_byte.checked_sub(self.first_byte))?;
        Ok(self)
    }
}

impl Typemap {
    /// `count` copies, `stride` bytes apart.
    pub fn repeated(&self, count: i64, stride: i64) -> Result<Self> {
        if count == 0 {
            return Ok(Self { bounds: Bounds::EMPTY, layout: Layout::EMPTY });
        }
        let last = checked(stride.checked_mul(count - 1))?;
        let mut bounds = self.bounds.moved(last.min(0), last.max(0))?;
        bounds.size = checked(bounds.size.checked_mul(count))?;
        bounds.elements *= count;
        Ok(Self { bounds, layout: self.layout.clone().repeated(count as u64, stride) })
    }

    /// `count` copies, each an extent after the last.
    pub fn array(&self, count: i64) -> Result<Self> {
        self.repeated(count, self.bounds.extent())
    }

    /// The length of `count` extents, in bytes.
    pub fn extents(&self, count: i64) -> Result<i64> {
        checked(self.bounds.extent().checked_mul(count))
    }

    pub fn shifted(self, by: i64) -> Result<Self> {
        Ok(Self { bounds: self.bounds.moved(by, by)?, layout: self.layout.shifted(by) })
    }

    pub fn resized(mut self, lower_bound: i64, extent: i64) -> Result<Self> {
        self.bounds.lower = Bound::Marked(lower_bound);
        self.bounds.upper = Bound::Marked(checked(lower_bound.checked_add(extent))?);
        Ok(self)
    }

    /// Rounds the extent up as a C compiler rounds a struct's size, unless a marker has fixed it.
    pub fn padded(mut self) -> Result<Self> {
        let bounds = &mut self.bounds;
        if let Bound::Natural(_) = bounds.upper {
            let padding = bounds.extent().wrapping_neg().rem_euclid(bounds.alignment);
            bounds.upper = bounds.upper.moved(padding)?;
            bounds.with_extents_checked()?;
        }
        Ok(self)
    }

    pub fn joined(maps: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let (mut bounds, mut layouts) = (Bounds::EMPTY, Concatenation::new());
        for map in maps {
            let map = map?;
            bounds = bounds.joined(map.bounds)?;
            layouts.push(&map.layout, 0);
        }
        Ok(Self { bounds, layout: layouts.finish() })
    }
}
