//! The predefined datatypes, from one table.
//!
//! Fortran's types have gfortran's default sizes.

use alloc::borrow::Cow;
use core::ffi::{c_char, c_long};
use core::mem::offset_of;

use super::layout::{Body, Entry, Layout, Table};
use super::shared::Shared;
use super::typemap::{Bound, Bounds, Typemap};
use super::{Constructor, Datatype, Definition};

/// How a number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Number {
    /// A two's-complement integer of so many bytes.
    Signed(u8),
    Unsigned(u8),
    /// An IEEE 754 binary format of so many bytes.
    Ieee(u8),
    /// The x87's 80 bits, padded to 16 bytes.
    Extended,
}

/// What a predefined type holds. The standard allows each reduction on some of these groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    CInteger(Number),
    /// Fortran's integers, and those common to all languages, such as `MPI_AINT`.
    Integer(Number),
    Real(Number),
    Complex(Number),
    Logical(Number),
    Byte,
    /// Bytes and characters that no reduction applies to.
    Opaque(Number),
    /// A value and an index, laid out as a C struct.
    Pair(Predefined, Predefined),
    /// An entry of no size that only sets a bound.
    Marker,
}

use Kind::{Byte, CInteger, Complex, Integer, Logical, Marker, Opaque, Pair, Real};
use Number::{Extended, Ieee, Signed, Unsigned};

const LONG: u8 = size_of::<c_long>() as u8;
const ADDRESS: u8 = size_of::<usize>() as u8;
const CHAR: Number = if c_char::MIN == 0 { Unsigned(1) } else { Signed(1) };
const LONG_DOUBLE: Number = if cfg!(target_arch = "x86_64") {
    Extended
} else if cfg!(target_arch = "arm") {
    Ieee(8)
} else {
    Ieee(16)
};

/// Each row is: variant, constant, handle in the standard ABI, kind, and bytes in external32.
macro_rules! predefined {
    ($($variant:ident $constant:ident $handle:literal $kind:expr, $external:literal;)*) => {
        /// A datatype that the standard names.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Predefined {
            $(#[doc = concat!("`", predefined!(@name $constant), "`")] $variant,)*
        }

        impl Predefined {
            /// Every one of them.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => predefined!(@name $constant),)* }
            }

            /// The value of its handle in the standard ABI. That lacks `MPI_LB` and `MPI_UB`,
            /// which take the last two values of the range reserved for datatypes.
            pub const fn handle(self) -> usize {
                match self { $(Self::$variant => $handle,)* }
            }

            /// The type with the given [`handle`](Self::handle).
            #[inline]
            pub const fn from_handle(handle: usize) -> Option<Self> {
                match handle { $($handle => Some(Self::$variant),)* _ => None }
            }

            pub(crate) const fn kind(self) -> Kind {
                match self { $(Self::$variant => $kind,)* }
            }

            pub(super) const fn external_size(self) -> usize {
                match self { $(Self::$variant => $external,)* }
            }
        }

        impl Datatype {
            $(
                #[doc = concat!("`", predefined!(@name $constant), "`")]
                pub const $constant: Self = Predefined::$variant.datatype();
            )*
        }

        static DEFINITIONS: [Definition; Predefined::ALL.len()] =
            [$(Predefined::$variant.definition()),*];
    };
    (@name LONG_LONG) => { "MPI_LONG_LONG_INT" };
    (@name C_FLOAT_COMPLEX) => { "MPI_C_COMPLEX" };
    (@name TWO_INT) => { "MPI_2INT" };
    (@name TWO_REAL) => { "MPI_2REAL" };
    (@name TWO_DOUBLE_PRECISION) => { "MPI_2DOUBLE_PRECISION" };
    (@name TWO_INTEGER) => { "MPI_2INTEGER" };
    (@name $constant:ident) => { concat!("MPI_", stringify!($constant)) };
}

