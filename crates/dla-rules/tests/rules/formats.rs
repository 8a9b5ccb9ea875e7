//! The layouts of inputs and outputs.

use tenon_dla_rules::Chip::{Orin, Xavier};
use tenon_dla_rules::IoFormat::{self, *};
use tenon_dla_rules::Precision::{Fp16, Int8};

#[test]
fn sizes_include_the_padding_of_channels_and_rows() {
    for (format, shape, chip, precision, bytes, strides) in [
        (Chw16, [1, 3, 672, 672], Orin, Fp16, 14_450_688, [14_450_688, 14_450_688, 21_504, 32]),
        (Chw32, [2, 33, 2, 3], Orin, Int8, 768, [384, 192, 96, 32]),
        (DlaLinear, [1, 2, 2, 33], Xavier, Fp16, 512, [512, 256, 128, 2]),
        (DlaHwc4, [1, 3, 2, 5], Xavier, Int8, 64, [64, 64, 32, 4]),
        (DlaHwc4, [1, 3, 2, 5], Orin, Int8, 128, [128, 128, 64, 4]),
        (DlaHwc4, [1, 1, 2, 5], Orin, Fp16, 128, [128, 128, 64, 2]),
        (Chw4, [1, 3, 2, 5], Xavier, Fp16, 128, [128, 128, 64, 8]),
    ] {
        let binding = format.bind(shape, chip, precision);
        assert_eq!((binding.bytes, binding.strides), (bytes, strides), "{format:?} on {chip}");
    }
}

#[test]
fn packing_interleaves_channels_and_zeroes_the_rest() {
    let binding = DlaHwc4.bind([1, 3, 1, 2], Xavier, Int8);
    let packed = binding.pack(&[1, 2, 3, 4, 5, 6]).unwrap();
    assert_eq!(packed, [&[1, 3, 5, 0, 2, 4, 6, 0][..], &[0; 24]].concat());
    assert_eq!((binding.pack(&[1; 5]), binding.unpack(&packed[1..])), (None, None));

    let dense: Vec<_> = (0..2 * 17 * 3 * 5 * 2).map(|index| (index % 255 + 1) as u8).collect();
    for format in [Chw16, DlaLinear] {
        let binding = format.bind([2, 17, 3, 5], Orin, Fp16);
        let packed = binding.pack(&dense).unwrap();
        assert_eq!(packed.iter().filter(|&&byte| byte == 0).count(), binding.padding_bytes);
        assert_eq!(binding.unpack(&packed).unwrap(), dense);
    }
}

#[test]
fn picture_formats_depend_on_the_release_and_the_reader() {
    let choices = |target: &str, channels, groups| IoFormat::choices(target.parse().unwrap(), Fp16, channels, groups);
    assert_eq!(choices("xavier@8.0", 3, Some(1)), [Chw16, DlaLinear, DlaHwc4]);
    assert_eq!(choices("xavier@8.0", 2, Some(1)), [Chw16, DlaLinear]);
    assert_eq!(choices("xavier@8.0", 3, None), [Chw16, DlaLinear]);
    assert_eq!(choices("xavier@7.2", 4, Some(4)), [Chw16, Chw4]);
    assert_eq!(choices("xavier@7.2", 5, Some(1)), [Chw16]);
    assert_eq!(IoFormat::native(Int8), Chw32);
}
