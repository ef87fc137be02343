//! The arithmetic of reductions.

use super::buffer::{Buffer, BufferMut};
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul};
use zerocopy::FromBytes;

/// Fills the first buffer with each element of the second, combined with the same of the third. The first
/// may be the second.
pub type Combine = fn(BufferMut, Buffer, Buffer);

/// MPI's predefined operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Operator {
    Sum,
    Min,
    Max,
    Product,
    LogicalAnd,
    LogicalOr,
    LogicalXor,
    BitAnd,
    BitOr,
    BitXor,
    MinLocation,
    MaxLocation,
    Replace,
    NoOp,
}

/// A kind of predefined datatype. Its size in bytes goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Element {
    Signed,
    Unsigned,
    Float,
    Logical,
    Complex,
    LongDouble,
    LongDoubleComplex,
    /// An integer, and an `int` right behind it.
    SignedPair,
    /// A `short`, two bytes that belong to neither unless it is packed, and an `int`.
    ShortPair,
    /// A float or a double, and an `int`.
    FloatPair,
    LongDoublePair,
    /// Two floats or two doubles.
    RealPair,
    /// Has no arithmetic.
    Opaque,
}

impl Operator {
    /// In the order of their numbers.
    /// cbindgen:ignore
    pub const ALL: [Self; 14] = {
        use Operator::*;
        [
            Sum,
            Min,
            Max,
            Product,
            LogicalAnd,
            LogicalOr,
            LogicalXor,
            BitAnd,
            BitOr,
            BitXor,
            MinLocation,
            MaxLocation,
            Replace,
            NoOp,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "MPI_SUM",
            Self::Min => "MPI_MIN",
            Self::Max => "MPI_MAX",
            Self::Product => "MPI_PROD",
            Self::LogicalAnd => "MPI_LAND",
            Self::LogicalOr => "MPI_LOR",
            Self::LogicalXor => "MPI_LXOR",
            Self::BitAnd => "MPI_BAND",
            Self::BitOr => "MPI_BOR",
            Self::BitXor => "MPI_BXOR",
            Self::MinLocation => "MPI_MINLOC",
            Self::MaxLocation => "MPI_MAXLOC",
            Self::Replace => "MPI_REPLACE",
            Self::NoOp => "MPI_NO_OP",
        }
    }
}

impl Element {
    /// In the order of their numbers.
    /// cbindgen:ignore
    pub const ALL: [Self; 13] = {
        use Element::*;
        [
            Signed,
            Unsigned,
            Float,
            Logical,
            Complex,
            LongDouble,
            LongDoubleComplex,
            SignedPair,
            ShortPair,
            FloatPair,
            LongDoublePair,
            RealPair,
            Opaque,
        ]
    };

    #[inline]
    pub fn is_pair(self) -> bool {
        (Self::SignedPair as u8..=Self::RealPair as u8).contains(&(self as u8))
    }
}

#[derive(Clone, Copy, FromBytes)]
#[repr(C, packed)]
struct Pair<V, I>(V, I);

#[derive(Clone, Copy, FromBytes)]
#[repr(C, packed)]
struct ShortPair(i16, u16, i32);

/// `None` if the element lacks the operator, or Rust lacks the element. Integers wrap. Only a
/// [`Element::ShortPair`] has [`Operator::Replace`] here, since for the others it is a copy.
#[inline(always)]
pub fn combine(operator: Operator, element: Element, size: usize) -> Option<Combine> {
    const SIZES: usize = 17;
    static TABLE: [[[Option<Combine>; Operator::ALL.len()]; Element::ALL.len()]; SIZES] = {
        let mut table = [[[None; Operator::ALL.len()]; Element::ALL.len()]; SIZES];
        let mut index = 0;
        while index < SIZES * Element::ALL.len() * Operator::ALL.len() {
            let (size, rest) = (index % SIZES, index / SIZES);
            let (element, operator) = (rest % Element::ALL.len(), rest / Element::ALL.len());
            table[size][element][operator] =
                find(Operator::ALL[operator], Element::ALL[element], size);
            index += 1;
        }
        table
    };
    TABLE.get(size)?[element as usize][operator as usize]
}

/// Whether the shim has the arithmetic, which Rust lacks: that of long double, and of floats of 2 and 16 bytes.
#[cold]
pub fn is_wide_float(operator: Operator, element: Element, size: usize) -> bool {
    use Operator::*;
    matches!(
        (element, size, operator),
        (Element::Float, 2 | 16, Sum | Product | Min | Max)
            | (Element::LongDouble, _, Sum | Product | Min | Max)
            | (Element::Complex, 4 | 32, Sum | Product)
            | (Element::LongDoubleComplex, _, Sum | Product)
            | (Element::LongDoublePair, _, MinLocation | MaxLocation)
    )
}

