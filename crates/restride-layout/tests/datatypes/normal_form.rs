//! Descriptions of the same bytes give the same, simplest, tree.

use restride_layout::Scalar::{F32, F64, I32};
use restride_layout::tree::Shape;
use restride_layout::{Layout, Order, Strided};

use crate::{Outcome, of, record};

#[test]
fn one_slab_has_one_tree() -> Outcome {
    let double = of(F64);
    let subarray = Layout::subarray(&[8, 9, 10], &[3, 4, 5], &[1, 2, 3], Order::C, &double)?;
    let slab = Strided::new(40, &[3, 4], &[720, 80], 904)?;
    assert_eq!(subarray.root().as_strided(), Some(slab));

    let planes = Layout::hvector(3, 1, 720, &Layout::hvector(4, 5, 80, &double)?)?;
    let rows: Vec<isize> = (0..12)
        .map(|row| 904 + row / 4 * 720 + row % 4 * 80)
        .collect();
    let cells: Vec<isize> = rows
        .iter()
        .flat_map(|row| (0..5).map(move |cell| row + cell * 8))
        .collect();
    let split_rows: Vec<isize> = rows.iter().flat_map(|&row| [row, row + 16]).collect();
    for same in [
        Layout::subarray(&[10, 9, 8], &[5, 4, 3], &[3, 2, 1], Order::Fortran, &double)?,
        record(&[(904, &planes)])?,
        Layout::hindexed(&[5; 12], &rows, &double)?,
        Layout::hindexed(&[2, 3].repeat(12), &split_rows, &double)?,
        Layout::hindexed_block(1, &cells, &double)?,
        Layout::structure(&[5; 12], &rows, &vec![double; 12])?,
    ] {
        assert_eq!(same.root(), subarray.root());
    }
    Ok(())
}

#[test]
fn equal_blocks_stay_a_gather_when_a_few_touch() -> Outcome {
    let layout = Layout::indexed(&[3, 0, 3, 3, 3, 3], &[0, 99, 3, 30, 12, 51], &of(F64))?;
    let Shape::Gather { offsets, child } = layout.root().node.shape() else {
        panic!("{layout:?}")
    };
    assert_eq!((offsets.len(), child.size()), (5, 24));
    Ok(())
}

#[test]
fn long_stretches_of_a_list_become_blocks() -> Outcome {
    let places: Vec<isize> = (0..100).chain(200..251).chain(300..370).collect();
    let blocks = Layout::indexed(&[100, 51, 70], &[0, 200, 300], &of(F32))?;
    assert_eq!(Layout::indexed_block(1, &places, &of(F32))?, blocks);
    assert!(matches!(blocks.root().node.shape(), Shape::Ragged { .. }));
    Ok(())
}

#[test]
fn a_struct_of_equal_members_is_a_list() -> Outcome {
    let column = |rows| Layout::vector(rows, 1, 7, &of(I32));
    let equal = record(&[(0, &column(5)?), (4, &column(5)?), (8, &column(5)?)])?;
    assert_eq!(
        equal.root().as_strided(),
        Some(Strided::new(4, &[3, 5], &[4, 28], 0)?)
    );
    let continued = record(&[(0, &column(5)?), (140, &column(2)?)])?;
    assert_eq!(continued.root(), column(7)?.root());
    Ok(())
}

#[test]
fn a_dense_struct_is_one_element_and_keeps_its_scalars() -> Outcome {
    let tree = record(&[(0, &of(I32)), (4, &of(F32))])?.repeated(6)?;
    assert_eq!(tree.as_strided(), Some(Strided::new(48, &[], &[], 0)?));
    assert_eq!(tree.node.scalars().iter().collect::<Vec<_>>(), [I32, F32]);
    assert_eq!(tree.node.grain(), 16);
    Ok(())
}
