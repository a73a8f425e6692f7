//! Decodes postcard's encoding for a caller that cannot go on after an error.
//!
//! Most of the code that serde derives passes errors up, and drops what was decoded before them. With
//! an error type that has no values, the compiler leaves that out, which spares firmware 5 KiB.

use core::convert::Infallible;
use core::fmt;
use core::marker::PhantomData;

use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer};

/// What to do about bytes that do not decode.
pub trait Refusal {
    /// Does it.
    fn refuse() -> !;
}

/// Decodes a value from the start of `bytes`.
pub fn decode<'a, T: Deserialize<'a>, R: Refusal>(bytes: &'a [u8]) -> T {
    T::deserialize(&mut Decoder::<R>(bytes, PhantomData)).unwrap_or_else(|never| match never.0 {})
}

struct Decoder<'a, R>(&'a [u8], PhantomData<R>);

struct Never<R>(Infallible, PhantomData<R>);

impl<R> fmt::Debug for Never<R> {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {}
    }
}

impl<R> fmt::Display for Never<R> {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {}
    }
}

impl<R> core::error::Error for Never<R> {}

impl<R: Refusal> de::Error for Never<R> {
    fn custom<T>(_: T) -> Self {
        R::refuse()
    }
}

impl<'a, R: Refusal> Decoder<'a, R> {
    /// Has postcard decode a value that has no parts.
    #[inline(never)]
    fn take<T: Deserialize<'a>>(&mut self) -> T {
        let Ok((value, rest)) = postcard::take_from_bytes(self.0) else { R::refuse() };
        self.0 = rest;
        value
    }
}

macro_rules! primitives {
    ($($deserialize:ident $visit:ident),+) => {$(
        fn $deserialize<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Never<R>> {
            visitor.$visit(self.take())
        }
    )+};
}

impl<'a, R: Refusal> Deserializer<'a> for &mut Decoder<'a, R> {
    type Error = Never<R>;

    primitives! {
        deserialize_bool visit_bool, deserialize_u8 visit_u8, deserialize_u16 visit_u16,
        deserialize_u32 visit_u32, deserialize_u64 visit_u64, deserialize_string visit_str
    }

    // No manifest has these.
    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 f32 f64 char str bytes byte_buf unit unit_struct map identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, Never<R>> {
        R::refuse()
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Never<R>> {
        if self.take() { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Never<R>> {
        let len = self.take::<u32>() as usize;
        if len > self.0.len() { R::refuse() } else { self.deserialize_tuple(len, visitor) }
    }

    fn deserialize_tuple<V: Visitor<'a>>(
        self,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Never<R>> {
        visitor.visit_seq(Elements(self, len))
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Never<R>> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'a>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Never<R>> {
        visitor.visit_seq(self)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Never<R>> {
        visitor.visit_seq(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Never<R>> {
        visitor.visit_enum(self)
    }
}

/// A struct's fields. Its visitor knows how many there are.
impl<'a, R: Refusal> de::SeqAccess<'a> for Decoder<'a, R> {
    type Error = Never<R>;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Never<R>> {
        seed.deserialize(self).map(Some)
    }
}

/// So many more elements of a sequence.
struct Elements<'d, 'a, R>(&'d mut Decoder<'a, R>, usize);

impl<'a, R: Refusal> de::SeqAccess<'a> for Elements<'_, 'a, R> {
    type Error = Never<R>;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Never<R>> {
        let Some(left) = self.1.checked_sub(1) else { return Ok(None) };
        self.1 = left;
        self.0.next_element_seed(seed)
    }
}

impl<'a, R: Refusal> de::EnumAccess<'a> for &mut Decoder<'a, R> {
    type Error = Never<R>;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Self), Never<R>> {
        let index = IntoDeserializer::<Never<R>>::into_deserializer(self.take::<u32>());
        Ok((seed.deserialize(index)?, self))
    }
}

impl<'a, R: Refusal> de::VariantAccess<'a> for &mut Decoder<'a, R> {
    type Error = Never<R>;

    fn unit_variant(self) -> Result<(), Never<R>> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value, Never<R>> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, Never<R>> {
        visitor.visit_seq(self)
    }

    fn struct_variant<V: Visitor<'a>>(self, _: &[&str], visitor: V) -> Result<V::Value, Never<R>> {
        visitor.visit_seq(self)
    }
}