const fn find(operator: Operator, element: Element, size: usize) -> Option<Combine> {
    use Operator::*;
    macro_rules! each {
        ($type:ty, $apply:expr) => {
            Some(|into, left, right| each::<$type>(into, (left, right), $apply))
        };
    }
    macro_rules! ordered {
        ($type:ty, $others:expr) => {
            match operator {
                Min => each!($type, |a, b| if b < a { b } else { a }),
                Max => each!($type, |a, b| if b > a { b } else { a }),
                _ => $others,
            }
        };
    }
    macro_rules! unsigned {
        ($type:ty) => {
            match operator {
                Sum => each!($type, <$type>::wrapping_add),
                Product => each!($type, <$type>::wrapping_mul),
                LogicalAnd => each!($type, |a, b| ((a != 0) & (b != 0)).into()),
                LogicalOr => each!($type, |a, b| ((a | b) != 0).into()),
                LogicalXor => each!($type, |a, b| ((a != 0) ^ (b != 0)).into()),
                BitAnd => each!($type, <$type>::bitand),
                BitOr => each!($type, <$type>::bitor),
                BitXor => each!($type, <$type>::bitxor),
                _ => ordered!($type, None),
            }
        };
    }
    macro_rules! float {
        ($type:ty) => {
            match operator {
                Sum => each!($type, <$type>::add),
                Product => each!($type, <$type>::mul),
                _ => ordered!($type, None),
            }
        };
    }
    macro_rules! complex {
        ($type:ty) => {
            match operator {
                Sum => each!($type, <$type>::add),
                Product => each!([$type; 2], |[a, b], [c, d]| [a * c - b * d, a * d + b * c]),
                _ => None,
            }
        };
    }
    macro_rules! pair {
        ($value:ty, $index:ty) => {
            match operator {
                MinLocation => each!(Pair<$value, $index>, |a, b| {
                    if (b.0, b.1) < (a.0, a.1) { b } else { a }
                }),
                MaxLocation => each!(Pair<$value, $index>, |a, b| {
                    if (b.0, a.1) > (a.0, b.1) { b } else { a }
                }),
                _ => None,
            }
        };
    }
    // Only the order of integers depends on their sign.
    let is_signed = matches!((element, operator), (Element::Signed, Min | Max));
    match (element, size) {
        (_, 1) if is_signed => ordered!(i8, None),
        (_, 2) if is_signed => ordered!(i16, None),
        (_, 4) if is_signed => ordered!(i32, None),
        (_, 8) if is_signed => ordered!(i64, None),
        (_, 16) if is_signed => ordered!(i128, None),
        (Element::Logical, _) if !matches!(operator, LogicalAnd | LogicalOr | LogicalXor) => None,
        (Element::Signed | Element::Unsigned | Element::Logical, _) => match size {
            1 => unsigned!(u8),
            2 => unsigned!(u16),
            4 => unsigned!(u32),
            8 => unsigned!(u64),
            16 => unsigned!(u128),
            _ => None,
        },
        (Element::Float, 4) => float!(f32),
        (Element::Float, 8) => float!(f64),
        (Element::Complex, 8) => complex!(f32),
        (Element::Complex, 16) => complex!(f64),
        (Element::SignedPair, 8) => pair!(i32, i32),
        (Element::SignedPair, 12) => pair!(i64, i32),
        (Element::FloatPair, 8) => pair!(f32, i32),
        (Element::FloatPair, 12) => pair!(f64, i32),
        (Element::RealPair, 8) => pair!(f32, f32),
        (Element::RealPair, 16) => pair!(f64, f64),
        (Element::ShortPair, 6) => pair!(i16, i32),
        (Element::ShortPair, 8) => match operator {
            MinLocation => each!(ShortPair, |a, b| a.take_if((b.0, b.2) < (a.0, a.2), b)),
            MaxLocation => each!(ShortPair, |a, b| a.take_if((b.0, a.2) > (a.0, b.2), b)),
            Replace => each!(ShortPair, |a, b| a.take_if(true, b)),
            _ => None,
        },
        _ => None,
    }
}

impl ShortPair {
    fn take_if(self, wins: bool, other: Self) -> Self {
        if wins { Self(other.0, self.1, other.2) } else { self }
    }
}

/// From this length on, wider vectors are worth a call.
const WIDE_FROM: usize = 128;

type Operands<'a> = (Buffer<'a>, Buffer<'a>);

#[inline(always)]
fn each<T: FromBytes>(into: BufferMut, operands: Operands, apply: impl Fn(T, T) -> T) {
    if into.len() == size_of::<T>() {
        return apply_to_each(into.slice(0, size_of::<T>()), operands, apply);
    }
    #[cfg(target_arch = "x86_64")]
    if into.len() >= WIDE_FROM && is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<T: FromBytes>(into: BufferMut, operands: Operands, apply: impl Fn(T, T) -> T) {
            in_vectors(into, operands, apply)
        }
        // SAFETY: the processor has these instructions.
        return unsafe { wide(into, operands, apply) };
    }
    // Every aarch64 processor has NEON.
    if cfg!(target_arch = "aarch64") && into.len() >= WIDE_FROM {
        return in_vectors(into, operands, apply);
    }
    apply_to_each(into, operands, apply)
}

/// The compiler uses vectors only for buffers that are apart, or that it knows to be one.
#[inline(always)]
fn in_vectors<T: FromBytes>(into: BufferMut, (left, right): Operands, apply: impl Fn(T, T) -> T) {
    match into.as_ptr() == left.as_ptr() {
        true => apply_to_each(into, (into.read_only(), right), apply),
        false => apply_to_each(into, (left, right), apply),
    }
}

#[inline(always)]
fn apply_to_each<T: FromBytes>(
    into: BufferMut,
    (left, right): Operands,
    apply: impl Fn(T, T) -> T,
) {
    assert!(into.len() == left.len() && into.len() == right.len());
    let [result, left, right] =
        [into.as_ptr(), left.as_ptr(), right.as_ptr()].map(<*mut u8>::cast::<T>);
    for index in 0..into.len() / size_of::<T>() {
        // SAFETY: the element lies in all three buffers, and any bytes are a `T`.
        unsafe {
            let value = apply(left.add(index).read_unaligned(), right.add(index).read_unaligned());
            result.add(index).write_unaligned(value);
        }
    }
}
