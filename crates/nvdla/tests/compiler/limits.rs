//! Rules of the hardware's manual and test benches that change no result in the simulator.

use tenon_loadable::{OperandMode, Work};

use crate::harness::decode;
use crate::rewrites::{compiled, conv, convolutions};

#[test]
fn the_operands_of_a_single_pixel_are_read_by_channel() {
    // The second part of each sum is added to the first.
    let [_, rest @ ..] = conv("pixel", [8300, 1, 1], 5, [1, 1], "");
    for one in rest {
        let stages = decode(&one).operations.into_iter().filter_map(|operation| match operation.work {
            Work::Sdp(op, _) => Some(op.x2).filter(|stage| stage.reads_memory()),
            _ => None,
        });
        let modes: Vec<_> = stages.map(|stage| stage.mode).collect();
        assert!(!modes.is_empty() && modes.iter().all(|&mode| mode == OperandMode::PerChannel), "{modes:?}");
    }
}

#[test]
fn a_streamed_group_of_kernels_leaves_64_bytes_spare() {
    let [.., small] = conv("spare", [8191, 1, 1], 32, [1, 1], "");
    // Eight kernels end 8 bytes short of 16 banks.
    assert_eq!(Vec::from_iter(convolutions(&small).iter().map(|op| op.weight_bank)), [17]);
}

#[test]
fn the_ends_of_cdps_tables_are_extended_with_their_sign() {
    let all = compiled("ends", &["%x = input : f32[1,9,2,2]", "%y = lrn(size:5,alpha:0.0001,beta:0.75,bias:1) %x"]);
    assert_eq!(decode(&all[0]).luts[0].le_start >> 31, u64::MAX >> 31);
    assert!(all[1..].iter().all(|one| decode(one).luts[0].le_end == (1 << 21) - 1));
}
