//! From an image file to a network's input.

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use image::imageops::{self, FilterType};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage, Rgba};
use monokern::Tensor;

const SIDE: u32 = 224;
/// The share of the shorter side that is kept, as when timm's ResNets were evaluated.
const CROP: f64 = 0.95;
/// ImageNet's statistics of red, green and blue.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// Room for any camera's photograph, but not for whatever size a damaged header claims.
const MOST_BYTES: u64 = 4 << 30;

/// The middle of a PNG or JPEG image, upright, on white, and 224 pixels square.
pub fn decode(file: &[u8]) -> Result<RgbImage> {
    let format = image::guess_format(file).ok().context("it is not a PNG or JPEG image")?;
    ensure!(format.reading_enabled(), "it is a {format:?} image: convert it to PNG or JPEG");
    ensure!(format != ImageFormat::Jpeg || is_whole_jpeg(file), "the JPEG image is truncated");
    let (mut reader, mut limits) =
        (ImageReader::with_format(Cursor::new(file), format), Limits::default());
    limits.max_alloc = Some(MOST_BYTES);
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    // Viewers ignore a damaged EXIF block too.
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);

    let (width, height) = (image.width(), image.height());
    if (width, height) == (SIDE, SIDE) {
        return Ok(on_white(image));
    }
    let side = (f64::from(width.min(height)) * CROP).ceil() as u32;
    let middle = image.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    Ok(imageops::resize(&on_white(middle), SIDE, SIDE, FilterType::CatmullRom))
}

/// A batch of one normalized image.
pub fn normalize(image: &RgbImage) -> monokern::Result<Tensor<f32>> {
    let (width, height) = (image.width() as usize, image.height() as usize);
    let pixels = Tensor::from_fn(&[1, height, width, 3], |i| {
        (f32::from(image.as_raw()[i]) / 255.0 - MEAN[i % 3]) / DEVIATION[i % 3]
    })?;
    pixels.view().permute(&[0, 3, 1, 2])?.to_channels_last()
}

fn on_white(image: DynamicImage) -> RgbImage {
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let Rgba([colour @ .., alpha]) = *image.get_pixel(x, y);
        Rgb(colour
            .map(|value| 255 - (f32::from(255 - value) * f32::from(alpha) / 255.0).round() as u8))
    })
}

/// Whether the image has its end marker. The decoder would fill in what is missing with grey.
fn is_whole_jpeg(mut file: &[u8]) -> bool {
    const END: u8 = 0xd9;
    loop {
        file = match file {
            [0xff, END, ..] => return true,
            // A segment that has a length is skipped whole, since it may hold a thumbnail.
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                file.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default()
            }
            [_, rest @ ..] => rest,
            [] => return false,
        };
    }
}

#[cfg(test)]
mod tests {
    use image::codecs::jpeg::JpegEncoder;
    use image::{ImageEncoder, RgbaImage};

    use super::*;

    const CAT: &[u8] = include_bytes!("../data/cat.png");

    fn cat() -> DynamicImage {
        image::load_from_memory(CAT).unwrap()
    }

    fn encode(image: &DynamicImage, format: ImageFormat) -> Vec<u8> {
        let mut file = Cursor::new(Vec::new());
        image.write_to(&mut file, format).unwrap();
        file.into_inner()
    }

    fn through_png(image: impl Into<DynamicImage>) -> RgbImage {
        decode(&encode(&image.into(), ImageFormat::Png)).unwrap()
    }

    /// The mean difference, in levels of 255.
    fn distance(a: &RgbImage, b: &RgbImage) -> f64 {
        assert_eq!(a.dimensions(), b.dimensions());
        a.iter().zip(b.iter()).map(|(a, b)| f64::from(a.abs_diff(*b))).sum::<f64>() / a.len() as f64
    }

    #[test]
    fn an_image_of_the_right_size_is_used_as_it_is() {
        let pixels = cat().to_rgb8();
        assert!(decode(CAT).unwrap() == pixels);
        assert!(through_png(cat().to_rgba8()) == pixels);
        assert!(through_png(cat().to_rgb16()) == pixels);
    }

    #[test]
    fn grey_fills_the_three_channels() {
        let expected = DynamicImage::from(cat().to_luma8()).to_rgb8();
        assert!(through_png(cat().to_luma8()) == expected);
        assert!(through_png(DynamicImage::from(cat().to_luma8()).to_luma_alpha8()) == expected);
    }

    #[test]
    fn white_shows_through_alpha() {
        for (alpha, expected) in [(0, [255; 3]), (51, [204, 224, 255]), (255, [0, 100, 255])] {
            let image = through_png(RgbaImage::from_pixel(30, 20, Rgba([0, 100, 255, alpha])));
            assert!(image.pixels().all(|pixel| pixel.0 == expected), "alpha {alpha}");
        }
    }

    #[test]
    fn any_size_gives_its_middle() {
        for (width, height) in [(1, 1), (3000, 2), (2, 3000), (640, 480), (225, 224)] {
            let is_near =
                |position: u32, len: u32| position.abs_diff(len / 2) <= width.min(height) / 2 + 1;
            let colour =
                |x, y| Rgb([if is_near(x, width) && is_near(y, height) { 200u8 } else { 0 }; 3]);
            let image = through_png(RgbImage::from_fn(width, height, colour));
            assert_eq!(distance(&image, &RgbImage::from_pixel(SIDE, SIDE, Rgb([200; 3]))), 0.0);
        }
    }

    #[test]
    fn exif_turns_a_photo_upright() {
        let cat = cat();
        for (orientation, stored) in [(3, cat.rotate180()), (6, cat.rotate270()), (2, cat.fliph())]
        {
            let mut exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0".to_vec();
            exif.extend([orientation, 0, 0, 0, 0, 0, 0, 0]);
            let mut file = Vec::new();
            let mut encoder = JpegEncoder::new_with_quality(&mut file, 95);
            encoder.set_exif_metadata(exif).unwrap();
            stored.write_with_encoder(encoder).unwrap();
            assert!(distance(&decode(&file).unwrap(), &cat.to_rgb8()) < 3.0, "{orientation}");
        }
    }

    #[test]
    fn other_files_are_refused() {
        let jpeg = encode(&cat(), ImageFormat::Jpeg);
        assert!(decode(&[&jpeg[..], b"a trailer, as some phones add"].concat()).is_ok());
        for (file, message) in [
            (&b""[..], "not a PNG or JPEG"),
            (b"GIF89a", "Gif image"),
            (&jpeg[..jpeg.len() / 2], "truncated"),
            (&CAT[..CAT.len() / 2], "end of file"),
        ] {
            let error = decode(file).map(drop).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
