monokern::specialize! {
    struct Channels = Conv<f32>(x: [1, 3, 8], weight: [4, 2, 3]);
    struct Kernel = Conv<f32>(x: [1, 1, 4, 4], weight: [1, 1, 3, 3]).dilation([1, 2]);
    struct Groups = Conv<f32>(x: [1, 4, 8], weight: [6, 2, 3]).stride(2).groups(3);
    struct Stride = Conv<f32>(x: [1, 1, 8], weight: [1, 1, 3]).stride([1, 1]).padding(1);
    struct Same = Conv<f32>(x: [1, 1, 8], weight: [1, 1, 3]).same_padding().stride(2);
    struct Empty = Linear<f32>(x: [0, 2], weight: [2, 2]);
    struct Features = Linear<f64>(x: [5], weight: [2, 4]);
    struct Eps = BatchNorm<f32>(x: [2, 2]).eps(-1.0);
    struct Single = BatchNorm<f32>(x: [1, 2, 1]).training(true);
    struct Long = BatchNorm<f32>(x: [5, 1, 1024, 1024]);
}

fn main() {}
