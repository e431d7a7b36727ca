//! The descriptors' shape rules agree with the reference's.

use super::for_all;
use crate::testing::case::{LayerCase, with_descriptor};
use crate::testing::strategies;
use crate::tests::cases;

#[test]
fn layers() {
    for_all(2000, cases::layer(), |case| {
        let shapes = case.shapes();
        let y = with_descriptor!(&case, |layer| layer.output_shape(&shapes.x, &shapes.weight));
        assert_eq!(y, Ok(shapes.y));
    });
}

#[test]
fn pooling() {
    for_all(2000, strategies::avg_pool(), |case| {
        assert_eq!(case.descriptor().output_shape(&case.x_shape()), Ok(case.y_shape()));
    });
}

#[test]
fn unfolding() {
    for_all(2000, strategies::unfold(), |case| {
        let columns = case.descriptor().output_shape(&case.x_shape());
        assert_eq!(columns, Ok(case.y_shape()));
    });
}
