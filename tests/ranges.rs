//! The registration cache's index, against a list that is searched from end to end.

use btl_uct::proto::ranges::RangeCache;
use std::ops::Range;

const CAPACITY: usize = 12;

/// A device, a range and a value, with the least recently used first.
#[derive(Default)]
struct Model(Vec<(u8, Range<u64>, usize)>);

fn contains(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Model {
    fn find(&mut self, device: u8, range: &Range<u64>) -> Option<usize> {
        let holders =
            self.0.iter().enumerate().filter(|(_, e)| e.0 == device && contains(&e.1, range));
        let entry = self.0.remove(holders.max_by_key(|(_, entry)| entry.1.start)?.0);
        self.0.push(entry.clone());
        Some(entry.2)
    }

    fn insert(&mut self, device: u8, range: Range<u64>, value: usize) {
        if self.find(device, &range).is_none() {
            self.0.retain(|entry| entry.0 != device || !contains(&range, &entry.1));
            self.0.push((device, range, value));
            self.0.drain(..self.0.len().saturating_sub(CAPACITY));
        }
    }

    fn invalidate(&mut self, gone: &Range<u64>) {
        self.0.retain(|(_, range, _)| range.end <= gone.start || gone.end <= range.start);
    }
}

#[test]
fn finds_evicts_and_invalidates_as_the_model_does() {
    let (mut cache, mut model) = (RangeCache::new(CAPACITY), Model::default());
    let (mut rng, mut hits) = (fastrand::Rng::with_seed(1), 0);
    for step in 0..200_000 {
        let (device, start) = ([0, 1, u8::MAX][rng.usize(..3)], rng.u64(..60));
        let range = start..start + rng.u64(1..16);
        match rng.u8(..16) {
            0 => {
                cache.invalidate(&range);
                model.invalidate(&range);
            }
            1..6 => {
                cache.insert(device, range.clone(), step);
                model.insert(device, range, step);
            }
            _ => {
                let found = cache.find(device, &range).copied();
                assert_eq!(found, model.find(device, &range), "step {step}");
                hits += usize::from(found.is_some());
            }
        }
    }
    assert!(hits > 10_000);
}
