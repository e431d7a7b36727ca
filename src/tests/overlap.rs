//! The overlap checks agree with brute force.

use std::collections::HashSet;

use bytemuck::cast_slice;
use proptest::collection::vec;
use proptest::prelude::*;

use super::for_all;
use crate::device::Contents;
use crate::tensor::HostBuffer;
use crate::testing::array::unravel;
use crate::testing::random::Random;
use crate::{Cpu, Element, ErrorKind, Layout, Result, Tensor, TensorRef, View, ViewMut, f16};

/// The address of each byte of each element.
fn bytes<T: Element>(tensor: &TensorRef<T>) -> Vec<usize> {
    let element = |flat| {
        let index = unravel(tensor.shape(), flat);
        let offset = index.iter().zip(tensor.strides()).map(|(&i, stride)| i as isize * stride);
        let first = tensor.as_ptr().wrapping_offset(offset.sum()).addr();
        first..first + size_of::<T>()
    };
    (0..tensor.layout().len()).flat_map(element).collect()
}

fn share_a_byte<T: Element, U: Element>(a: &TensorRef<T>, b: &TensorRef<U>) -> bool {
    !HashSet::<_>::from_iter(bytes(a)).is_disjoint(&HashSet::from_iter(bytes(b)))
}

/// Layouts that span fewer than 256 elements.
fn any_layout() -> impl Strategy<Value = Layout> {
    let len = prop_oneof![20 => 1..=4usize, 1 => Just(0)];
    vec((len, -20..=20isize), 0..=4).prop_map(Layout::from_axes)
}

/// Slices, steps and permutes `view` at random.
fn rearranged<'a>(mut view: View<'a, f32>, random: &mut Random) -> Result<View<'a, f32>> {
    let mut order = Vec::from_iter(0..view.shape().len());
    for &axis in &order {
        let len = view.shape()[axis];
        let start = random.below(len.div_ceil(2));
        let end = len - random.below((len - start).div_ceil(2));
        view = view.slice(axis, start..end)?.step_by(axis, random.pick(&[1, 1, 2, 3, -1, -2]))?;
    }
    random.shuffle(&mut order);
    view.permute(&order)
}

#[test]
fn a_small_layout_is_writable_exactly_if_its_elements_are_distinct() {
    for_all(4000, any_layout(), |layout| {
        let mut data = [0.0f32; 256];
        let bytes = bytes(&View::with_layout(&data, layout).unwrap());
        let distinct = HashSet::<_>::from_iter(&bytes).len() == bytes.len();
        assert_eq!(ViewMut::with_layout(&mut data, layout).is_ok(), distinct);
    });
}

#[test]
fn views_of_any_strides_and_types_that_share_a_byte_are_never_proved_disjoint() {
    let memory = HostBuffer::new(4096, Contents::Zeros).unwrap();
    fn view<T: Element>(bytes: &[u8], (start, layout): (usize, Layout)) -> View<'_, T> {
        View::with_layout(&cast_slice(bytes)[start..], layout).unwrap()
    }
    let placed = || (0..40usize, any_layout());
    for_all(4000, (placed(), placed()), |(a, b)| {
        let wide = view::<f64>(memory.bytes(), a);
        let (alike, narrow) = (view::<f64>(memory.bytes(), b), view::<f16>(memory.bytes(), b));
        assert!(wide.may_overlap(&alike) || !share_a_byte(&wide, &alike));
        assert!(wide.may_overlap(&narrow) || !share_a_byte(&wide, &narrow));
        assert!(narrow.may_overlap(&wide) || !share_a_byte(&wide, &narrow));
    });
}

#[test]
fn rearranged_views_of_one_buffer_are_judged_exactly() {
    for_all(2000, (vec(1..=8usize, 1..=4), any::<u64>()), |(shape, seed)| {
        let (whole, mut random) = (Tensor::zeros(&shape).unwrap(), Random::new(seed));
        let [a, b] = [(); 2].map(|()| rearranged(whole.view(), &mut random).unwrap());
        assert_eq!(a.may_overlap(&b), share_a_byte(&a, &b), "{a:?} and {b:?}");
        assert!(Tensor::<f32>::zeros_on(&Cpu, *a.layout()).is_ok(), "{a:?}");
    });
}

#[test]
fn interleaved_parts_of_a_large_image_are_proved_disjoint() -> Result<()> {
    // The memory is never touched, so it costs nothing.
    let data = vec![0.0f32; 1 << 26];
    for shape in [[4, 64, 512, 512], [3, 67, 509, 511], [2, 3, 3001, 3000]] {
        for layout in [Layout::row_major(&shape)?, Layout::channels_last(&shape)?] {
            let whole = View::with_layout(&data, layout)?;
            for (axis, len) in shape.into_iter().enumerate() {
                let from = |start| whole.clone().slice(axis, start..len)?.step_by(axis, 2);
                let (even, odd) = (from(0)?, from(1)?);
                let (front, back) = whole.clone().split_at(axis, len / 2)?;
                assert!(!even.may_overlap(&odd), "{even:?} and {odd:?}");
                assert!(!front.may_overlap(&back), "{front:?} and {back:?}");
                assert!(even.may_overlap(&front) && back.may_overlap(&odd.permute(&[3, 1, 0, 2])?));
            }
        }
    }
    Ok(())
}

#[test]
fn a_hard_layout_is_refused_rather_than_searched() -> Result<()> {
    // These strides are so nearly equal that no bound prunes the 199⁸ differences between indices.
    let strides = [0, 1, 2, 3, 4, 5, 6, 7].map(|axis| (1 << 44) + 101isize.pow(axis) % 999_999_937);
    let layout = Layout::strided(&[100; 8], &strides)?;
    let refusal = Tensor::<f32>::zeros_on(&Cpu, layout).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Overlap);
    Ok(())
}
