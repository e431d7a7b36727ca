//! Layouts, views and their limits.

mod common;

use common::assert_refused;
use monokern::ErrorKind::{self, InvalidOption, OutOfMemory, Overlap, Shape, TooLarge};
use monokern::{Cpu, Layout, Result, Tensor, TensorRef, View, ViewMut};

const MAX_LEN: usize = isize::MAX as usize / 8;

fn counting(shape: &[usize]) -> Result<Tensor<f32>> {
    Tensor::from_fn(shape, |i| i as f32)
}

fn rows(matrix: &TensorRef<f32>) -> Vec<Vec<u32>> {
    let row = |i| (0..matrix.shape()[1]).map(|j| matrix.get(&[i, j]).unwrap() as u32).collect();
    (0..matrix.shape()[0]).map(row).collect()
}

#[test]
fn dense_layouts_have_pytorchs_strides() -> Result<()> {
    assert_eq!(Layout::row_major(&[2, 3, 4, 5])?.strides(), [60, 20, 5, 1]);
    assert_eq!(Layout::channels_last(&[2, 3, 4, 5])?.strides(), [60, 1, 15, 3]);
    assert_eq!(Layout::channels_last(&[2, 3, 4])?.strides(), [12, 1, 3]);
    assert_eq!(Layout::row_major(&[2, 0, 3])?.strides(), [3, 3, 1]);
    for shape in [&[][..], &[4], &[4, 5]] {
        assert_eq!(Layout::channels_last(shape)?, Layout::row_major(shape)?);
    }
    Ok(())
}

#[test]
fn unused_strides_do_not_stop_a_layout_being_row_major() -> Result<()> {
    assert!(Layout::strided(&[2, 1, 3], &[3, isize::MIN, 1])?.is_row_major());
    assert!(Layout::strided(&[2, 0], &[-7, 9])?.is_row_major());
    assert!(!Layout::strided(&[2, 3], &[4, 1])?.is_row_major());
    Ok(())
}

#[test]
fn layouts_are_limited_in_rank_size_and_span() -> Result<()> {
    assert_eq!(Layout::row_major(&[1; 8])?.rank(), 8);
    assert_eq!(Layout::row_major(&[MAX_LEN])?.len(), MAX_LEN);
    for dense in [Layout::row_major, Layout::channels_last] {
        assert_refused(dense(&[1; 9]), Shape, "shape");
        for shape in [&[MAX_LEN + 1][..], &[usize::MAX; 8], &[1 << 16; 4], &[0, usize::MAX]] {
            assert_refused(dense(shape), TooLarge, "shape");
        }
    }
    assert_refused(Layout::strided(&[2, 2], &[1]), ErrorKind::Layout, "strides");
    for stride in [isize::MAX, isize::MIN, MAX_LEN as isize] {
        assert_refused(Layout::strided(&[2, 3], &[stride, 1]), TooLarge, "strides");
    }
    Ok(())
}

#[test]
fn memory_that_cannot_be_had_is_an_error() {
    assert_refused(Tensor::<f64>::zeros(&[MAX_LEN]), OutOfMemory, "allocation");
    assert_refused(Tensor::full(&[MAX_LEN], 1.0f64), OutOfMemory, "allocation");
    assert_refused(monokern::Scratch::new(usize::MAX), OutOfMemory, "allocation");
}

#[test]
fn a_view_must_fit_its_data() -> Result<()> {
    let mut data = [0.0f32; 6];
    assert_refused(View::new(&data, &[2, 2]), Shape, "shape");
    assert_refused(ViewMut::new(&mut data, &[7]), Shape, "shape");
    assert_refused(Tensor::from_vec(data.to_vec(), &[]), Shape, "shape");
    for strides in [[4, 1], [-4, 1]] {
        let layout = Layout::strided(&[2, 3], &strides)?;
        assert_refused(View::with_layout(&data, layout), ErrorKind::Layout, "data");
        assert_refused(ViewMut::with_layout(&mut data, layout), ErrorKind::Layout, "data");
    }
    Ok(())
}

