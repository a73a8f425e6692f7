//! Builds the datatype that picks from a section what the program's would pick from a copy of it.

use alloc::vec::Vec;

use k2mpi_core::datatype::{Constructor, Runs};
use k2mpi_core::{Datatype, Result, ensure};

use super::bounds::end_within;
use super::{Loop, Section};
use crate::arg::{Integer, Name};
use crate::datatype::Type;
use crate::handle::Handle;

/// A buffer, a count and a datatype for the C function, and the owner of that datatype.
type Arguments<C> = (Section, C, Handle<Type>, Option<Temporary>);

/// A datatype's handle, which is freed on drop. Operations that use the type keep it alive.
pub struct Temporary(Handle<Type>);

impl Drop for Temporary {
    fn drop(&mut self) {
        drop(self.0.take(&"datatype"));
    }
}

/// The arguments that stand for `count` items in `section`. With `is_converted`, the call needs
/// their type signature as well as their bytes.
pub fn items<C: Integer>(
    section: Section,
    count: C,
    handle: Handle<Type>,
    is_converted: bool,
    name: Name,
) -> Result<Arguments<C>> {
    match section.spread(count.widen(), handle, name)? {
        Some(of) => section.one_item(section.pick(count.widen(), of, is_converted, name)?),
        None => Ok((section, count, handle, None)),
    }
}

/// Like [`items`], for `partitions` times as many. The new datatype is one partition's, so every
/// partition must have the same shape.
pub fn partitions(
    section: Section,
    partitions: impl Integer,
    count: i64,
    handle: Handle<Type>,
    is_converted: bool,
    name: Name,
) -> Result<Arguments<i64>> {
    let partitions = partitions.widen();
    let Some(of) = section.spread(count.max(0).saturating_mul(partitions), handle, name)? else {
        return Ok((section, count, handle, None));
    };
    let bytes = count * of.extent();
    ensure!(
        partitions == 1 || bytes % section.size_within(section.loops.len() - 1) == 0,
        Buffer,
        "{name} is an array section whose partitions differ in shape; cut it along its last dimension"
    );
    let (of, extent) = (section.pick(count, of, is_converted, name)?, section.displacement(bytes));
    section.one_item(Datatype::new(Constructor::Resized { lower_bound: 0, extent, of })?)
}

impl Section {
    /// The datatype, if the items reach past the first run. Otherwise the arguments serve as they
    /// are, and the C function reports those that are invalid.
    fn spread<'a>(
        &self,
        count: i64,
        handle: Handle<Type>,
        name: Name,
    ) -> Result<Option<&'a Datatype>> {
        let (Ok(count @ 1..), Ok(of)) = (usize::try_from(count), handle.committed(name)) else {
            return Ok(None);
        };
        if self.is_contiguous() || of.size() == 0 {
            return Ok(None);
        }
        let end = end_within(self.size(), 0, count, of, name)?;
        Ok((end > self.run).then_some(of))
    }

    fn one_item<C: Integer>(&self, datatype: Datatype) -> Result<Arguments<C>> {
        let handle = Type::handle_of(datatype, true)?;
        Ok((Self::contiguous(self.base), C::from_int(1), handle, Some(Temporary(handle))))
    }

    fn pick(&self, count: i64, of: &Datatype, is_converted: bool, name: Name) -> Result<Datatype> {
        let (start, extent) = (of.true_lower_bound(), of.extent());
        if start >= 0 && start + of.true_extent() <= extent && self.run % extent == 0 {
            return self.whole_items(count, of, self.loops.len());
        }
        let number = of.uniform().map(|it| it.datatype()).filter(|it| it.dense_size().is_some());
        ensure!(
            number.is_some() || !is_converted,
            Type,
            "{name} is an array section, so a datatype of mixed types must describe one of its elements here"
        );
        self.run_by_run(count, of, number.unwrap_or(Datatype::BYTE), name)
    }

    /// The first `count` items within the innermost `depth` loops, where each run holds whole items.
    fn whole_items(&self, count: i64, of: &Datatype, depth: usize) -> Result<Datatype> {
        let Some(inner) = depth.checked_sub(1) else {
            return Datatype::new(Constructor::Contiguous { count, of: of.clone() });
        };
        let (Loop { stride, .. }, in_a_step) =
            (self.loops[inner], self.size_within(inner) / of.extent());
        let (steps, rest) = (count / in_a_step, count % in_a_step);
        let step = self.whole_items(in_a_step, of, inner)?;
        let whole =
            Datatype::new(Constructor::Hvector { count: steps, length: 1, stride, of: step })?;
        if rest == 0 {
            return Ok(whole);
        }
        Datatype::new(Constructor::Struct {
            lengths: [1, 1].into(),
            displacements: [0, steps * stride].into(),
            types: [whole, self.whole_items(rest, of, inner)?].into(),
        })
    }

    /// Lists the items' bytes as blocks of `unit`, cut wherever a run of the section ends.
    fn run_by_run(
        &self,
        count: i64,
        of: &Datatype,
        unit: Datatype,
        name: Name,
    ) -> Result<Datatype> {
        let (mut lengths, mut displacements) = (Vec::new(), Vec::new());
        of.walk(0, of.packed_size(count as usize)?, |Runs { offset, len, count, stride }| {
            for start in (0..count as i64).map(|index| offset as i64 + index * stride as i64) {
                let (mut position, end) = (start, start + len as i64);
                while position < end {
                    let length = (end - position).min(self.run - position % self.run);
                    lengths.push(length);
                    displacements.push(self.displacement(position));
                    position += length;
                }
            }
        });
        let size = unit.size() as i64;
        ensure!(
            lengths.iter().all(|length| length % size == 0),
            Type,
            "{name} is an array section, and one {unit} would span a gap between its elements"
        );
        lengths.iter_mut().for_each(|length| *length /= size);
        Datatype::new(Constructor::Hindexed { lengths, displacements, of: unit })
    }
}
