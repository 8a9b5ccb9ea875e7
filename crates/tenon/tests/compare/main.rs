//! Plants faults in networks, runs them as a stand-in board, and sees where `compare` puts them.

mod networks;

use fastrand::Rng;
use networks::{Defect, FORMS, Form, Net, erfnet, picture};
use rayon::prelude::*;
use tenon::compare::{Comparison, Recording};
use tenon::int8::{Calibrator, Method, Scales};
use tenon::{Builder, Engine, Network, Precision, Tensor};

const PRECISIONS: [Precision; 3] = [Precision::Fp32, Precision::Fp16, Precision::Int8];

fn scales(network: &Network) -> Scales {
    let mut calibrator = Calibrator::new(network).unwrap();
    (100..104).for_each(|seed| calibrator.add(&[picture(seed)]).unwrap());
    calibrator.scales(Method::default()).unwrap()
}

fn engine(builder: Builder, network: &Network, precision: Precision) -> Engine {
    let builder = builder.threads(1).self_test(false).precision(precision);
    if precision == Precision::Int8 { builder.scales(scales(network)) } else { builder }.build(network).unwrap()
}

fn board(form: Form, site: usize, defect: Defect, precision: Precision) -> Recording {
    let (spoilt, _folder) = Net::new(form, Some((site, defect))).network();
    engine(Builder::new(), &spoilt, precision).record(&[picture(1)]).unwrap()
}

fn only(recording: &Recording, keeps: impl Fn(&str) -> bool) -> Recording {
    let kept = recording.tensors().filter(|(name, _)| keeps(name));
    kept.fold(Recording::new(), |all, (name, tensor)| all.tensor(name, tensor.clone()))
}

fn layer_of(network: &Network, tensor: &str) -> String {
    network.layers().into_iter().find(|layer| layer.outputs[0].name == tensor).unwrap().name
}

fn kinds(comparison: &Comparison) -> Vec<&'static str> {
    comparison.fault.iter().flat_map(|fault| &fault.symptoms).map(|symptom| symptom.kind).collect()
}

#[test]
fn planted_faults_are_put_on_their_layers() {
    let sound = FORMS.map(|(_, form)| Net::new(form, None)).map(|net| (net.network(), net.sites));
    let miss = |seed: usize| {
        let ((name, form), ((network, _), sites)) = (FORMS[seed % 5], &sound[seed % 5]);
        let (mut random, precision) = (Rng::with_seed(seed as u64), PRECISIONS[seed % 3]);
        let defect = |at: usize| match seed / 5 % 5 {
            0 => Some(Defect::LostChannels(0.25 + 0.5 * random.f32())),
            1 => (sites[at].taps > 1).then(|| Defect::LostTap(random.usize(..sites[at].taps))),
            2 => sites[at].is_padded.then_some(Defect::WrongPadding),
            3 => random.choice([0.5, 0.8, 1.25, 2.0]).map(Defect::WrongScale),
            _ => Some(Defect::SwappedAxes),
        };
        let choices = (0..sites.len()).map(defect).enumerate().filter_map(|(at, defect)| Some((at, defect?)));
        let choices: Vec<_> = choices.collect();
        let (site, defect) = random.choice(choices).unwrap();
        let found = network.compare_with(&[picture(1)], &board(form, site, defect, precision)).unwrap();
        let (planted, named) = (layer_of(network, &sites[site].tensor), found.first_bad_layer());
        (named != Some(&planted)).then(|| format!("{name}, {precision}: {defect:?} in {planted} is put on {named:?}"))
    };
    let misses: Vec<_> = (0..200).into_par_iter().filter_map(miss).collect();
    println!("{} of 200 are put on the right layer; the rest: {misses:#?}", 200 - misses.len());
    assert!(misses.len() <= 10);
}

#[test]
fn clean_runs_raise_no_alarm() {
    let mut alarms = Vec::new();
    for (name, form) in FORMS {
        let (network, _folder) = Net::new(form, None).network();
        let output = &network.outputs()[0].name;
        for precision in PRECISIONS {
            let engine = engine(Builder::new(), &network, precision);
            for seed in 1..5 {
                let (inputs, mut check) = ([picture(seed)], |way: &str, found: Comparison| {
                    assert!(!found.steps.is_empty() && found.outputs.len() == 1);
                    alarms.extend(found.fault.map(|fault| format!("{name}, {precision}, {way}: {fault:?}")));
                });
                let recording = engine.record(&inputs).unwrap();
                let mut outputs = only(&recording, |name| name == output).precision(precision);
                if precision == Precision::Int8 {
                    outputs = outputs.scales(scales(&network));
                }
                check("the engine", engine.compare(&inputs).unwrap());
                check("its tensors", network.compare_with(&inputs, &recording).unwrap());
                check("its outputs", network.compare_with(&inputs, &outputs).unwrap());
            }
        }
    }
    assert!(alarms.is_empty(), "{alarms:#?}");
}

#[test]
fn a_run_is_judged_by_the_precision_that_is_claimed() {
    let (network, _folder) = Net::new(FORMS[0].1, None).network();
    for (run, claimed) in [(Precision::Fp16, Precision::Fp32), (Precision::Int8, Precision::Fp16)] {
        let recording = engine(Builder::new(), &network, run).record(&[picture(1)]).unwrap();
        assert!(!network.compare_with(&[picture(1)], &recording.precision(claimed)).unwrap().matches());
    }
}

