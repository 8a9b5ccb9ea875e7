//! The Caffe models in `nvdla/compiled` of the folder that `TENON_DATA` names, against their float results.

use std::io::{self, Write};
use std::path::Path;
use std::{env, fs};

use tenon_formats::ImportOptions;
use tenon_ir::Tensor;

use crate::harness::{Scales, TARGETS, compile, distance, largest, length, simulate};

fn floats(path: &Path) -> Vec<f32> {
    fs::read(path).unwrap().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

#[test]
fn every_model_with_a_reference_matches_it() {
    let Some(data) = env::var_os("TENON_DATA") else {
        // Unlike `eprintln!`, this is not captured.
        _ = writeln!(io::stderr(), "skipped: the NVDLA models need TENON_DATA");
        return;
    };
    let models = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(data).join("nvdla/compiled"));
    let folders =
        models.unwrap().map(|entry| entry.unwrap().path()).filter(|own| own.join("float_reference.f32").exists());
    let mut errors = [const { Vec::new() }; TARGETS.len()];
    for folder in folders {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let weights = Some(folder.join("net.caffemodel")).filter(|weights| weights.exists());
        let graph =
            tenon_formats::import(&folder.join("net.prototxt"), &ImportOptions { weights, ..Default::default() })
                .unwrap();
        let input = Tensor::new(graph.shape(graph.inputs[0]), floats(&folder.join("input.f32"))).unwrap();
        let expected = floats(&folder.join("float_reference.f32"));
        let table = Some(folder.join("calib.json"))
            .filter(|table| table.exists())
            .map(|table| tenon_quant::Scales::load(table).unwrap());
        let scales: Option<Scales> = table.map(|table| table.iter().map(|(name, step)| (name.into(), step)).collect());
        for ((config, is_integer), errors) in
            TARGETS.into_iter().zip(&mut errors).filter(|((_, own), _)| !own || scales.is_some())
        {
            let run = compile(&graph, config, scales.clone().filter(|_| is_integer))
                .and_then(|compiled| simulate(name, &compiled, config, std::slice::from_ref(&input)));
            let actual = run.unwrap_or_else(|error| panic!("{name} on {config}: {error}")).remove(0);
            let differences: Vec<_> = actual.iter().zip(&expected).map(|(a, b)| a - b).collect();
            let (worst, overall) =
                (largest(&differences) / largest(&expected), distance(&actual, &expected) / length(&expected));
            let is_close =
                if is_integer { worst <= 0.03 && overall.is_finite() } else { worst <= 1e-2 && overall <= 1e-2 };
            assert!(is_close, "{name} on {config}: at worst off by {worst}, and {overall} overall");
            errors.push((worst, name.to_owned()));
        }
    }
    for (target, errors) in TARGETS.iter().zip(&errors) {
        println!(
            "{target:?}: {} models, the worst {:?}",
            errors.len(),
            errors.iter().max_by(|a, b| a.0.total_cmp(&b.0))
        );
    }
    assert!(errors[0].len() == 44 && errors[1..].iter().all(|own| own.len() >= 20));
}
