//! Products of computed matrices and softmaxes, in every layout and at sizes that take several blocks and tasks.

use fastrand::Rng;
use rayon::prelude::*;
use tenon::Precision;
use tenon_ir::*;

use crate::generator::Generator;
use crate::harness::Case;
use crate::{assert_covers, check_backend, instruction_sets};

/// Rows, depth and columns.
const SIZES: [[usize; 3]; 6] = [[50, 4, 131], [32, 700, 9], [1, 70, 67], [97, 33, 1], [7, 1, 20], [2, 3, 4200]];
const LAYOUTS: u64 = 4;

pub fn case(seed: u64) -> Case {
    Case::new(format!("product {seed}"), network(seed))
}

fn network(seed: u64) -> Graph {
    let [rows, depth, columns] = SIZES[(seed / LAYOUTS) as usize];
    let mut random = Rng::with_seed(seed);
    let batches = [0; 2].map(|_| [2, 3].map(|extent| if random.u8(..3) == 0 { 1 } else { extent }));
    let mut net = Generator::new(random, [2, 3, 1, (rows + columns) * depth]);
    let mut matrices = |operand: usize, first: usize, [height, width]: [usize; 2]| {
        let [outer, inner] = batches[operand];
        let ranges = [(0, outer), (0, inner), (0, 1), (first, height * width)];
        let ranges = ranges.map(|(start, len)| SliceRange::new(start, len));
        let elements = net.node(Op::Slice { ranges: ranges.into() }, &[net.pictures[0]])?;
        if seed >> operand & 1 == 0 {
            return net.reshape(elements, &[outer, inner, height, width]);
        }
        let transposed = net.reshape(elements, &[outer, inner, width, height])?;
        net.transpose(transposed, &[0, 1, 3, 2])
    };
    let operands = [matrices(0, 0, [rows, depth]).unwrap(), matrices(1, rows * depth, [depth, columns]).unwrap()];
    let product = net.node(Op::MatMul { transpose_b: false }, &operands).unwrap();
    let weights = net.node(Op::Softmax { axis: 3 }, &[product]).unwrap();
    net.graph.add_output("product", product);
    net.pictures.push(weights);
    net.finish()
}

#[test]
fn cpu_matches_the_reference_on_matrix_products() {
    let cases: Vec<_> = (0..SIZES.len() as u64 * LAYOUTS).into_par_iter().map(case).collect();
    for set in instruction_sets() {
        let tactics = check_backend(&*tenon_cpu::backend(Some(set)), Precision::Fp32, &cases);
        assert_covers(&tactics, &["matmul", "softmax"]);
    }
}
