//! Windows of NaN or −∞, windows that overhang, and windows that overlap.

use monokern::{AvgPool, Backend, Cpu, Element, MaxPool, Result, Tensor};

use crate::{assert_holds, in_each_type, tensor};

const NAN: f64 = f64::NAN;
const LOWEST: f64 = f64::NEG_INFINITY;

on_each_backend!(
    a_maximum_passes_nan_on_and_may_be_negative_infinity,
    an_index_out_of_range_gives_no_gradient,
    a_wide_average_forgets_what_has_left_its_window,
    no_window_starts_in_the_padding,
    an_overhanging_window_divides_by_what_it_covers,
    overlapping_windows_give_the_same_bits_on_every_run,
);

fn a_maximum_passes_nan_on_and_may_be_negative_infinity(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D) -> Result<()> {
        // With the padding, the windows are (−∞), (NaN, 5), (5, NaN), (−∞, −∞) and (−∞).
        let x = tensor::<T, D>(
            device,
            &[1, 1, 8],
            &[LOWEST, NAN, 5.0, 5.0, NAN, LOWEST, LOWEST, LOWEST],
        )?;
        let (pool, dy) =
            (MaxPool::new(2).padding(1), tensor(device, &[1, 1, 5], &[1.0, 2.0, 3.0, 4.0, 5.0])?);
        assert_holds(&pool.forward(&x)?, &[LOWEST, NAN, NAN, LOWEST, LOWEST]);
        // Each window's gradient goes to a pixel of its own, and none to the padding.
        assert_holds(&pool.backward(&x, &dy)?, &[1.0, 2.0, 0.0, 0.0, 3.0, 4.0, 0.0, 5.0]);
        assert_eq!(pool.forward_with_indices(&x)?.1.to_vec()?, [0, 1, 4, 5, 7]);
        Ok(())
    }
    in_each_type!(test(device))
}

fn an_index_out_of_range_gives_no_gradient(device: &impl Backend) -> Result<()> {
    let (pool, dy) = (MaxPool::new(2), tensor::<f32, _>(device, &[1, 2, 3], &[1.0; 6])?);
    // Some would name a pixel of the other channel, or a right one if they were cut to 32 bits.
    let indices = vec![6, (1 << 32) + 2, 5, -1, i64::MIN, i64::MAX];
    let indices = Tensor::from_vec(indices, &[1, 2, 3])?.to_device(device)?;
    let dx = pool.backward_with_indices(&dy, &indices, &[1, 2, 6])?;
    assert_holds(&dx, &Vec::from_iter((0..12).map(|i| f64::from(i == 5))));

    let error =
        pool.backward_with_indices(&dy, &*indices.view().slice(2, 1..)?, &[1, 2, 6]).unwrap_err();
    assert_eq!((error.kind(), error.argument()), (monokern::ErrorKind::Shape, "indices"));
    Ok(())
}

/// A running sum would keep the rounding errors of a huge value, or turn an infinite one into NaN.
fn a_wide_average_forgets_what_has_left_its_window(device: &impl Backend) -> Result<()> {
    for outlier in [2f64.powi(100), f64::INFINITY] {
        let x = Vec::from_iter((0..400).map(|i| if i == 100 { outlier } else { 1.0 }));
        let y = AvgPool::new(32).stride(1).forward(&tensor::<f32, _>(device, &[1, 1, 400], &x)?)?;
        let average = |i| if (69..=100).contains(&i) { outlier / 32.0 } else { 1.0 };
        assert_holds(&y, &Vec::from_iter((0..369).map(average)));
    }
    Ok(())
}

fn no_window_starts_in_the_padding(device: &impl Backend) -> Result<()> {
    // Rounding up alone would add a third window, at the padding after the last pixel.
    let x = tensor::<f32, _>(device, &[1, 1, 3], &[-2.0, -4.0, -8.0])?;
    assert_holds(&MaxPool::new(2).padding(1).ceil_mode(true).forward(&x)?, &[-2.0, -4.0]);
    assert_holds(&AvgPool::new(2).padding(1).ceil_mode(true).forward(&x)?, &[-1.0, -6.0]);
    // Or one past the end of an image that has no padding.
    assert_holds(&MaxPool::new(1).stride(3).ceil_mode(true).forward(&x)?, &[-2.0]);
    Ok(())
}

fn an_overhanging_window_divides_by_what_it_covers(device: &impl Backend) -> Result<()> {
    // The last window has a pixel, a zero of the padding, and a tap beyond both.
    let pool = AvgPool::new(3).stride(2).padding(1).ceil_mode(true);
    let x = tensor::<f32, _>(device, &[1, 1, 4], &[3.0, 9.0, 12.0, 6.0])?;
    let dy = tensor::<f32, _>(device, &[1, 1, 3], &[6.0; 3])?;
    for (pool, y, dx) in [
        (pool, [4.0, 9.0, 3.0], [2.0, 4.0, 2.0, 5.0]),
        (pool.count_include_pad(false), [6.0, 9.0, 6.0], [3.0, 5.0, 2.0, 8.0]),
        (pool.divisor_override(2), [6.0, 13.5, 3.0], [3.0, 6.0, 3.0, 6.0]),
    ] {
        assert_holds(&pool.forward(&x)?, &y);
        assert_holds(&pool.backward(&dy, x.shape())?, &dx);
    }
    Ok(())
}

fn overlapping_windows_give_the_same_bits_on_every_run(device: &impl Backend) -> Result<()> {
    let noise = |rate: f32| {
        Tensor::from_fn(&[2, 8, 32, 32], |i| (rate * i as f32).sin())?.to_device(device)
    };
    let (x, dy) = (noise(1.0)?, noise(0.7)?);
    let gradients = || {
        let of_maximum = MaxPool::new(5).stride(1).padding(2).backward(&x, &dy)?;
        let of_average = AvgPool::new(5).stride(1).padding(2).backward(&dy, x.shape())?;
        Ok([of_maximum.to_vec()?, of_average.to_vec()?].concat())
    };
    let first: Result<Vec<f32>> = gradients();
    for threads in [1, 2, 5] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert!(first.is_ok() && pool.install(gradients) == first, "on {threads} threads");
    }
    Ok(())
}

#[test]
fn a_winner_is_found_among_more_pixels_than_f32_counts() -> Result<()> {
    const SIDE: usize = 4100;
    let winner = SIDE * SIDE - 3;
    let x = Tensor::from_fn(&[1, 1, SIDE, SIDE], |i| f32::from(i == winner))?;
    let dx = MaxPool::new(SIDE).backward(&x, &crate::full(&Cpu, &[1, 1, 1, 1], 1.0)?)?;
    assert!(dx.as_slice() == x.as_slice());
    Ok(())
}

#[test]
fn a_long_average_of_one_value_is_that_value() -> Result<()> {
    for (channels, kernel) in [(1, 600), (17, 600), (40, 900), (17, 4000)] {
        let x = Tensor::full(&[1, channels, 3 * kernel], 0.7f32)?;
        for x in [x.to_channels_last()?, x] {
            let y = AvgPool::new(kernel).stride(kernel / 2).forward(&x)?;
            assert!(y.iter().all(|y| (y - 0.7).abs() < 8.0 * f32::EPSILON), "{y:?}");
        }
    }
    Ok(())
}
