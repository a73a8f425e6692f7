use core::marker::PhantomData;

use crate::{Bus, BusAddress};

/// What a register holds: a plain word, or a bit field named in [`values!`](crate::values).
pub trait Value: Copy {
    /// Interprets a word.
    fn from_word(word: u32) -> Self;

    /// The word to write.
    fn to_word(self) -> u32;
}

impl Value for u32 {
    fn from_word(word: u32) -> Self {
        word
    }

    fn to_word(self) -> u32 {
        self
    }
}

/// Makes 32-bit `bitbybit` fields into register [`Value`]s.
#[macro_export]
macro_rules! values {
    ($($field:ty),+ $(,)?) => {$(
        impl $crate::Value for $field {
            fn from_word(word: u32) -> Self {
                Self::new_with_raw_value(word)
            }

            fn to_word(self) -> u32 {
                self.raw_value()
            }
        }
    )+};
}

/// A register that holds a `T`, by its offset in a [`Block`].
#[derive(Clone, Copy, Debug)]
pub struct Register<T = u32> {
    offset: u32,
    holds: PhantomData<T>,
}

impl<T> Register<T> {
    /// The register at `offset`.
    pub const fn at(offset: u32) -> Self {
        Self { offset, holds: PhantomData }
    }

    /// Number `index` of an array of registers that lie `stride` bytes apart.
    pub const fn nth(first: u32, stride: u32, index: u8) -> Self {
        Self::at(first + stride * index as u32)
    }

    /// Its offset.
    pub const fn offset(&self) -> u32 {
        self.offset
    }

    /// Its offset and the word for `value`: a part of a [run](Block::write_run).
    #[inline(always)]
    pub fn holding(self, value: T) -> (u32, u32)
    where
        T: Value,
    {
        (self.offset, value.to_word())
    }
}

/// The right to write the registers of one peripheral.
pub struct Block<'a, B: ?Sized> {
    bus: &'a B,
    base: BusAddress,
}

impl<B: ?Sized> Clone for Block<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: ?Sized> Copy for Block<'_, B> {}

impl<'a, B: Bus + ?Sized> Block<'a, B> {
    /// The block that starts at `base`.
    ///
    /// # Safety
    /// It must go only to the driver of the peripheral at `base`, which must aim DMA only where a
    /// [`Trusted`](crate::Trusted) descriptor says.
    pub unsafe fn new(bus: &'a B, base: BusAddress) -> Self {
        Self { bus, base }
    }

    /// Where it starts.
    pub fn base(self) -> BusAddress {
        self.base
    }

    /// The bus that it is on.
    pub fn bus(self) -> &'a B {
        self.bus
    }

    /// The block that starts `offset` bytes into this one.
    pub fn part(self, offset: u32) -> Self {
        Self { base: self.base + offset, ..self }
    }

    /// Reads a register.
    #[inline(always)]
    pub fn read<T: Value>(self, register: Register<T>) -> T {
        T::from_word(self.bus.read(self.base + register.offset))
    }

    /// Writes a register.
    #[inline(always)]
    pub fn write<T: Value>(self, register: Register<T>, value: T) {
        // SAFETY: the promise given to `new`.
        unsafe { self.bus.write(self.base + register.offset, value.to_word()) };
    }

    /// Writes registers that stand side by side, in order, as [`Register::holding`] gives them.
    #[inline(always)]
    pub fn write_run<const N: usize>(self, run: [(u32, u32); N]) {
        debug_assert!(run.is_sorted_by(|one, next| one.0 + 4 == next.0));
        // SAFETY: the promise given to `new`.
        unsafe { self.bus.write_run(self.base + run[0].0, &run.map(|(_, word)| word)) };
    }

    /// Reads a register, and writes it only if `change` alters it, so that repeating a set-up
    /// disturbs nothing. Not atomic, and wrong for bits that clear when 1 is written.
    pub fn modify<T: Value>(self, register: Register<T>, change: impl FnOnce(T) -> T) {
        let old = self.read(register);
        let new = change(old);
        if new.to_word() != old.to_word() {
            self.write(register, new);
        }
    }

    /// Writes a register unless it already holds `value`.
    pub fn ensure<T: Value>(self, register: Register<T>, value: T) {
        self.modify(register, |_| value);
    }
}
