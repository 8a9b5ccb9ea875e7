use std::fs;
use std::path::Path;

use super::*;

fn only_weight(tensor: proto::Tensor) -> Net {
    let mut net = Net::new(13).node("y = Identity w", &[]);
    net.0.graph.initializers.push(proto::Tensor { name: "w".into(), ..tensor });
    net
}

fn typed(dtype: DType) -> proto::Tensor {
    proto::Tensor { dims: vec![1], data_type: code(dtype), ..Default::default() }
}

#[test]
fn weights_may_be_in_typed_lists() {
    for (tensor, value) in [
        (proto::Tensor { float_data: vec![1.5], ..typed(DType::F32) }, 1.5),
        (proto::Tensor { double_data: vec![1.5], ..typed(DType::F64) }, 1.5),
        (proto::Tensor { int32_data: vec![0xbe00], ..typed(DType::F16) }, -1.5),
        (proto::Tensor { int32_data: vec![0x3fc0], ..typed(DType::BF16) }, 1.5),
        (proto::Tensor { int32_data: vec![-3], ..typed(DType::I8) }, -3.),
        (proto::Tensor { int64_data: vec![-3], ..typed(DType::I64) }, -3.),
        (proto::Tensor { uint64_data: vec![3], ..typed(DType::U32) }, 3.),
    ] {
        let dtype = weights::dtype(tensor.data_type.into()).unwrap();
        assert_eq!(only_weight(tensor).run(&[]), [floats(&[1], &[value]).cast(dtype)]);
    }
    assert_says(
        &only_weight(proto::Tensor { dims: vec![1 << 30], ..typed(DType::F32) }).refusal(),
        &["has 0 elements"],
    );
    assert_says(&only_weight(proto::Tensor { dims: vec![3], ..stored("", &ramp(&[2])) }).refusal(), &["but has 8"]);
}

fn external(entries: &[(&str, &str)]) -> proto::Tensor {
    let entry = |(key, value): &(&str, &str)| proto::Entry { key: key.to_string(), value: value.to_string() };
    proto::Tensor { is_external: true, external_data: entries.iter().map(entry).collect(), ..typed(DType::F32) }
}

fn import_external(folder: &Path, entries: &[(&str, &str)]) -> Result<Graph> {
    fs::write(folder.join("model.onnx"), only_weight(external(entries)).0.encode_to_vec()).unwrap();
    crate::import(&folder.join("model.onnx"), &ImportOptions::default())
}

#[test]
fn external_files_are_listed_wherever_the_model_names_them() {
    let at = |location| external(&[("location", location)]);
    let holding = |net: Net, attribute| net.last(|node| node.attributes.push(attribute));
    let constant = proto::Attribute { tensor: Some(at("constant").into()), ..Default::default() };
    let branch = holding(only_weight(at("branch")), constant).0.graph;
    let net = holding(only_weight(at("outer")), proto::Attribute { graph: Some(branch.into()), ..Default::default() });
    assert_eq!(weights::external_locations(&net.0), ["branch", "constant", "outer"].into());
}

#[cfg(unix)]
#[test]
fn a_model_and_its_data_may_be_links_to_one_folder() {
    let (links, blobs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for (name, blob) in [("model.onnx", "1"), ("data", "2")] {
        fs::write(blobs.path().join(blob), floats(&[1], &[7.]).bytes()).unwrap();
        std::os::unix::fs::symlink(blobs.path().join(blob), links.path().join(name)).unwrap();
    }
    let graph = import_external(links.path(), &[("location", "data")]).unwrap();
    assert_eq!(graph.constant(graph.outputs[0].value), Some(&floats(&[1], &[7.])));
}

#[test]
fn external_data_stays_inside_its_file_and_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    fs::create_dir(&folder).unwrap();
    for path in [&folder.join("data"), &outside] {
        fs::write(path, ramp(&[3]).bytes()).unwrap();
    }
    let graph = import_external(&folder, &[("location", "data"), ("offset", "8"), ("length", "4")]).unwrap();
    assert_eq!(graph.constant(graph.outputs[0].value), Some(&floats(&[1], &[2.])));

    let refused =
        |entries: &[_], cause| assert_says(&explained(import_external(&folder, entries).unwrap_err()), &[cause]);
    refused(&[("location", "data"), ("offset", "9")], "ends after 12 bytes");
    refused(&[("location", "data"), ("offset", "18446744073709551615")], "ends after 12 bytes");
    refused(&[("location", "data"), ("offset", "-1")], "bad offset");
    refused(&[("location", "data"), ("length", "8")], "takes 4 bytes");
    refused(&[("location", "missing")], "`missing` cannot be read");
    refused(&[("location", "../outside")], "outside the model's folder");
    refused(&[("location", outside.to_str().unwrap())], "outside the model's folder");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        refused(&[("location", "link")], "outside the model's folder");
    }
}

