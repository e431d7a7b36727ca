//! Functions of the elements at one index.

table! {
    /// An elementwise function. A parameter is one number, or one for each channel.
    pub enum Formula {
        /// Batch norm.
        Normalize(x; mean, scale, shift) = [(x - mean).mul_add(scale, shift)],
        /// Its gradient in training.
        NormGradient(dy, x; mean, scale, slope, shift) =
            [dy.mul_add(scale, (x - mean).mul_add(slope, shift))],
        /// `max(x, 0)`, which passes NaN on.
        Relu(x) = [V::select(x.lt(x.constant(0.0)), x.constant(0.0), x)],
        /// Its gradient.
        ReluGradient(dy, x) = [V::select(x.le(x.constant(0.0)), x.constant(0.0), dy)],
        /// The same with a slope below zero.
        PRelu(x; slope) = [x.if_positive(x, x * slope)],
        /// Its gradient.
        PReluGradient(dy, x; slope) = [x.if_positive(dy, dy * slope)],
        /// The sum of two tensors, each times a factor.
        WeightedSum(a, b; scale_a, scale_b) = [b.mul_add(scale_b, a * scale_a)],
    }
}

impl Formula {
    /// Whether it has one operand, so that a layer's epilogue can apply it.
    pub const fn is_unary(self) -> bool {
        self.inputs() + self.parameters() == 1
    }
}
