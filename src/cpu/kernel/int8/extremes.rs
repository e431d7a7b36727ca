//! The range of some floats, from which dynamic quantization takes its scale.

use monokern_formulas::Arithmetic;
use monokern_macros::unroll;

use crate::cpu::simd::{Vector, load_some};

/// The vectors that are taken at a time, to hide the latency of a comparison.
const WAYS: usize = 4;

/// It requires the instruction set.
#[inline(always)]
pub(super) unsafe fn extremes<V: Vector<Scalar = f32>>(values: &[f32]) -> [f32; 2] {
    // SAFETY: each load stays in its piece, and the caller vouches for the instruction set.
    unsafe {
        let (mut states, mut pieces) =
            ([[V::zero(); 3]; WAYS], values.chunks_exact(WAYS * V::LANES));
        for piece in &mut pieces {
            unroll!(way < WAYS <= 4 {
                note(&mut states[way], V::load(piece.as_ptr().add(way * V::LANES)));
            });
        }
        for piece in pieces.remainder().chunks(V::LANES) {
            note(&mut states[0], load_some(piece.as_ptr(), piece.len()));
        }
        let [mut low, mut high, mut probe] = states[0];
        for state in &states[1..] {
            (low, high, probe) = (low.minimum(state[0]), high.maximum(state[1]), probe + state[2]);
        }
        let fold = |lanes: [f32; _], pick: fn(f32, f32) -> f32| lanes.into_iter().fold(0.0, pick);
        [
            fold(low.to_array(), f32::min) + probe.sum(),
            fold(high.to_array(), f32::max) + probe.sum(),
        ]
    }
}

/// The last of the three stays zero for as long as every value is finite.
#[inline(always)]
fn note<V: Arithmetic>([low, high, probe]: &mut [V; 3], value: V) {
    *low = V::select(value.lt(*low), value, *low);
    *high = high.at_least(value);
    *probe = value.mul_add(value.constant(0.0), *probe);
}
