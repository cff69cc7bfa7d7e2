//! Whether layouts share bytes: by spans and sorted strides, then by a bounded exact search.
//! Where the search gives up, the answer is "they may".

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::Strided;
use crate::strided::INLINE_RANK;

/// Steps that one question may take; some hundreds of microseconds.
const SEARCH_BUDGET: u32 = 20_000;

/// `stride * x`, for any `x` in `0..=most`.
#[derive(Clone, Copy)]
struct Term {
    stride: i128,
    most: i128,
}

type Terms = SmallVec<[Term; 2 * INLINE_RANK]>;

/// The axes that move, as terms with the largest stride first.
fn sorted_terms<'a>(layouts: impl IntoIterator<Item = &'a Strided>) -> Terms {
    let mut terms: Terms = layouts
        .into_iter()
        .flat_map(|layout| layout.shape().iter().zip(layout.strides()))
        .filter(|(len, _)| **len > 1)
        .map(|(&len, &stride)| Term {
            stride: stride.unsigned_abs() as i128,
            most: len as i128 - 1,
        })
        .collect();
    terms.sort_unstable_by_key(|term| Reverse(term.stride));
    terms
}

fn largest_sum(terms: &[Term]) -> i128 {
    terms.iter().map(|term| term.stride * term.most).sum()
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Whether the terms can sum to a value in `low..=high`, or the budget ran out. Strides are
/// positive and fall.
fn may_sum_into(terms: &[Term], low: i128, high: i128, budget: &mut u32) -> bool {
    let Some((first, rest)) = terms.split_first() else {
        return low <= 0 && 0 <= high;
    };
    let grain = terms.iter().fold(0, |grain, term| gcd(term.stride, grain));
    if high.div_euclid(grain) * grain < low {
        return false;
    }
    let fewest = -(largest_sum(rest) - low).div_euclid(first.stride);
    let most = high.div_euclid(first.stride);
    (fewest.max(0)..=most.min(first.most)).any(|count| {
        let taken = count * first.stride;
        *budget = budget.saturating_sub(1);
        *budget == 0 || may_sum_into(rest, low - taken, high - taken, budget)
    })
}

/// Whether `a` over the address `a_base` and `b` over `b_base` may share a byte.
pub fn may_overlap(a: &Strided, a_base: usize, b: &Strided, b_base: usize) -> bool {
    let addresses = |layout: &Strided, base: usize| {
        let span = layout.span();
        base as i128 + span.start as i128..base as i128 + span.end as i128
    };
    let (a_span, b_span) = (addresses(a, a_base), addresses(b, b_base));
    if a_span.start.max(b_span.start) >= a_span.end.min(b_span.end) {
        return false;
    }
    let mut terms = sorted_terms([a, b]);
    terms.retain(|term| term.stride > 0);
    terms.dedup_by(|next, kept| {
        let same = next.stride == kept.stride;
        kept.most += if same { next.most } else { 0 };
        same
    });
    // A shared byte is some way up from `a`'s lowest and the rest of the way down from `b`'s highest.
    let distance = b_span.end - 1 - a_span.start;
    let within_elements = a.element_size() as i128 + b.element_size() as i128 - 2;
    may_sum_into(&terms, distance - within_elements, distance, &mut {
        SEARCH_BUDGET
    })
}

/// Whether `layout` may name some byte twice.
pub fn may_repeat_bytes(layout: &Strided) -> bool {
    if layout.bytes() == 0 {
        return false;
    }
    if layout.bytes() > layout.span().len() {
        return true;
    }
    let terms = sorted_terms([layout]);
    if terms.last().is_some_and(|term| term.stride == 0) {
        return true;
    }
    let slack = layout.element_size() as i128 - 1;
    let mut budget = SEARCH_BUDGET;
    // Two elements that collide differ first along some axis, by one step or more, and by any
    // amount in either direction along the axes of smaller stride.
    (0..terms.len()).any(|first| {
        let inner = largest_sum(&terms[first + 1..]);
        let stride = terms[first].stride;
        if stride > inner + slack {
            return false;
        }
        let mut differences = Terms::from_slice(&terms[first..]);
        differences[0].most -= 1;
        differences[1..].iter_mut().for_each(|term| term.most *= 2);
        may_sum_into(
            &differences,
            inner - stride - slack,
            inner - stride + slack,
            &mut budget,
        )
    })
}