#[test]
fn only_a_view_for_reading_may_repeat_elements() -> Result<()> {
    let (mut data, repeating) = ([0.0, 1.0, 2.0], Layout::strided(&[2, 3], &[0, -1])?);
    assert_eq!(rows(&View::with_layout(&data, repeating)?), [[2, 1, 0], [2, 1, 0]]);
    assert_refused(ViewMut::with_layout(&mut data, repeating), Overlap, "layout");
    assert_refused(Tensor::<f32>::zeros_on(&Cpu, repeating), Overlap, "layout");
    Ok(())
}

#[test]
#[expect(unsafe_code, reason = "raw views")]
fn a_raw_view_needs_an_aligned_address_unless_it_is_empty() -> Result<()> {
    let mut data = [0.0f32; 2];
    for first in [std::ptr::null_mut(), data.as_mut_ptr().wrapping_byte_add(1)] {
        // SAFETY: each view is refused or has no elements.
        let views = |layout| unsafe {
            (View::from_raw_parts(first, layout), ViewMut::from_raw_parts(first, layout))
        };
        let (view, view_mut) = views(Layout::row_major(&[1])?);
        assert_refused(view, ErrorKind::Layout, "data");
        assert_refused(view_mut, ErrorKind::Layout, "data");
        let (view, view_mut) = views(Layout::row_major(&[0])?);
        assert_eq!((view?.as_slice(), view_mut?.as_slice()), (Some(&[][..]), Some(&[][..])));
    }
    Ok(())
}

#[test]
fn rearranging_picks_the_right_elements() -> Result<()> {
    let matrix = counting(&[2, 3])?;
    let view = || matrix.view();
    assert_eq!(rows(&view().slice(1, 1..3)?), [[1, 2], [4, 5]]);
    assert_eq!(view().slice(1, 3..3)?.shape(), [2, 0]);
    assert_eq!(rows(&view().step_by(1, 2)?), [[0, 2], [3, 5]]);
    assert_eq!(rows(&view().step_by(1, -2)?), [[2, 0], [5, 3]]);
    assert_eq!(rows(&view().step_by(0, isize::MAX)?), [[0, 1, 2]]);
    assert_eq!(rows(&view().step_by(0, isize::MIN)?), [[3, 4, 5]]);
    assert_eq!(rows(&view().permute(&[1, 0])?), [[0, 3], [1, 4], [2, 5]]);
    assert_eq!(rows(&view().reshape(&[3, 2])?), [[0, 1], [2, 3], [4, 5]]);
    assert_eq!(rows(&view().step_by(1, -1)?.slice(1, 1..3)?.permute(&[1, 0])?), [[1, 4], [0, 3]]);
    Ok(())
}

#[test]
fn the_halves_of_a_split_write_to_their_own_parts() -> Result<()> {
    let mut matrix = counting(&[3, 2])?;
    let (mut top, mut bottom) = matrix.view_mut().split_at(0, 1)?;
    top.as_mut_slice().unwrap().fill(7.0);
    bottom.as_mut_slice().unwrap()[0] = 9.0;
    assert_eq!(rows(&matrix), [[7, 7], [9, 3], [4, 5]]);
    Ok(())
}

#[test]
fn elements_out_of_range_and_slices_over_gaps_are_withheld() -> Result<()> {
    let matrix = counting(&[2, 3])?;
    for index in [&[][..], &[0], &[0, 0, 0], &[2, 0], &[0, 3], &[usize::MAX, 0]] {
        assert_eq!(matrix.get(index), None, "{index:?}");
    }
    assert_eq!(counting(&[])?.get(&[]), Some(0.0));
    assert_eq!(matrix.view().slice(0, 1..2)?.as_slice(), Some(&[3.0, 4.0, 5.0][..]));
    assert_eq!(matrix.view().slice(1, 0..2)?.as_slice(), None);
    assert_eq!(matrix.view().step_by(0, -1)?.as_slice(), None);
    Ok(())
}

