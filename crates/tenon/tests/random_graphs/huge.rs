//! Tensors beyond the last cache, which are fetched ahead and stored past the caches.

use std::io::Write;

use fastrand::Rng;
use tenon::{InstructionSet, Precision};
use tenon_ir::*;

use crate::generator::{Generator, padded};
use crate::harness::Case;
use crate::instruction_sets;

/// The input and each picture of 16 channels take just over 16 MiB, and have an odd number of rows.
fn network() -> Graph {
    let (mut generator, size) = (Generator::new(Rng::with_seed(1), [1, 3, 1025, 1367]), [513, 513]);
    let (x, point) = (generator.pictures[0], Window::new([1, 1]));
    let fine = generator.rectified(x, Window { stride: [2, 3], pad_after: [0, 170], ..point }, 1, 16);
    let filtered = generator.rectified(fine, padded(3), 16, 16);
    let product = generator.node(Op::Binary(Binary::Mul), &[fine, filtered]).unwrap();
    let halving = Pool { kind: PoolKind::Max, window: Window { stride: [2; 2], ..Window::new([2; 2]) }, ceil: true };
    let coarse = generator.node(Op::Pool(halving), &[product]).unwrap();
    let resize = Resize { size, scale: [2.0; 2], mapping: Mapping::Asymmetric, filter: Filter::Floor };
    let resized = generator.node(Op::Resize(resize), &[coarse]).unwrap();
    let sum = generator.node(Op::Binary(Binary::Add), &[product, resized]).unwrap();
    let mixed = generator.filtered(sum, point, 1, 16).unwrap();
    let with_residual = generator.node(Op::Binary(Binary::Add), &[mixed, fine]).unwrap();
    let y = generator.rectified(with_residual, point, 1, 1);
    generator.pictures.push(y);
    generator.finish()
}

#[test]
fn cpu_matches_the_reference_on_huge_tensors() {
    if !instruction_sets().contains(&InstructionSet::Avx512) {
        return writeln!(std::io::stderr(), "SKIPPED stores past the caches: they need AVX-512").unwrap();
    }
    let (case, backend) = (Case::new("huge".into(), network()), tenon_cpu::backend(None));
    case.check_rounds(&*backend, Precision::Fp32, &case.plan(&*backend, Precision::Fp32), |_| 0..1);
}