predefined! {
    Aint               AINT                    0x201 Integer(Signed(ADDRESS)), 8;
    Count              COUNT                   0x202 Integer(Signed(8)), 8;
    Offset             OFFSET                  0x203 Integer(Signed(8)), 8;
    Packed             PACKED                  0x207 Opaque(Unsigned(1)), 1;
    Short              SHORT                   0x208 CInteger(Signed(2)), 2;
    Int                INT                     0x209 CInteger(Signed(4)), 4;
    Long               LONG                    0x20a CInteger(Signed(LONG)), 4;
    LongLong           LONG_LONG               0x20b CInteger(Signed(8)), 8;
    UnsignedShort      UNSIGNED_SHORT          0x20c CInteger(Unsigned(2)), 2;
    UnsignedInt        UNSIGNED                0x20d CInteger(Unsigned(4)), 4;
    UnsignedLong       UNSIGNED_LONG           0x20e CInteger(Unsigned(LONG)), 4;
    UnsignedLongLong   UNSIGNED_LONG_LONG      0x20f CInteger(Unsigned(8)), 8;
    Float              FLOAT                   0x210 Real(Ieee(4)), 4;
    CFloatComplex      C_FLOAT_COMPLEX         0x212 Complex(Ieee(4)), 8;
    CxxFloatComplex    CXX_FLOAT_COMPLEX       0x213 Complex(Ieee(4)), 8;
    Double             DOUBLE                  0x214 Real(Ieee(8)), 8;
    CDoubleComplex     C_DOUBLE_COMPLEX        0x216 Complex(Ieee(8)), 16;
    CxxDoubleComplex   CXX_DOUBLE_COMPLEX      0x217 Complex(Ieee(8)), 16;
    Logical            LOGICAL                 0x218 Logical(Unsigned(4)), 4;
    Integer            INTEGER                 0x219 Integer(Signed(4)), 4;
    Real               REAL                    0x21a Real(Ieee(4)), 4;
    Complex            COMPLEX                 0x21b Complex(Ieee(4)), 8;
    DoublePrecision    DOUBLE_PRECISION        0x21c Real(Ieee(8)), 8;
    DoubleComplex      DOUBLE_COMPLEX          0x21d Complex(Ieee(8)), 16;
    Character          CHARACTER               0x21e CInteger(Unsigned(1)), 1;
    LongDouble         LONG_DOUBLE             0x220 Real(LONG_DOUBLE), 16;
    CLongDoubleComplex C_LONG_DOUBLE_COMPLEX   0x224 Complex(LONG_DOUBLE), 32;
    CxxLongDoubleComplex CXX_LONG_DOUBLE_COMPLEX 0x225 Complex(LONG_DOUBLE), 32;
    FloatInt           FLOAT_INT               0x228 Pair(Self::Float, Self::Int), 8;
    DoubleInt          DOUBLE_INT              0x229 Pair(Self::Double, Self::Int), 12;
    LongInt            LONG_INT                0x22a Pair(Self::Long, Self::Int), 8;
    TwoInt             TWO_INT                 0x22b Pair(Self::Int, Self::Int), 8;
    ShortInt           SHORT_INT               0x22c Pair(Self::Short, Self::Int), 6;
    LongDoubleInt      LONG_DOUBLE_INT         0x22d Pair(Self::LongDouble, Self::Int), 20;
    TwoReal            TWO_REAL                0x230 Pair(Self::Real, Self::Real), 8;
    TwoDoublePrecision TWO_DOUBLE_PRECISION    0x231 Pair(Self::DoublePrecision, Self::DoublePrecision), 16;
    TwoInteger         TWO_INTEGER             0x232 Pair(Self::Integer, Self::Integer), 8;
    CBool              C_BOOL                  0x238 Logical(Unsigned(1)), 1;
    CxxBool            CXX_BOOL                0x239 Logical(Unsigned(1)), 1;
    Wchar              WCHAR                   0x23c Opaque(Unsigned(4)), 2;
    Int8               INT8_T                  0x240 CInteger(Signed(1)), 1;
    Uint8              UINT8_T                 0x241 CInteger(Unsigned(1)), 1;
    Char               CHAR                    0x243 CInteger(CHAR), 1;
    SignedChar         SIGNED_CHAR             0x244 CInteger(Signed(1)), 1;
    UnsignedChar       UNSIGNED_CHAR           0x245 CInteger(Unsigned(1)), 1;
    Byte               BYTE                    0x247 Byte, 1;
    Int16              INT16_T                 0x248 CInteger(Signed(2)), 2;
    Uint16             UINT16_T                0x249 CInteger(Unsigned(2)), 2;
    Int32              INT32_T                 0x250 CInteger(Signed(4)), 4;
    Uint32             UINT32_T                0x251 CInteger(Unsigned(4)), 4;
    Int64              INT64_T                 0x258 CInteger(Signed(8)), 8;
    Uint64             UINT64_T                0x259 CInteger(Unsigned(8)), 8;
    Logical1           LOGICAL1                0x2c0 Logical(Unsigned(1)), 1;
    Integer1           INTEGER1                0x2c1 Integer(Signed(1)), 1;
    Logical2           LOGICAL2                0x2c8 Logical(Unsigned(2)), 2;
    Integer2           INTEGER2                0x2c9 Integer(Signed(2)), 2;
    Real2              REAL2                   0x2ca Real(Ieee(2)), 2;
    Logical4           LOGICAL4                0x2d0 Logical(Unsigned(4)), 4;
    Integer4           INTEGER4                0x2d1 Integer(Signed(4)), 4;
    Real4              REAL4                   0x2d2 Real(Ieee(4)), 4;
    Complex4           COMPLEX4                0x2d3 Complex(Ieee(2)), 4;
    Logical8           LOGICAL8                0x2d8 Logical(Unsigned(8)), 8;
    Integer8           INTEGER8                0x2d9 Integer(Signed(8)), 8;
    Real8              REAL8                   0x2da Real(Ieee(8)), 8;
    Complex8           COMPLEX8                0x2db Complex(Ieee(4)), 8;
    Logical16          LOGICAL16               0x2e0 Logical(Unsigned(16)), 16;
    Integer16          INTEGER16               0x2e1 Integer(Signed(16)), 16;
    Real16             REAL16                  0x2e2 Real(Ieee(16)), 16;
    Complex16          COMPLEX16               0x2e3 Complex(Ieee(8)), 16;
    Complex32          COMPLEX32               0x2eb Complex(Ieee(16)), 32;
    LowerBound         LB                      0x2fe Marker, 0;
    UpperBound         UB                      0x2ff Marker, 0;
}

