//! The arithmetic of reductions.

/// Combines the first block with the second, into the first.
pub type Combine = fn(&mut [u8], &[u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Operator {
    Sum,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Element {
    Signed,
    Unsigned,
    Float,
}

/// `None` if there is no such element of `size` bytes. Sums of integers wrap.
#[inline]
pub fn combine(operator: Operator, element: Element, size: usize) -> Option<Combine> {
    macro_rules! of {
        ($type:ty, $add:expr) => {{
            #[inline(always)]
            fn each(into: &mut [u8], from: &[u8], apply: impl Fn($type, $type) -> $type) {
                for (a, b) in into.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
                    *a =
                        apply(<$type>::from_ne_bytes(*a), <$type>::from_ne_bytes(*b)).to_ne_bytes();
                }
            }
            Some(match operator {
                Operator::Sum => |into, from| each(into, from, $add),
                Operator::Min => |into, from| each(into, from, |a, b| if b < a { b } else { a }),
                Operator::Max => |into, from| each(into, from, |a, b| if b > a { b } else { a }),
            })
        }};
    }
    match (element, size) {
        (Element::Signed, 1) => of!(i8, i8::wrapping_add),
        (Element::Signed, 2) => of!(i16, i16::wrapping_add),
        (Element::Signed, 4) => of!(i32, i32::wrapping_add),
        (Element::Signed, 8) => of!(i64, i64::wrapping_add),
        (Element::Unsigned, 1) => of!(u8, u8::wrapping_add),
        (Element::Unsigned, 2) => of!(u16, u16::wrapping_add),
        (Element::Unsigned, 4) => of!(u32, u32::wrapping_add),
        (Element::Unsigned, 8) => of!(u64, u64::wrapping_add),
        (Element::Float, 4) => of!(f32, std::ops::Add::add),
        (Element::Float, 8) => of!(f64, std::ops::Add::add),
        _ => None,
    }
}
