use std::fs;

use image::codecs::png::PngEncoder;
use image::{DynamicImage, GrayImage, ImageBuffer, ImageEncoder, Luma, RgbImage, RgbaImage};
use tempfile::NamedTempFile;
use tenon_formats::pictures::{Channels, Preprocess, Resize, picture_size, read_picture, write_mask};
use tenon_ir::{DType, Result, Tensor, TensorType};

fn blank() -> NamedTempFile {
    NamedTempFile::with_suffix(".png").unwrap()
}

fn png(picture: impl Into<DynamicImage>) -> NamedTempFile {
    let file = blank();
    picture.into().save(file.path()).unwrap();
    file
}

fn grey_row(levels: &[u8]) -> NamedTempFile {
    png(GrayImage::from_raw(levels.len() as u32, 1, levels.into()).unwrap())
}

fn read(file: &NamedTempFile, shape: &[usize], preprocess: &Preprocess) -> Result<Vec<f32>> {
    read_picture(file.path(), &TensorType::new(DType::F32, shape), preprocess).map(|tensor| tensor.to_f32().into())
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(cause) && text.contains("help:"), "{text}");
}

#[test]
fn layouts_channel_order_mean_and_scale() {
    let (file, plain) = (png(RgbImage::from_raw(2, 1, vec![1, 2, 3, 4, 5, 6]).unwrap()), Preprocess::default());
    assert_eq!(read(&file, &[2, 3, 1, 2], &plain).unwrap(), [1., 4., 2., 5., 3., 6.].repeat(2));
    assert_eq!(read(&file, &[1, 2, 2, 3], &plain).unwrap(), [1., 2., 3., 4., 5., 6.].repeat(2));
    assert!((read(&file, &[1, 1, 1, 2], &plain).unwrap()[0] - 1.815).abs() < 1e-5);
    let caffe = Preprocess { bgr: true, mean: vec![3., 0., 1.], scale: vec![2.], ..plain.clone() };
    assert_eq!(read(&file, &[1, 3, 1, 2], &caffe).unwrap(), [0., 6., 4., 10., 0., 6.]);
    assert_fails(read(&file, &[1, 1, 1, 2], &caffe), "the mean has 3 numbers");
    assert_fails(read(&file, &[1, 784], &plain), "not a picture");
}

#[test]
fn integers_round_and_saturate() {
    let preprocess = Preprocess { mean: vec![10.4], scale: vec![2.], ..Default::default() };
    let tensor = read_picture(grey_row(&[0, 20, 200]).path(), &TensorType::new(DType::U8, [1, 1, 3]), &preprocess);
    assert_eq!(tensor.unwrap().bytes(), [0, 19, 255]);
}

#[test]
fn resizing() {
    let file = grey_row(&[0, 40, 80, 200]);
    let resized = |resize, [height, width]: [usize; 2]| {
        read(&file, &[1, 1, height, width], &Preprocess { resize, ..Default::default() })
    };
    assert_eq!(resized(Resize::Stretch, [1, 8]).unwrap(), [0., 10., 30., 50., 70., 110., 170., 200.]);
    assert_eq!(resized(Resize::Stretch, [1, 1]).unwrap(), [60.]);
    assert_eq!(resized(Resize::Crop, [1, 2]).unwrap(), [40., 80.]);
    assert_eq!(resized(Resize::Letterbox, [3, 2]).unwrap(), [114., 114., 20., 140., 114., 114.]);
    assert_eq!(resized(Resize::None, [1, 4]).unwrap(), [0., 40., 80., 200.]);
    assert_fails(resized(Resize::None, [2, 2]), "is 1x4");
}

#[test]
fn grey_alpha_and_sixteen_bits() {
    let pixel = |file| read(&file, &[1, 3, 1, 1], &Preprocess::default()).unwrap();
    assert_eq!(pixel(grey_row(&[7])), [7.; 3]);
    assert_eq!(pixel(png(RgbaImage::from_raw(1, 1, vec![1, 2, 3, 0]).unwrap())), [1., 2., 3.]);
    assert_eq!(pixel(png(ImageBuffer::from_pixel(1, 1, Luma([1000u16])))), [1000. / 257.; 3]);
}

#[test]
fn pictures_are_turned_upright() {
    // A TIFF header and one entry: orientation 6, a quarter turn clockwise.
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    let file = blank();
    let mut encoder = PngEncoder::new(file.as_file());
    encoder.set_exif_metadata(exif.into()).unwrap();
    encoder.write_image(&[1, 2, 3, 4, 5, 6], 3, 2, image::ExtendedColorType::L8).unwrap();
    assert_eq!(picture_size(file.path()).unwrap(), [3, 2]);
    assert_eq!(read(&file, &[1, 1, 3, 2], &Preprocess::default()).unwrap(), [4., 1., 5., 2., 6., 3.]);
}

