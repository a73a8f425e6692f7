//! The Rust types that messages can carry.

use alloc::boxed::Box;
use alloc::vec::Vec;

use once_cell::race::OnceBox;

use crate::Datatype;
use crate::datatype::Constructor;

/// A type that messages can carry: a number, an array of elements, or a struct of elements made by
/// [`element!`](crate::element). It takes the place of an `MPI_Datatype` argument.
///
/// A peer can send any bytes at all, so `bool`, `char` and enums are not elements.
///
/// # Safety
/// Every bit pattern must be a valid value. [`ITEMS`](Self::ITEMS) items of
/// [`datatype`](Self::datatype) must have the type's size as their extent, and name only its fields.
#[doc(alias = "MPI_Datatype")]
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// The type itself or, for an array, the scalar of its elements.
    type Scalar;

    /// How many items of the datatype make one value.
    const ITEMS: usize = 1;

    /// The datatype that describes the type's layout.
    fn datatype() -> &'static Datatype;
}

/// A complex number, laid out as in C and Fortran (`MPI_C_FLOAT_COMPLEX`, `MPI_C_DOUBLE_COMPLEX`).
#[doc(alias = "MPI_C_FLOAT_COMPLEX", alias = "MPI_C_DOUBLE_COMPLEX")]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Complex<T> {
    /// The real part.
    pub re: T,
    /// The imaginary part.
    pub im: T,
}

/// A value and its index, such as a rank, for [`Op::MinLoc`](super::Op::MinLoc) and
/// [`Op::MaxLoc`](super::Op::MaxLoc). `Located<f64>` is `MPI_DOUBLE_INT`.
#[doc(alias = "MPI_DOUBLE_INT")]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Located<T> {
    /// The value to compare.
    pub value: T,
    /// Of equal values, the one with the lowest index wins.
    pub index: i32,
}

macro_rules! predefined {
    ($($type:ty = $datatype:expr),+) => {$(
        // SAFETY: the type is made of numbers, and laid out as the C type that the datatype names.
        unsafe impl Element for $type {
            type Scalar = Self;

            #[inline]
            fn datatype() -> &'static Datatype {
                const { &$datatype }
            }
        }
    )+};
}

predefined! {
    i8 = Datatype::INT8_T, i16 = Datatype::INT16_T, i32 = Datatype::INT32_T,
    i64 = Datatype::INT64_T, i128 = Datatype::INTEGER16, isize = Datatype::AINT,
    u8 = Datatype::UINT8_T, u16 = Datatype::UINT16_T, u32 = Datatype::UINT32_T,
    u64 = Datatype::UINT64_T, usize = Datatype::UNSIGNED_LONG,
    f32 = Datatype::FLOAT, f64 = Datatype::DOUBLE,
    Complex<f32> = Datatype::C_FLOAT_COMPLEX, Complex<f64> = Datatype::C_DOUBLE_COMPLEX,
    Located<i16> = Datatype::SHORT_INT, Located<i32> = Datatype::TWO_INT,
    Located<f32> = Datatype::FLOAT_INT, Located<f64> = Datatype::DOUBLE_INT
}

const _: () = assert!(size_of::<usize>() == size_of::<core::ffi::c_ulong>());

// SAFETY: an array is its elements, end to end.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    type Scalar = T::Scalar;

    const ITEMS: usize = N * T::ITEMS;

    #[inline]
    fn datatype() -> &'static Datatype {
        T::datatype()
    }
}

pub(super) fn zeroed<T: Element>() -> T {
    // SAFETY: every bit pattern is a valid element.
    unsafe { core::mem::zeroed() }
}

/// A datatype of which one item is one `T`.
pub(super) fn whole<T: Element>() -> Datatype {
    let array = Constructor::Contiguous { count: T::ITEMS as i64, of: T::datatype().clone() };
    Datatype::new(array).expect("a Rust type's size fits")
}

/// The datatype of a struct, built on first use as `MPI_Type_create_struct` would build it.
///
/// [`element!`](crate::element) expands to a use of this type. A program need not name it.
#[derive(Default)]
pub struct Record(OnceBox<Datatype>);

/// A field's address, and the function that builds its datatype.
type Field = (usize, fn() -> Datatype);

impl Record {
    /// A record whose datatype is not built yet.
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// Describes the field that `field` points to. Only the address and the type are used.
    pub fn field<T: Element>(field: *const T) -> Field {
        (field.addr(), whole::<T>)
    }

    /// The datatype of `S`. On first use, `fields` is given an allocated but uninitialised `S`, and
    /// describes each of its fields.
    pub fn get<S, const N: usize>(&self, fields: impl FnOnce(*const S) -> [Field; N]) -> &Datatype {
        self.0.get_or_init(|| {
            let sample = Box::<S>::new_uninit();
            let start = sample.as_ptr();
            let blocks =
                fields(start).map(|(at, datatype)| (1, (at - start.addr()) as i64, datatype()));
            let (lengths, displacements, types): (Vec<_>, _, _) = blocks.into_iter().collect();
            let sized =
                Datatype::new(Constructor::Struct { lengths, displacements, types }).map(|of| {
                    Constructor::Resized { lower_bound: 0, extent: size_of::<S>() as i64, of }
                });
            Box::new(sized.and_then(Datatype::new).expect("a Rust type's size fits"))
        })
    }
}

/// Defines a struct whose fields are [`Element`]s, and makes it an element too, as
/// `MPI_Type_create_struct` would. Its padding is not sent.
///
/// ```
/// # #![forbid(unsafe_code)]
/// k2mpi::element! {
///     #[derive(Clone, Copy)]
///     pub struct Particle {
///         pub position: [f64; 3],
///         pub species: u8,
///     }
/// }
/// # use k2mpi::Element;
/// assert_eq!((Particle::datatype().size(), size_of::<Particle>()), (25, 32));
/// ```
///
/// Every field must be an element:
///
/// ```compile_fail,E0277
/// k2mpi_core::element! {
///     #[derive(Clone, Copy)]
///     struct Flag { is_set: bool }
/// }
/// ```
///
/// The check applies to the struct that is really compiled, whatever its attributes have done:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy)]
/// struct Name { text: &'static u8 }
/// k2mpi_core::element! {
///     #[cfg(any())]
///     struct Name { text: usize }
/// }
/// ```
///
/// Nor may that struct have fields that the macro has not seen:
///
/// ```compile_fail
/// #[derive(Clone, Copy)]
/// struct Name { length: usize, text: &'static u8 }
/// k2mpi_core::element! {
///     #[cfg(any())]
///     struct Name { length: usize }
/// }
/// ```
#[doc(alias = "MPI_Type_create_struct")]
#[macro_export]
macro_rules! element {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $type:ty),+ $(,)?
    }) => {
        $(#[$meta])*
        $visibility struct $name { $($(#[$field_meta])* $field_visibility $field: $type),+ }

        // SAFETY: the first pattern below compiles only if these are all the type's fields, and the
        // second only if the type is no union. Each field must be an element. The offsets and the
        // size come from the compiler, through no macro that a caller could replace.
        unsafe impl $crate::safe::Element for $name {
            type Scalar = Self;

            fn datatype() -> &'static $crate::Datatype {
                use $crate::safe::Record;
                static RECORD: Record = Record::new();
                let _ = |Self { $($field: _),+ }: Self, Self { .. }: Self| ();
                // SAFETY: `get` passes an allocated struct, and nothing is read from it.
                RECORD.get(|it: *const Self| [$(Record::field(unsafe { &raw const (*it).$field })),+])
            }
        }
    };
}
