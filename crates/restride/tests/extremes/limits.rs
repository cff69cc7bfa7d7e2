//! What `docs/limits.md` promises. Long inputs have sizes at which quadratic work would never end.

use memmap2::MmapOptions;
use restride::{
    Layout, LayoutError, Memory, Reduction, Scalar, Selection, Strided, Transfer, View, ViewMut,
    copy, explain,
};

const KINDS: [Memory; 3] = [Memory::Pageable, Memory::Pinned, Memory::Device(0)];

fn plan_every_route(dst: &Selection<'_>, src: &Selection<'_>) {
    for (to, from) in KINDS
        .into_iter()
        .flat_map(|to| KINDS.map(|from| (to, from)))
    {
        let explanation = explain(to, dst.clone(), from, src.clone()).unwrap();
        assert_eq!(explanation.bytes, src.bytes());
    }
}

/// Stores, compares, plans, packs and accumulates a layout of bytes that starts at 0 or later.
fn use_fully(layout: Layout) {
    let read = Layout::from_bytes(&layout.to_bytes()).unwrap();
    assert_eq!(read, layout);
    let typed = Selection::typed(&read, 1, 0).unwrap();
    let flat = Strided::dense(1, &[read.size()]).unwrap().into();
    plan_every_route(&typed, &flat);
    plan_every_route(&flat, &typed);

    let len = (read.true_lb() + read.true_extent()) as usize;
    let source = Vec::from_iter((0..len).map(|at| (at % 251) as u8));
    let runs = layout.segments(1, 0).unwrap();
    let places = Vec::from_iter(runs.flat_map(|run| (run.offset as usize..).take(run.len)));
    let mut packed = vec![0_u8; read.size()];
    copy(&mut packed, View::new(&source, typed.clone()).unwrap()).unwrap();
    assert!(packed.iter().eq(places.iter().map(|&at| &source[at])));

    let mut totals = source.clone();
    let sum = Transfer::new(ViewMut::new(&mut totals, typed).unwrap(), &packed).unwrap();
    sum.accumulate(Reduction::Sum).unwrap().run().unwrap();
    assert!(
        places
            .iter()
            .all(|&at| totals[at] == source[at].wrapping_mul(2))
    );
}

#[test]
fn too_many_blocks_are_refused_unread() {
    let mut options = MmapOptions::new();
    options.len(8 * (Layout::MAX_BLOCKS + 1)).no_reserve_swap();
    let zeros = options.map_anon().unwrap();
    let (lens, places) = (bytemuck::cast_slice(&zeros), bytemuck::cast_slice(&zeros));
    let old = Layout::scalar(Scalar::U8);
    for refused in [
        Layout::indexed(lens, places, &old),
        Layout::hindexed(lens, places, &old),
        Layout::indexed_block(1, places, &old),
        Layout::hindexed_block(1, places, &old),
        Layout::structure(lens, places, &[]),
    ] {
        let Err(LayoutError::TooManyBlocks { blocks, limit, .. }) = refused else {
            panic!("{refused:?}");
        };
        assert_eq!((blocks, limit), (1 << 31, (1 << 31) - 1));
    }
}

#[test]
fn long_lists_and_wide_structs_are_usable() {
    const BLOCKS: usize = 100_000;
    let [unsigned, signed] = [Scalar::U8, Scalar::I8].map(Layout::scalar);
    let lens = Vec::from_iter((0..BLOCKS).map(|at| 1 + at % 3));
    let places = Vec::from_iter((0..BLOCKS).map(|at| (at * 7919 % BLOCKS * 4) as isize));
    let members = Vec::from_iter([unsigned.clone(), signed].into_iter().cycle().take(BLOCKS));
    // Columns, whose spans all overlap.
    let column = Layout::vector(2, 1, 4 * BLOCKS as isize, &unsigned).unwrap();
    let column = Layout::resized(&column, 0, 1).unwrap();
    use_fully(Layout::indexed_block(2, &places, &unsigned).unwrap());
    use_fully(Layout::indexed(&lens, &places, &column).unwrap());
    use_fully(Layout::structure(&lens, &places, &members).unwrap());
}

#[test]
fn the_greatest_rank_is_usable() {
    let shape = Vec::from_iter((0..Strided::MAX_RANK).map(|axis| 1 + usize::from(axis % 10 == 0)));
    let dense = Strided::of::<u16>(&shape).unwrap();
    let reversed = dense
        .permute(&Vec::from_iter((0..shape.len()).rev()))
        .unwrap();
    let to = Strided::of::<u16>(reversed.shape()).unwrap();
    plan_every_route(&(&to).into(), &(&reversed).into());
    let (source, mut result) = (Vec::from_iter(0..1_u16 << 13), vec![0_u16; 1 << 13]);
    let from = View::new(&source, reversed).unwrap();
    copy(ViewMut::new(&mut result, to).unwrap(), from).unwrap();
    assert!(
        result
            .into_iter()
            .eq(source.iter().map(|at| at.reverse_bits() >> 3))
    );

    // The most axes that can all move.
    let dense = Strided::dense(1, &[2; 62]).unwrap();
    let reversed = dense.permute(&Vec::from_iter((0..62).rev())).unwrap();
    plan_every_route(&dense.into(), &reversed.into());
}

/// Structs of nine members, which are too many to be spliced into their parents.
fn deepest_by_constructors() -> Layout {
    let [unsigned, signed] = [Scalar::U8, Scalar::I8].map(Layout::scalar);
    (0..Layout::MAX_NESTING).fold(unsigned, |inner, _| {
        let mut members = vec![signed.clone(); 8];
        members.push(inner);
        let places = Vec::from_iter((0..18).step_by(2));
        Layout::structure(&[1; 9], &places, &members).unwrap()
    })
}

/// 256 nodes, each a sequence of the one before and, two bytes further on, the first.
fn deepest_in_bytes() -> Layout {
    let mut numbers = vec![0, 2 * 511, 0, 2 * 511, 0, 1, 1, 0, 1, 1];
    numbers.extend((1..256).flat_map(|node| [4, 2, 0, node - 1, 4 * node, 0]));
    let body = numbers
        .iter()
        .flat_map(|number| [*number as u8 | 0x80, (number >> 7) as u8]);
    let mut bytes = Vec::from(*b"RSDT\x01");
    bytes.extend((Layout::HEADER_LEN + 2 * numbers.len()).to_le_bytes());
    bytes.extend(body);
    Layout::from_bytes(&bytes).unwrap()
}

#[test]
fn the_deepest_layouts_fit_a_small_stack() {
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    let work = || [deepest_by_constructors(), deepest_in_bytes()].map(use_fully);
    thread.spawn(work).unwrap().join().unwrap();
}