#[test]
fn an_outline_needs_no_import() {
    let net = Net::new(13).input("x", DType::U8, "n,3,-1").node("a = Strange x", &[]).node("y = Strange a", &[]);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, net.0.encode_to_vec()).unwrap();
    let outline = crate::outline(file.path()).unwrap();
    assert_eq!((outline.opset, outline.operators["Strange"], outline.inputs[0].dtype), (Some(13), 2, Some(DType::U8)));
    assert_eq!(outline.inputs[0].shape.as_ref().unwrap(), &["n", "3", "?"]);
    assert_eq!((outline.outputs[0].name.as_str(), &outline.outputs[0].shape), ("y", &None));
}

fn varied_model() -> Vec<u8> {
    let window = [("kernel_shape", ints(&[2, 2])), ("strides", ints(&[2, 2])), ("auto_pad", text("SAME_UPPER"))];
    let net = Net::new(13).input("x", DType::F32, "1,1,4,4").weight("w", &ramp(&[1, 1, 2, 2]));
    let net = net.weight("s", &list(&[1, 4, 2, 2])).weight("p", &list(&[0, 0, 1, 1, 0, 0, -1, -1]));
    let net = net.node("a = Conv x w", &window).node("b = ConvTranspose a w", &window).node("c = Pad b p", &[]);
    let net = net.node("d = SpaceToDepth c", &[("blocksize", Int(2))]).node("e = Resize d _ _ s", &[]);
    let net = net.node("f = Reshape e s", &[]).node("y = MaxPool f", &window);
    net.import();
    net.0.encode_to_vec()
}

#[test]
fn other_and_truncated_files_are_explained() {
    let refusal = |bytes: &[u8]| explained(import_bytes(bytes, &ImportOptions::default()).unwrap_err());
    assert_says(&refusal(b""), &["empty"]);
    assert_says(&refusal(b"<html>"), &["a web page"]);
    assert_says(&refusal(b"<xml>"), &["not a model"]);
    let model = varied_model();
    (1..model.len()).for_each(|length| assert_says(&refusal(&model[..length]), &["truncated"]));
    let folder = tempfile::tempdir().unwrap();
    assert_says(&explained(crate::outline(&folder.path().join("missing")).unwrap_err()), &["cannot be read"]);
}

#[test]
fn damaged_files_never_panic() {
    let (model, mut random) = (varied_model(), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let mut damaged = model.clone();
        for _ in 0..random.usize(1..3) {
            damaged[random.usize(..model.len())] ^= 1 << random.u8(..8);
        }
        let _ = import_bytes(&damaged, &ImportOptions::default()).map_err(explained);
    }
}

#[test]
fn extreme_operands_never_panic() {
    const NUMBERS: [i64; 12] = [0, 1, 1, 1, 2, 2, 3, -1, -2, i32::MAX as i64, i64::MAX, i64::MIN];
    const LISTS: [&str; 11] = [
        "axes",
        "dilations",
        "ends",
        "kernel_shape",
        "output_padding",
        "output_shape",
        "pads",
        "perm",
        "split",
        "starts",
        "strides",
    ];
    const SINGLES: [&str; 9] = ["axis", "blocksize", "ceil_mode", "end", "group", "num_outputs", "size", "start", "to"];
    let mut random = fastrand::Rng::with_seed(2);
    for op in super::super::operators().repeat(100) {
        let mut numbers = |count: usize| (0..count).map(|_| random.choice(NUMBERS).unwrap()).collect::<Vec<_>>();
        let lists = [numbers(1), numbers(2), numbers(2), numbers(4)];
        let mut attributes: Vec<_> = LISTS.map(|name| (name, ints(random.choice(&lists).unwrap()))).into();
        attributes.extend(SINGLES.map(|name| (name, Int(random.choice(NUMBERS).unwrap()))));
        attributes.push(("auto_pad", text("SAME_LOWER")));
        attributes.retain(|_| random.u8(..3) == 0);
        let rank = random.usize(..6);
        let mut tensor = || ramp(&(0..rank).map(|_| random.usize(..4)).collect::<Vec<_>>());
        let (x, weights) = (tensor(), tensor());
        let mut case = case(random.i64(7..20), op, x, &attributes);
        for _ in 0..random.usize(..5) {
            case = case.with(if random.bool() { weights.clone() } else { list(random.choice(&lists).unwrap()) });
        }
        let _ = case.net.import_with(&ImportOptions::default()).map_err(explained);
    }
}
