//! MPI datatypes: their meaning, their normal form, their limits and their serialised form.

mod cases;
mod format;
mod limits;
mod normal_form;
mod oracle;
mod sharing;
mod stored;
#[path = "../support/typemap.rs"]
mod typemap;

use restride_layout::{Layout, LayoutError, Scalar};

type Outcome = Result<(), LayoutError>;

fn of(scalar: Scalar) -> Layout {
    Layout::scalar(scalar)
}

/// A struct with one instance of each member.
fn record(members: &[(isize, &Layout)]) -> Result<Layout, LayoutError> {
    let (places, layouts): (Vec<isize>, Vec<Layout>) = members
        .iter()
        .map(|&(at, layout)| (at, layout.clone()))
        .unzip();
    Layout::structure(&vec![1; members.len()], &places, &layouts)
}

/// A struct that holds the one before it twice, `levels` times over: 2^`levels` paths.
fn doubling(levels: usize) -> Result<Layout, LayoutError> {
    (0..levels).try_fold(of(Scalar::U16), |old, _| {
        let end = old.extent();
        record(&[(0, &old), (end + 1, &of(Scalar::U8)), (end + 4, &old)])
    })
}