#[test]
fn expanding_repeats_missing_and_unit_axes() -> Result<()> {
    let (column, scalar) = (counting(&[2, 1])?, counting(&[])?);
    assert_eq!(rows(&column.view().expand(&[2, 3])?), [[0, 0, 0], [1, 1, 1]]);
    assert_eq!(column.view().expand(&[4, 2, 3])?.strides(), [0, 1, 0]);
    assert!(column.view().expand(&[2, 0])?.to_vec()?.is_empty());
    assert_eq!(rows(&scalar.view().expand(&[1, 2])?), [[0, 0]]);
    for shape in [&[][..], &[2], &[3, 1], &[1, 1], &[0, 1], &[2, 1, 1], &[2; 9]] {
        assert_refused(column.view().expand(shape), Shape, "shape");
    }
    assert_refused(column.view().expand(&[2, usize::MAX]), ErrorKind::TooLarge, "shape");
    Ok(())
}

#[test]
fn bad_rearrangements_are_refused() -> Result<()> {
    let matrix = counting(&[2, 3])?;
    let view = || matrix.view();
    for axis in [2, usize::MAX] {
        assert_refused(view().slice(axis, 0..1), InvalidOption, "axis");
        assert_refused(view().step_by(axis, 1), InvalidOption, "axis");
        assert_refused(view().split_at(axis, 0), InvalidOption, "axis");
    }
    for (start, end) in [(0, 4), (2, 1), (usize::MAX, usize::MAX)] {
        assert_refused(view().slice(1, start..end), InvalidOption, "range");
    }
    for order in [&[0][..], &[0, 0], &[0, 1, 2], &[0, usize::MAX]] {
        assert_refused(view().permute(order), InvalidOption, "order");
    }
    assert_refused(view().step_by(0, 0), InvalidOption, "step");
    assert_refused(view().split_at(0, 3), InvalidOption, "index");
    assert_refused(view().reshape(&[5]), Shape, "shape");
    assert_refused(view().permute(&[1, 0])?.reshape(&[6]), ErrorKind::Layout, "view");
    Ok(())
}

#[test]
fn a_part_of_an_empty_view_is_an_empty_slice() -> Result<()> {
    // One step back from an empty slice's address is null, which no slice may have.
    let empty = View::<f32>::with_layout(Vec::new().leak(), Layout::strided(&[0, 2], &[1, -1])?)?;
    assert_eq!(empty.slice(1, 1..2)?.as_slice(), Some(&[][..]));
    Ok(())
}

#[test]
fn a_slice_takes_any_kind_of_range() -> Result<()> {
    let x = counting(&[4])?;
    assert_eq!(x.view().slice(0, 1..)?.to_vec()?, [1.0, 2.0, 3.0]);
    assert_eq!(x.view().slice(0, ..=1)?.to_vec()?, [0.0, 1.0]);
    assert_eq!(x.view().slice(0, ..)?, x.view());
    assert_refused(x.view().slice(0, 5..), InvalidOption, "range");
    assert_refused(x.view().slice(0, ..=usize::MAX), InvalidOption, "range");
    Ok(())
}

#[test]
fn iterators_go_in_row_major_order_whatever_the_strides() -> Result<()> {
    let mut x = counting(&[2, 1, 3, 4])?;
    let mut view = x.view_mut().permute(&[3, 1, 0, 2])?.step_by(0, -2)?.slice(3, 1..)?;
    assert!(view.iter().eq([7.0, 11.0, 19.0, 23.0, 5.0, 9.0, 17.0, 21.0]));
    view.iter_mut().enumerate().for_each(|(i, value)| *value = -(i as f32));
    *view.get_mut(&[0, 0, 0, 0]).unwrap() = -8.0;
    assert_eq!(view.get_mut(&[2, 0, 0, 0]), None);
    assert_eq!(x.to_vec()?[4..12], [4.0, -4.0, 6.0, -8.0, 8.0, -5.0, 10.0, -1.0]);
    assert!(Tensor::full(&[], 2.0f32)?.iter().eq([2.0]));
    assert_eq!(counting(&[3, 0])?.iter_mut().count(), 0);
    Ok(())
}
