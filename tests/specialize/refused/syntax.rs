use monokern::specialize;

specialize!(struct Layer = Pool<f32>(x: [1, 1, 8]));
specialize!(struct Shape = Linear<f32>(x: [2], weights: [2, 2]));
specialize!(struct Name = BatchNorm<f32>(x: [2, 2]).epsilon(0.1));
specialize!(struct Count = Conv<f32>(x: [1, 1, 8], weight: [1, 1, 3]).padding(1, 1));

fn main() {}
