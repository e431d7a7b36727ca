//! Multi-head attention and the encoder layer.

use monokern::nn::*;
use monokern::{Cpu, ErrorKind, Result, Tensor};

use crate::common::assert_refused;
use crate::support::{assert_close, disturb, noise, run, values};

/// For each of `norm_first`'s values: outputs 32 to 35 of PyTorch's layer after `torch.manual_seed(0)`, with a
/// causal mask and no dropout, on the sines of 0 to 47.
const PYTORCH: [[f64; 4]; 2] =
    [[0.83682, 0.775303, 0.419523, -0.68342], [0.770253, 0.53414, 0.337926, -0.310221]];

#[test]
fn an_encoder_layer_has_pytorchs_names_first_values_and_outputs() -> Result<()> {
    for (norm_first, expected) in [false, true].into_iter().zip(PYTORCH) {
        let mut layer =
            TransformerEncoderLayer::<f32>::new(8, 2, 16).norm_first(norm_first).causal(true);
        layer.initialize(&Cpu, 0)?;
        layer.eval();
        let y = run(&layer, &*Tensor::from_fn(&[2, 3, 8], |i| (i as f32).sin())?)?;
        assert_close(
            &*y.flatten(0)?.slice(0, 32..36)?,
            &*Tensor::from_vec(expected.to_vec(), &[4])?,
            1e-5,
            "y",
        );
        let names = Vec::from_iter(layer.state()?.names().map(str::to_owned)).join(" ");
        let expected = "linear1.bias linear1.weight linear2.bias linear2.weight norm1.bias norm1.weight norm2.bias \
                        norm2.weight self_attn.in_proj_bias self_attn.in_proj_weight self_attn.out_proj.bias \
                        self_attn.out_proj.weight";
        assert_eq!(names, expected);
    }
    Ok(())
}

#[test]
fn its_gradients_are_right_with_and_without_dropout() -> Result<()> {
    for (p, norm_first) in [(0.0, false), (0.2, true)] {
        let mut layer = TransformerEncoderLayer::new(8, 2, 16)
            .activation(Gelu::new())
            .dropout(p)
            .norm_first(norm_first);
        layer.initialize(&Cpu, 0)?;
        disturb(&mut layer);
        check_gradients(&layer, &noise(&[2, 5, 8], 0))?;
    }
    Ok(())
}

#[test]
fn stored_weights_are_masked_as_fused_ones_are() -> Result<()> {
    // The first query of the first sequence sees no key.
    let mask = Tensor::from_vec(vec![false, true, true, true, true, false], &[2, 1, 1, 3])?;
    let (x, mut cx) = (Activation::from(noise::<f64>(&[2, 3, 8], 0)), Context::new(&Cpu));
    let [fused, stored] = [0.0, 1e-15].map(|p| {
        let mut attention = MultiheadAttention::new(8, 4).causal(true).dropout(p);
        attention.initialize(&Cpu, 0)?;
        let own = attention.forward_masked(&x, Some(&mask), &mut cx)?;
        assert_close(
            &own,
            &*attention.forward_cross([&x; 3], Some(&mask), &mut cx)?,
            1e-13,
            "cross",
        );
        Ok::<_, monokern::Error>(own)
    });
    let (fused, stored) = (fused?, stored?);
    assert_close(&stored, &fused, 1e-13, "stored");
    assert_eq!(values(&fused)[..8], [0.0; 8]);
    Ok(())
}

#[test]
fn bad_sizes() {
    for (heads, shape, kind, argument) in [
        (3, [1, 2, 8], ErrorKind::InvalidOption, "num_heads"),
        (0, [1, 2, 8], ErrorKind::InvalidOption, "num_heads"),
        (2, [1, 2, 4], ErrorKind::Shape, "x"),
    ] {
        let mut attention = MultiheadAttention::<f32>::new(8, heads);
        attention.initialize(&Cpu, 0).unwrap();
        assert_refused(run(&attention, &noise(&shape, 0)), kind, argument);
    }
}
