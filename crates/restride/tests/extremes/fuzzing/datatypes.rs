//! MPI's constructors, nested, with any arguments.

use restride::{Distribution, Layout, Order, Scalar};

use super::input::Input;
use super::model::{Model, check_layout};

type Built = (Layout, Model);

pub fn check(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let scalars = [Scalar::C128, Scalar::F64, Scalar::I16, Scalar::U8];
    let mut built = Vec::from(scalars.map(|it| (it.into(), Model::run(it.size() as i128))));
    built.rotate_left(input.below(4));
    for _ in 0..1 + input.below(6) {
        built.extend(derive(&built, input));
    }
    let (layout, model) = built.last().unwrap();
    check_layout(layout, model, input);
}

/// A constructor on the last of `built`. Nothing if it refuses.
fn derive(built: &[Built], input: &mut Input<'_>) -> Option<Built> {
    let (old, model) = built.last()?;
    let extent = old.extent() as i128;
    let (kind, in_bytes) = (input.below(8), input.below(2) == 0);
    let unit = if in_bytes { 1 } else { extent };
    let entries = input.pick(&[0, 1, 2, 2, 3, 3, 4, 6, 17]);
    let listed = |lens: &[usize], places: &[isize]| {
        let block = |(&len, &at): (_, &isize)| (at as i128 * unit, model.repeated(len, extent));
        Model::joined(lens.iter().zip(places).map(block).collect())
    };
    Some(match kind {
        0 => {
            let count = input.count();
            (
                Layout::contiguous(count, old).ok()?,
                model.repeated(count, extent),
            )
        }
        1 => {
            let (count, len, stride) = (input.count(), input.count(), input.distance());
            let vector = if in_bytes {
                Layout::hvector
            } else {
                Layout::vector
            };
            let model = model
                .repeated(len, extent)
                .repeated(count, stride as i128 * unit);
            (vector(count, len, stride, old).ok()?, model)
        }
        2 => {
            let (lens, places) = (input.list(entries, Input::count), places(entries, input));
            let indexed = if in_bytes {
                Layout::hindexed
            } else {
                Layout::indexed
            };
            (indexed(&lens, &places, old).ok()?, listed(&lens, &places))
        }
        3 => {
            let (len, places) = (input.count(), places(entries, input));
            let indexed = if in_bytes {
                Layout::hindexed_block
            } else {
                Layout::indexed_block
            };
            (
                indexed(len, &places, old).ok()?,
                listed(&vec![len; entries], &places),
            )
        }
        4 => structure(built, entries, input)?,
        5 => (
            Layout::resized(old, input.distance(), input.distance()).ok()?,
            model.clone(),
        ),
        6 => subarray(old, model, input)?,
        _ => darray(old, model, input)?,
    })
}

/// Anywhere, or each a distance from the last.
fn places(entries: usize, input: &mut Input<'_>) -> Vec<isize> {
    let mut places = input.list(entries, Input::distance);
    if input.below(2) == 0 {
        (1..entries).for_each(|at| places[at] = places[at].wrapping_add(places[at - 1]));
    }
    places
}

fn structure(built: &[Built], entries: usize, input: &mut Input<'_>) -> Option<Built> {
    let (lens, places) = (input.list(entries, Input::count), places(entries, input));
    let members = input.list(entries, |input| input.pick(built));
    let part = |at: usize| {
        let (layout, model) = &members[at];
        (
            places[at] as i128,
            model.repeated(lens[at], layout.extent() as i128),
        )
    };
    let model = Model::joined((0..entries).map(part).collect());
    let layouts = Vec::from_iter(members.into_iter().map(|(layout, _)| layout));
    Some((Layout::structure(&lens, &places, &layouts).ok()?, model))
}

/// The axes of an array of `old` from the innermost on, each with its stride.
fn axes(sizes: &[usize], order: Order, old: &Layout) -> Vec<(usize, i128)> {
    let mut axes = Vec::from_iter(0..sizes.len());
    if order == Order::C {
        axes.reverse();
    }
    let strided = axes.into_iter().scan(old.extent() as i128, |stride, axis| {
        let next = stride.saturating_mul(sizes[axis] as i128);
        Some((axis, std::mem::replace(stride, next)))
    });
    strided.collect()
}

fn subarray(old: &Layout, model: &Model, input: &mut Input<'_>) -> Option<Built> {
    let (rank, order) = (input.below(4), input.pick(&[Order::C, Order::Fortran]));
    let [lens, starts, rests] = [(); 3].map(|()| input.list(rank, Input::count));
    let size = |axis: usize| {
        lens[axis]
            .wrapping_add(starts[axis])
            .wrapping_add(rests[axis])
    };
    let sizes = Vec::from_iter((0..rank).map(|axis| size(axis).wrapping_sub(1)));
    let layout = Layout::subarray(&sizes, &lens, &starts, order, old).ok()?;
    let mut model = model.clone();
    for (axis, stride) in axes(&sizes, order, old) {
        let start = starts[axis] as i128;
        model = model.spread(lens[axis], move |at| (start + at) * stride);
    }
    Some((layout, model))
}

fn darray(old: &Layout, model: &Model, input: &mut Input<'_>) -> Option<Built> {
    let (rank, order) = (input.below(4), input.pick(&[Order::C, Order::Fortran]));
    let [sizes, grid] = [(); 2].map(|()| input.list(rank, Input::count));
    let ways = input.list(rank, |input| {
        let len = Some(input.count()).filter(|_| input.below(2) == 0);
        let cyclic = Distribution::Cyclic(len);
        input.pick(&[cyclic, cyclic, Distribution::Block(len), Distribution::None])
    });
    let processes = grid.iter().fold(1_usize, |all, &len| all.wrapping_mul(len));
    let process = input.position(processes);
    let layout = Layout::darray(processes, process, &sizes, &ways, &grid, order, old).ok()?;
    let mut model = model.clone();
    for (axis, stride) in axes(&sizes, order, old) {
        let (size, owners) = (sizes[axis] as u128, grid[axis] as u128);
        let own = (process / grid[axis + 1..].iter().product::<usize>()) as u128 % owners;
        let len = match ways[axis] {
            Distribution::Block(Some(len)) | Distribution::Cyclic(Some(len)) => len as u128,
            Distribution::Cyclic(None) => 1,
            _ => size.div_ceil(owners).max(1),
        };
        let round = len * owners;
        let count = size / round * len + (size % round).saturating_sub(own * len).min(len);
        let position = move |at: u128| at / len * round + own * len + at % len;
        model = model.spread(count as usize, move |at| {
            position(at as u128) as i128 * stride
        });
    }
    Some((layout, model))
}
