//! The [short way](super::small) for `stack` and `concatenate`.

use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple};
use restride::SmallCopies;

use super::small::run;
use crate::frameworks::glance::{self, Glance, Reader};
use crate::frameworks::items::Items;
use crate::joining::Joint;
use crate::operation::Operation;
use crate::view::Shape;

/// Does what `stack` or `concatenate` would with no scale or bias, and gives the result. If it
/// declines, it has written nothing and gives None.
///
/// With no `out`, it calls `allocate(shape, dtypes, gpu, has_tensor, requires_gradients)` for one, which
/// may decline too. Without `cast`, it declines an `out` whose dtype is not that of every array.
#[pyfunction]
pub fn join_small<'py>(
    arrays: &Bound<'py, PyAny>,
    axis: &Bound<'py, PyAny>,
    is_stack: bool,
    out: Option<Bound<'py, PyAny>>,
    cast: bool,
    allocate: &Bound<'py, PyAny>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let (py, mut reader) = (arrays.py(), Reader::new(arrays.py())?);
    let Some(arrays) = Items::of(arrays) else {
        return Ok(None);
    };
    let Some(joint) = joint_of(&mut reader, &arrays, axis, is_stack) else {
        return reader.raise_unexpected_error(py).map(|()| None);
    };
    let operation = Operation::new(None, cast || out.is_none())?;
    let out = match out {
        Some(out) => out,
        None => match survey(&mut reader, &arrays, joint) {
            Some((shape, gpu, has_tensor, requires_gradients)) => {
                let dtypes = Vec::from_iter(reader.elements().map(|it| it.dtype_or_name(py)));
                let shape = PyTuple::new(py, shape)?;
                allocate.call1((shape, dtypes, gpu, has_tensor, requires_gradients))?
            }
            None => return reader.raise_unexpected_error(py).map(|()| None),
        },
    };
    if out.is_none() {
        return Ok(None);
    }
    let count = arrays.len();
    let has_run = run(py, count, |gathered| {
        let (mut whole, mut source) = <(Glance, Glance)>::default();
        gathered.read(out.clone(), &mut whole, true)?;
        let mut parts = Parts::of(&whole, joint)?;
        for position in 0..count {
            arrays.fetch_after(position, &gathered.reader);
            gathered.read(arrays.get(position)?, &mut source, false)?;
            gathered.push(parts.next_for(source.shape())?, &mut source, operation)?;
        }
        let lie_apart = gathered.copies.lie_apart_as_parts_of(&whole.array());
        (parts.fill_the_whole() && lie_apart).then_some(())
    })?;
    Ok(has_run.then_some(out))
}

/// None if there is no array or no such axis.
fn joint_of<'py>(
    reader: &mut Reader<'py>,
    arrays: &Items<'_, 'py>,
    axis: &Bound<'py, PyAny>,
    is_stack: bool,
) -> Option<Joint> {
    let mut first = Glance::default();
    reader.read(&arrays.get(0)?, &mut first)?;
    if axis.is_none() {
        return Some(Joint::Flat);
    }
    let axis: isize = axis.cast_exact::<PyInt>().ok()?.extract().ok()?;
    let rank = first.rank + usize::from(is_stack);
    let axis = usize::try_from(axis).ok().or(rank.checked_add_signed(axis));
    let axis = axis.filter(|&axis| axis < rank)?;
    Some(match is_stack {
        true => Joint::New(axis),
        false => Joint::Existing(axis),
    })
}

/// The shape of the result, the arrays' GPU, whether any is a tensor, and whether any requires
/// gradients. None unless all are plain, in one place, and fit together. The reader then has their dtypes.
fn survey<'py>(
    reader: &mut Reader<'py>,
    arrays: &Items<'_, 'py>,
    joint: Joint,
) -> Option<(Shape, Option<u32>, bool, bool)> {
    let (mut glance, mut shape, mut gpu) = (Glance::default(), Shape::new(), None);
    let (mut total, mut has_tensor, mut requires_gradients) = (0_usize, false, false);
    for position in 0..arrays.len() {
        arrays.fetch_after(position, reader);
        let array = arrays.get(position)?;
        reader.read(&array, &mut glance)?;
        if position == 0 {
            (shape, gpu) = (Shape::from_slice(glance.shape()), glance.gpu);
            (gpu.is_none() || SmallCopies::suit_gpu(arrays.len())).then_some(())?;
        }
        if glance.gpu != gpu || glance.has_gaps || !joint.joins(glance.shape(), &shape) {
            return None;
        }
        total = total.checked_add(joint.length_of(glance.shape()))?;
        has_tensor |= glance.is_tensor;
        requires_gradients |= glance.is_tensor && glance::requires_gradients(&array);
    }
    // Python may have emptied the list since its first array was read.
    let shape = (arrays.len() > 0).then(|| joint.result_shape(shape, total))?;
    Some((shape, gpu, has_tensor, requires_gradients))
}

/// Cuts a result into the parts that arrays fill in turn.
struct Parts {
    joint: Joint,
    /// The latest part.
    part: Glance,
    /// Where the next one starts.
    address: usize,
    /// The result's stride along the joint.
    stride: isize,
    /// The positions along the joint that no part has taken yet.
    left: usize,
}

impl Parts {
    /// None if `whole` lacks the axis.
    fn of(whole: &Glance, joint: Joint) -> Option<Parts> {
        if matches!(joint, Joint::Flat) && whole.rank != 1 {
            return None;
        }
        let axis = joint.axis();
        let (left, mut part) = (*whole.shape().get(axis)?, whole.clone());
        if let Joint::New(_) = joint {
            part.shape.copy_within(axis + 1.., axis);
            part.strides.copy_within(axis + 1.., axis);
            part.rank -= 1;
        }
        Some(Parts {
            joint,
            part,
            address: whole.address,
            stride: whole.strides[axis],
            left,
        })
    }

    /// The next part, which an array of `shape` fills. None if that does not fit.
    #[inline(always)]
    fn next_for(&mut self, shape: &[usize]) -> Option<&Glance> {
        let part = &mut self.part;
        if !self.joint.joins(shape, part.shape()) {
            return None;
        }
        let length = self.joint.length_of(shape);
        match self.joint {
            Joint::New(_) => {}
            Joint::Existing(axis) => part.shape[axis] = length,
            Joint::Flat => {
                let mut stride = self.stride;
                for (axis, &len) in shape.iter().enumerate().rev() {
                    (part.shape[axis], part.strides[axis]) = (len, stride);
                    stride = stride.checked_mul(len.try_into().ok()?)?;
                }
                part.rank = shape.len();
            }
        }
        (part.address, self.left) = (self.address, self.left.checked_sub(length)?);
        let step = self.stride.checked_mul(length.try_into().ok()?)?;
        self.address = self.address.checked_add_signed(step)?;
        Some(part)
    }

    fn fill_the_whole(&self) -> bool {
        self.left == 0
    }
}