/// The one pair with padding between its members.
#[repr(C)]
struct ShortInt(i16, i32);

static SHORT_INT: Table = Table {
    entries: Cow::Borrowed(&[
        Entry { offset: 0, end: 2 },
        Entry { offset: offset_of!(ShortInt, 1) as i32, end: 6 },
    ]),
    common_len: None,
};

impl Number {
    pub(crate) const fn size(self) -> usize {
        match self {
            Signed(bytes) | Unsigned(bytes) | Ieee(bytes) => bytes as usize,
            Extended => 16,
        }
    }

    const fn alignment(self) -> usize {
        if self.size() == 16 { align_of::<u128>() } else { self.size() }
    }
}

impl Predefined {
    /// The same type as a [`Datatype`].
    #[inline]
    pub const fn datatype(self) -> Datatype {
        Datatype(Shared::Static(&DEFINITIONS[self as usize]))
    }

    /// The type's size, unless it has padding.
    pub const fn dense_size(self) -> Option<usize> {
        DEFINITIONS[self as usize].dense_size
    }

    /// The named type that pairs `self` with `index` for `MPI_MINLOC`, if there is one.
    pub fn paired_with(self, index: Self) -> Option<Self> {
        Self::ALL.iter().copied().find(|pair| pair.kind() == Pair(self, index))
    }

    /// The format of its numbers and how many it holds. For a pair, this describes the value.
    pub(crate) const fn numbers(self) -> (Number, usize) {
        match self.kind() {
            CInteger(number) | Integer(number) | Real(number) | Logical(number)
            | Opaque(number) => (number, 1),
            Complex(number) => (number, 2),
            Byte => (Unsigned(1), 1),
            Pair(value, _) => value.numbers(),
            Marker => (Unsigned(1), 0),
        }
    }

    /// The bit of a [`format`](Self::format) that is set for unsigned integers.
    pub(crate) const UNSIGNED: u8 = 1;

    /// Seven bits that are equal for types whose numbers are stored alike, whatever their names.
    #[inline]
    pub(crate) fn format(self) -> u8 {
        static FORMATS: [u8; Predefined::ALL.len()] = {
            let (mut formats, mut index) = ([0; _], 0);
            while index < formats.len() {
                let named = Predefined::ALL[index];
                let number = named.numbers().0;
                let class = match number {
                    Signed(_) => 0,
                    Unsigned(_) => Predefined::UNSIGNED,
                    Ieee(_) => 2,
                    Extended => 4,
                };
                let has_two_reals = match named.kind() {
                    Complex(_) => true,
                    Pair(_, index) => matches!(index.numbers().0, Ieee(_)),
                    _ => false,
                };
                formats[index] =
                    class | (number.size().ilog2() as u8) << 3 | (has_two_reals as u8) << 6;
                index += 1;
            }
            formats
        };
        FORMATS[self as usize]
    }

    const fn bounds(self) -> Bounds {
        let (number, count) = self.numbers();
        let (mut size, mut alignment) = (number.size() * count, number.alignment());
        let (mut end, mut elements) = (size, 1);
        if let Pair(_, index) = self.kind() {
            let index = index.numbers().0.size();
            (end, elements) = (size.next_multiple_of(index) + index, 2);
            size += index;
            alignment = if index > alignment { index } else { alignment };
        }
        let natural = Bounds {
            size: size as i64,
            elements: if size == 0 { 0 } else { elements },
            alignment: alignment as i64,
            lower: Bound::Natural(0),
            upper: Bound::Natural(end.next_multiple_of(alignment) as i64),
            first_byte: 0,
            past_last_byte: end as i64,
        };
        match self {
            Self::LowerBound => Bounds { lower: Bound::Marked(0), ..natural },
            Self::UpperBound => Bounds { upper: Bound::Marked(0), ..natural },
            _ => natural,
        }
    }

    const fn definition(self) -> Definition {
        let bounds = self.bounds();
        let layout = match self {
            Self::ShortInt => {
                Layout::once(Body::Table(Shared::Static(&SHORT_INT)), bounds.size as u64)
            }
            _ => Layout::run(0, bounds.size as u64),
        };
        let uniform = if bounds.size == 0 { None } else { Some(self) };
        Definition::new(Typemap { bounds, layout }, uniform, Constructor::Named(self), false)
    }
}
