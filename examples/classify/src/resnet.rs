//! The ResNets of torchvision and timm, under their names for the parameters.

use monokern::Element;
use monokern::nn::{
    BatchNorm2d, Conv2d, Flatten, GlobalAvgPool, Linear, MaxPool2d, Relu, Residual, Sequential,
    State,
};

pub const CLASSES: usize = 1000;

/// The ResNet that has the blocks named in `state`, if there are any. It has no values yet.
pub fn fitting<T: Element>(state: &State) -> Option<Sequential<T>> {
    let has = |name: &str| state.names().any(|entry| entry.ends_with(name));
    let depth =
        |stage| (0..).take_while(|i| has(&format!("layer{stage}.{i}.conv1.weight"))).count();
    let depths = [1, 2, 3, 4].map(depth);
    (!depths.contains(&0)).then(|| resnet(depths, has("layer1.0.conv3.weight")))
}

fn resnet<T: Element>(depths: [usize; 4], has_bottlenecks: bool) -> Sequential<T> {
    let mut channels = 64;
    let mut net = Sequential::new()
        .named("conv1", conv(3, channels, 7, 2))
        .named("bn1", BatchNorm2d::new(channels))
        .named("relu", Relu::new())
        .named("maxpool", MaxPool2d::new(3).stride(2).padding(1));
    for (stage, depth) in depths.into_iter().enumerate() {
        let width = 64 << stage;
        let blocks = (0..depth).map(|index| {
            let stride = if stage > 0 && index == 0 { 2 } else { 1 };
            if has_bottlenecks {
                block(&mut channels, &[(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)])
            } else {
                block(&mut channels, &[(width, 3, stride), (width, 3, 1)])
            }
        });
        net = net.named(format!("layer{}", stage + 1), Sequential::from_iter(blocks));
    }
    net.named("avgpool", GlobalAvgPool::new())
        .named("flatten", Flatten::new())
        .named("fc", Linear::new(channels, CLASSES))
}

/// A block on so many `channels`, which become those of its output. Each convolution is given as
/// its output channels, its kernel and its stride.
fn block<T: Element>(channels: &mut usize, convs: &[(usize, usize, usize)]) -> Residual<T> {
    let (inputs, mut body) = (*channels, Sequential::new());
    for (number, &(outputs, kernel, stride)) in (1..).zip(convs) {
        body = body
            .named(format!("conv{number}"), conv(*channels, outputs, kernel, stride))
            .named(format!("bn{number}"), BatchNorm2d::new(outputs));
        if number < convs.len() {
            body = body.named(format!("relu{number}"), Relu::new());
        }
        *channels = outputs;
    }
    let block = Residual::new(body).activation("relu", Relu::new());
    let stride = convs.iter().map(|&(.., stride)| stride).product();
    if stride == 1 && inputs == *channels {
        return block;
    }
    let projection = conv(inputs, *channels, 1, stride);
    block.shortcut(
        "downsample",
        Sequential::new().then(projection).then(BatchNorm2d::new(*channels)),
    )
}

fn conv<T: Element>(inputs: usize, outputs: usize, kernel: usize, stride: usize) -> Conv2d<T> {
    Conv2d::new(inputs, outputs, kernel).stride(stride).padding(kernel / 2).bias(false)
}