#[test]
fn an_engine_is_seen_at_its_fused_boundaries() {
    let net = Net::new(FORMS[0].1, None);
    let (network, _folder) = net.network();
    let engine = engine(Builder::new(), &network, Precision::Fp16);
    let found = engine.compare(&[picture(1)]).unwrap();
    assert_eq!(found.steps[0].layers, Vec::from_iter(network.layers()[..3].iter().map(|layer| layer.name.clone())));
    let recording = engine.record(&[picture(1)]).unwrap();
    assert!(recording.tensors().all(|(name, _)| name != net.sites[0].tensor));
    let outputs = engine.context().unwrap().infer(&[picture(1)]).unwrap();
    assert_eq!(recording.tensors().last().unwrap().1, &outputs[0]);
}

#[test]
fn a_deconvolution_that_loses_its_channels_past_16_is_named_in_an_erfnet() {
    let net = Net::new(erfnet, None);
    let (network, _folder) = net.network();
    let wide: Vec<_> = net.sites.iter().enumerate().filter(|(_, site)| site.is_deconv && site.channels > 16).collect();
    assert_eq!(wide.len(), 2);
    for (at, site) in wide {
        let (layer, output) = (layer_of(&network, &site.tensor), network.outputs().remove(0).name);
        let all = board(erfnet, at, Defect::LostChannels(16.0 / site.channels as f32), Precision::Fp16);
        let outputs = only(&all, |name| name == output).precision(Precision::Fp16);
        let [all, outputs] = [all, outputs].map(|it| network.compare_with(&[picture(1)], &it).unwrap());
        // The outputs alone are enough if the layer is the last.
        for found in [Some(&all), (site.tensor == output).then_some(&outputs)].into_iter().flatten() {
            assert_eq!((found.first_bad_layer(), &kinds(found)[..2]), (Some(&*layer), &["channels", "past-16"][..]));
            assert_eq!(found.fault.as_ref().unwrap().symptoms[0].positions, Vec::from_iter(16..site.channels));
        }
        assert!(outputs.fault.unwrap().suspects.contains(&layer));
    }
}

#[test]
fn errors_are_described() {
    let (network, _folder) = Net::new(erfnet, None).network();
    let sound = engine(Builder::new(), &network, Precision::Fp32);
    let (output, right) =
        (network.outputs().remove(0), sound.context().unwrap().infer(&[picture(1)]).unwrap().remove(0));
    let right = right.to_f32();
    let at = |c: usize, y: usize, x: usize| right[(c * 32 + y) * 32 + x];
    type Spoil<'a> = &'a dyn Fn(usize, usize, usize) -> f32;
    let cases: [(&str, Spoil<'_>); 13] = [
        ("nan", &|c, y, x| if y == 3 { f32::NAN } else { at(c, y, x) }),
        ("overflow", &|c, y, x| if y == 3 { f32::INFINITY } else { at(c, y, x) }),
        ("constant", &|_, _, _| 0.0),
        ("scale", &|c, y, x| at(c, y, x) * 255.0),
        ("offset", &|c, y, x| at(c, y, x) - 128.0),
        ("layout", &|c, y, x| at(c, x, y)),
        ("layout", &|c, y, x| right[(c * 1024 + y * 32 + x) % 20 * 1024 + (c * 1024 + y * 32 + x) / 20]),
        ("channel-order", &|c, y, x| at(c ^ 1, y, x)),
        ("shift", &|c, y, x| at(c, y.saturating_sub(1), x)),
        ("channels", &|c, y, x| if c == 5 { 0.0 } else { at(c, y, x) }),
        ("border", &|c, y, x| if y == 0 || x == 31 { 0.0 } else { at(c, y, x) }),
        ("rows", &|c, y, x| if y >= 16 { 0.0 } else { at(c, y, x) }),
        ("columns", &|c, y, x| if x % 4 == 2 { 0.0 } else { at(c, y, x) }),
    ];
    let judge = |tensor| {
        let recording = Recording::new().tensor(&output.name, tensor).precision(Precision::Fp16);
        kinds(&network.compare_with(&[picture(1)], &recording).unwrap())
    };
    for (kind, spoil) in cases {
        let values = (0..right.len()).map(|index| spoil(index / 1024, index / 32 % 32, index % 32));
        assert_eq!(judge(Tensor::new(&output.shape, values.collect()).unwrap()), [kind, "element"]);
    }
    let blue_first = picture(1).to_f32().chunks(1024).rev().flatten().copied().collect();
    let mixed_up = sound.context().unwrap().infer(&[Tensor::new(&[1, 3, 32, 32], blue_first).unwrap()]).unwrap();
    assert_eq!(judge(mixed_up[0].clone()), ["channel-order"]);
}

#[test]
fn a_quantised_model_matches_its_own_tensors() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rounded.onnx");
    let text = "%x = input : f32[1,3,32,32]
        %fine = quantize(step:0.01,min:-128,max:127) %x
        %coarse = quantize(step:0.03,min:-128,max:127) %x
        %joined = concat(axis:1) %fine %coarse
        %rounded = quantize(step:0.1,min:-128,max:127) %joined
        %y = unary(tanh) %rounded
        output \"y\" %y";
    tenon_formats::export_onnx(&tenon_ir::text::parse(text).unwrap(), &path, None).unwrap();
    let network = Network::load(path).unwrap();
    let recording = Builder::new().build(&network).unwrap().record(&[picture(1)]).unwrap();
    assert_eq!(network.compare_with(&[picture(1)], &recording.precision(Precision::Fp32)).unwrap().fault, None);
}
