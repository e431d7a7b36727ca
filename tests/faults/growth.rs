//! Scratch stays in proportion to the tensors. `cargo bench --bench scaling` shows the same of time.

use monokern::{Backend, Conv, Layout, Result};

type DenseLayout = fn(&[usize]) -> Result<Layout>;

const DENSE_LAYOUTS: [DenseLayout; 2] = [Layout::row_major, Layout::channels_last];

on_each_backend!(a_large_kernel_needs_no_patch_matrix, scratch_grows_no_faster_than_the_input);

/// The most scratch that any pass needs, and the bytes of `x`, the weight and `y` together.
fn bytes(
    device: &impl Backend,
    conv: Conv,
    x: Layout,
    weight: &[usize],
    dense: DenseLayout,
) -> Result<[usize; 2]> {
    let (y, weight) = (dense(&conv.output_shape(x.shape(), weight)?)?, dense(weight)?);
    let forward = conv.plan_forward::<f32, _>(device, &x, &weight, &y)?.scratch_size(1);
    let input = conv.plan_backward_input::<f32, _>(device, &y, &weight, &x)?.scratch_size(1);
    let params = conv.plan_backward_params::<f32, _>(device, &x, &y, &weight)?.scratch_size(1);
    Ok([forward.max(input).max(params), size_of::<f32>() * (x.len() + weight.len() + y.len())])
}

fn a_large_kernel_needs_no_patch_matrix(device: &impl Backend) -> Result<()> {
    let same = Conv::new().same_padding();
    let layers: [(Conv, &[usize], &[usize]); _] = [
        (same, &[1, 1, 4096, 4096], &[1, 1, 255, 255]),
        (same, &[1, 3, 2048, 2048], &[16, 3, 101, 101]),
        (same.groups(32), &[1, 32, 1024, 1024], &[32, 1, 51, 51]),
        (same, &[1, 2, 256, 256, 256], &[2, 2, 31, 31, 31]),
        (same, &[1, 8, 1 << 22], &[8, 8, 1 << 14]),
        (Conv::new().transposed(true).stride(4), &[1, 16, 512, 512], &[16, 16, 64, 64]),
    ];
    for (dense, (conv, x, weight)) in
        DENSE_LAYOUTS.into_iter().flat_map(|dense| layers.map(|it| (dense, it)))
    {
        let [scratch, tensors] = bytes(device, conv, dense(x)?, weight, dense)?;
        // A GPU may copy an input, with its channels padded to a vector.
        assert!(scratch <= 3 * tensors, "{scratch} bytes for {tensors}: {x:?} by {weight:?}");
    }
    Ok(())
}

fn scratch_grows_no_faster_than_the_input(device: &impl Backend) -> Result<()> {
    let padded = Conv::new().padding(1);
    let layers = [
        (Conv::new().stride(2).padding(3), [32, 3, 224, 224], [64, 3, 7, 7]),
        (padded, [32, 64, 56, 56], [64, 64, 3, 3]),
        (padded, [32, 512, 7, 7], [512, 512, 3, 3]),
        (Conv::new(), [32, 1024, 14, 14], [256, 1024, 1, 1]),
        (padded.groups(144), [32, 144, 56, 56], [144, 1, 3, 3]),
    ];
    for (dense, (conv, x, weight)) in
        DENSE_LAYOUTS.into_iter().flat_map(|dense| layers.map(|it| (dense, it)))
    {
        let [usual, tensors] = bytes(device, conv, dense(&x)?, &weight, dense)?;
        for axis in [0, 2, 3] {
            let mut larger = x;
            larger[axis] *= 10;
            let [scratch, _] = bytes(device, conv, dense(&larger)?, &weight, dense)?;
            // Another path may win, and copy an input where the first did not.
            assert!(
                scratch <= 10 * (usual + tensors),
                "{usual} bytes, then {scratch} for {larger:?}"
            );
        }
    }
    Ok(())
}
