//! A datatype's blocks, as a layout, against a plain list of their bytes.

use btl_uct::mem::{Element, Operator, Typemap};
use fastrand::Rng;

/// A typemap, and the displacement of each of its bytes.
fn random_typemap(rng: &mut Rng, depth: u32) -> (Typemap, Vec<isize>) {
    let (mut typemap, mut bytes) = (Typemap::default(), Vec::new());
    for _ in 0..rng.usize(1..4) {
        let (count, stride) = (rng.usize(..5), rng.isize(-6..=6) * rng.isize(1..4));
        let one: Vec<_> = if depth > 0 && rng.bool() {
            let (inner, its_bytes) = random_typemap(rng, depth - 1);
            typemap.push_copies(&inner, count, stride);
            its_bytes
        } else {
            let (start, block) = (rng.isize(-8..8), rng.usize(..4));
            typemap.push(start, count, block, stride);
            (start..start + block as isize).collect()
        };
        bytes.extend(copies(&one, count, stride));
    }
    (typemap, bytes)
}

fn copies(bytes: &[isize], count: usize, stride: isize) -> Vec<isize> {
    (0..count as isize).flat_map(|copy| bytes.iter().map(move |at| at + copy * stride)).collect()
}

#[test]
fn a_layout_has_the_bytes_of_its_typemap_in_their_order() {
    let mut rng = Rng::with_seed(1);
    for round in 0..20_000 {
        let (typemap, bytes) = random_typemap(&mut rng, 2);
        let (count, extent, limit) = (rng.usize(1..4), rng.isize(-12..=12), rng.usize(1..20));
        let (expected, (lowest, layout)) =
            (copies(&bytes, count, extent), typemap.layout(count, extent).unwrap());
        let mut found = Vec::new();
        for (displacement, part) in layout.parts(limit) {
            assert!(part.size() <= limit);
            let block: Vec<_> =
                (0..part.block()).map(|at| lowest + (displacement + at) as isize).collect();
            found.extend(copies(&block, part.count(), part.stride() as isize));
        }
        assert_eq!(found, expected, "round {round}");
        if let Some((first, last)) = expected.iter().min().zip(expected.iter().max()) {
            assert_eq!(
                (lowest, layout.extent() as isize),
                (*first, last + 1 - first),
                "round {round}"
            );
        }
    }
}

#[test]
fn regular_blocks_become_one_part() {
    let (mut row, mut rows) = (Typemap::default(), Typemap::default());
    (0..1000).for_each(|index| row.push(16 * index, 1, 8, 0));
    rows.push_copies(&row, 1 << 20, 16_000);
    let (_, layout) = rows.layout(3, 16_000 << 20).unwrap();
    assert_eq!(
        layout.parts(usize::MAX).map(|(_, part)| part.count()).collect::<Vec<_>>(),
        [3000 << 20]
    );
}

#[test]
fn what_no_address_space_holds_is_refused() {
    let mut typemap = Typemap::default();
    typemap.push(0, 2, 8, 16);
    assert!(typemap.layout(1 << 40, 1 << 40).is_none());
}

#[test]
fn operators_and_elements_are_listed_by_their_numbers() {
    assert!(Operator::ALL.iter().enumerate().all(|(index, &one)| one as usize == index));
    assert!(Element::ALL.iter().enumerate().all(|(index, &one)| one as usize == index));
}