#[test]
fn damaged_pictures_are_explained() {
    let whole = fs::read(grey_row(&[1, 2, 3])).unwrap();
    for bytes in [&whole[..0], &whole[..whole.len() - 20], b"P6 2000 2000 255 x", b"P5 0 0 255 "] {
        let file = blank();
        fs::write(&file, bytes).unwrap();
        assert_fails(read(&file, &[1, 3, 2, 2], &Preprocess::default()), "cannot be read as a picture");
    }
    let file = blank();
    fs::write(&file, b"P6 2000000 2000000 255 x").unwrap();
    assert_fails(read(&file, &[1, 3, 2, 2], &Preprocess::default()), "the limit of 200M pixels");
}

#[test]
fn a_mask_is_enlarged_and_coloured() {
    let (file, scores) = (blank(), Tensor::new(&[1, 3, 1, 2], vec![5f32, 0., 5., 1., 0., 2.]).unwrap());
    assert_eq!(write_mask(file.path(), &scores, Channels::First, Some([2, 4])).unwrap(), [(0, 0.5), (2, 0.5)]);
    let row = [[0, 0, 0], [0, 0, 0], [0, 128, 0], [0, 128, 0]].concat();
    assert_eq!(image::open(file.path()).unwrap().into_rgb8(), RgbImage::from_raw(4, 2, row.repeat(2)).unwrap());
}

#[test]
fn one_channel_is_thresholded_or_holds_classes() {
    let file = blank();
    let mask = |values: [f32; 4], dtype| {
        write_mask(file.path(), &Tensor::new(&[1, 1, 2, 2], values.into()).unwrap().cast(dtype), Channels::First, None)
    };
    assert_eq!(mask([0., 0.2, 0.4, 0.9], DType::F32).unwrap(), [(0, 0.75), (1, 0.25)]);
    assert_eq!(mask([-1., 0.2, 0.4, 0.9], DType::F32).unwrap(), [(0, 0.25), (1, 0.75)]);
    assert_eq!(mask([7., 7., 7., 300.], DType::I64).unwrap(), [(7, 0.75), (300, 0.25)]);
    assert_fails(mask([0., 0., 0., -1.], DType::I64), "-1 is not a class");
    assert_fails(mask([0., 0., 0., f32::NAN], DType::F32), "NaN");
    assert_fails(
        write_mask(file.path(), &Tensor::new(&[1, 2], vec![0f32; 2]).unwrap(), Channels::First, None),
        "the scores are 1x2",
    );
    let scores = Tensor::new(&[2, 2], vec![0f32; 4]).unwrap();
    assert_fails(write_mask(&file.path().with_extension("txt"), &scores, Channels::First, None), ".png");
}

#[test]
fn the_classes_are_on_the_side_that_leaves_the_picture() {
    use Channels::{First, Last};
    let order = |input: &[usize], scores: &[usize]| {
        Channels::of_scores(&TensorType::new(DType::F32, scores), &[TensorType::new(DType::F32, input)])
    };
    let cases: [(&[usize], &[usize], _); 9] = [
        (&[1, 256, 256, 3], &[1, 256, 256, 3], Last),
        (&[1, 3, 360, 480], &[1, 45, 60, 12], Last),
        (&[1, 513, 513, 3], &[1, 21, 65, 65], First),
        (&[1, 3, 512, 512], &[1, 150, 128, 128], First),
        (&[1, 3, 500, 356], &[1, 21, 63, 45], First),
        (&[1, 64, 64, 6], &[1, 64, 64, 6], Last),
        (&[64, 48, 3], &[64, 48, 5], Last),
        (&[1, 100], &[1, 8, 8, 1], Last),
        (&[1, 100], &[1, 8, 8], First),
    ];
    for (input, scores, expected) in cases {
        assert_eq!(order(input, scores).unwrap(), expected, "{input:?} to {scores:?}");
    }
    assert_fails(order(&[1, 3, 256, 256], &[1, 32, 32, 32]), "--mask-channels");
    assert_fails(order(&[1, 3, 500, 356], &[1, 21, 16, 12]), "--mask-channels");
    assert_fails(order(&[1, 100], &[1, 4, 8, 8]), "--mask-channels");
}

#[test]
fn a_jpeg_must_be_whole() {
    let colour = RgbImage::from_fn(40, 24, |x, y| image::Rgb([x * 6, y * 10, x * y].map(|level| level as u8)));
    for picture in [DynamicImage::from(colour.clone()), DynamicImage::from(colour).grayscale()] {
        let file = NamedTempFile::with_suffix(".jpg").unwrap();
        picture.save(file.path()).unwrap();
        let (whole, lenient) = (fs::read(&file).unwrap(), image::open(file.path()).unwrap().into_rgb8());
        let pixels = |bytes: &[u8]| {
            fs::write(&file, bytes).unwrap();
            read(&file, &[1, 24, 40, 3], &Preprocess::default())
        };
        let expected: Vec<_> = lenient.iter().map(|&level| f32::from(level)).collect();
        // Cameras leave padding after the first header, which is 20 bytes here, and data after the end.
        for bytes in [whole.clone(), [&whole[..20], &[0; 8], &whole[20..], b"trailer"].concat()] {
            assert_eq!(pixels(&bytes).unwrap(), expected);
        }
        for length in (0..whole.len() - 8).step_by(7) {
            assert_fails(pixels(&whole[..length]), "cannot be read as a picture");
        }
    }
}
