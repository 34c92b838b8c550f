//! Shanks's baby-step giant-step, for many points at once. It searches outwards from zero and doubles its table as
//! it goes, so its time follows the root of the values that there are, and not of those that there could be.

use std::collections::HashMap;

use super::curve::{Curve, signed};

const MOST_BABY_STEPS: i128 = 1 << 22;
const BATCH: i128 = 1 << 12;

/// The prints of `count` points from `next` on, which it leaves at the one after.
fn walk<G: Curve>(next: &mut G, step: G, count: i128) -> Vec<u64> {
    G::prints(&(0..count).map(|_| std::mem::replace(next, *next + step)).collect::<Vec<_>>())
}

struct Search<G> {
    at: usize,
    /// 1 or -1. The value is `sign` times a number up to `limit`.
    sign: i128,
    limit: i128,
    /// The point times `sign`, less what has been searched.
    rest: G,
}

/// For each point, the m within its bounds of which it is mG. The bounds include zero.
pub fn logarithms<G: Curve>(points: &[G], bounds: &[(i128, i128)]) -> Vec<Option<i128>> {
    let mut found = vec![None; points.len()];
    let both_ways = |(at, (rest, (low, high))): (usize, (&G, &(i128, i128)))| {
        [Search { at, sign: 1, limit: *high, rest: *rest }, Search { at, sign: -1, limit: -low, rest: -*rest }]
    };
    let mut searches: Vec<_> = points.iter().zip(bounds).enumerate().flat_map(both_ways).collect();
    let (mut table, mut size, mut stride, mut reach) = (HashMap::new(), 0, G::identity(), 0);
    while !searches.is_empty() {
        let wanted = (2 * size).clamp(256, MOST_BABY_STEPS);
        while size < wanted {
            let count = BATCH.min(wanted - size);
            table.extend(walk(&mut stride, G::generator(), count).into_iter().zip(size as u32..));
            size += count;
        }
        // As many giant steps in all as there are baby steps.
        let steps = (size / searches.len() as i128).max(1);
        for search in &mut searches {
            let mut done = 0;
            while done < steps && reach + done * size <= search.limit && found[search.at].is_none() {
                let count = BATCH.min(steps - done).min((search.limit - reach) / size + 1 - done);
                let hits = walk(&mut search.rest, -stride, count).into_iter().zip(done..);
                found[search.at] = hits
                    .filter_map(|(print, giant)| Some(reach + giant * size + i128::from(*table.get(&print)?)))
                    .filter(|magnitude| *magnitude <= search.limit)
                    .map(|magnitude| search.sign * magnitude)
                    .find(|value| G::generator() * signed::<G::Scalar>(*value) == points[search.at]);
                done += count;
            }
        }
        reach += steps * size;
        searches.retain(|search| found[search.at].is_none() && reach <= search.limit);
    }
    found
}
