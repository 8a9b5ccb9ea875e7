//! A stand-in for a board. Its `trtexec` is a stub that passes each call to this process, which runs the model.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use tenon::{DType, Tensor, TensorType};
use tenon_ir::{Binary, Graph, Node, Op, Scalar, format_shape};

use crate::sandbox::Sandbox;

const STUB: &str = r#"#!/bin/sh
printf '%s\n' "$PWD" "$@" '' >&3
while IFS= read -r line <&4; do
    case $line in "exit "*) exit "${line#exit }" ;; esac
    printf '%s\n' "$line"
done
"#;
/// The script finds no other programs.
const TOOLS: [&str; 11] = ["cat", "date", "dirname", "head", "mkdir", "rm", "sed", "tail", "tr", "uname", "wc"];
const FLAGS: &str = "onnx fp16 int8 calib useDLACore allowGPUFallback inputIOFormats outputIOFormats saveEngine \
    loadEngine loadInputs exportOutput iterations avgRuns warmUp duration verbose";

type Flags = HashMap<String, String>;

#[derive(Clone, Copy)]
pub enum Fault {
    /// This layer's channels past 16 come out as zeros.
    LosesChannels(&'static str),
    /// No network with this layer builds.
    Refuses(&'static str),
    /// A saved engine does not load.
    Crashes,
}

pub struct Board {
    /// As trtexec prints it, such as 8502.
    pub release: u32,
    pub fault: Option<Fault>,
    /// The flags of the last build.
    pub built: Flags,
}

impl Board {
    pub fn new(release: u32, fault: impl Into<Option<Fault>>) -> Self {
        Self { release, fault: fault.into(), built: Flags::new() }
    }

    /// Runs a line of shell, such as `sh kit/run.sh`. Returns its status, and what it printed.
    pub fn shell(&mut self, sandbox: &Sandbox, line: &str) -> (i32, String) {
        let bin = sandbox.path("bin");
        if !bin.exists() {
            install(&bin);
        }
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("{line} 3>&1 4<&0 >printed 2>&1")).current_dir(sandbox.path(""));
        let mut child =
            shell.env_clear().env("PATH", bin).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut replies = child.stdin.take().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        while let Some(folder) = lines.next() {
            let arguments: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
            let banner = format!("TensorRT.trtexec [TensorRT v{}] # trtexec {}", self.release, arguments.join(" "));
            let ending = match self.trtexec(Path::new(&folder), &arguments) {
                Ok(log) => format!("{log}&&&& PASSED {banner}\nexit 0"),
                Err(cause) => format!("[01/02/2024-03:04:05] [E] {cause}\n&&&& FAILED {banner}\nexit 1"),
            };
            writeln!(replies, "&&&& RUNNING {banner}\n{ending}").unwrap();
        }
        (child.wait().unwrap().code().unwrap(), String::from_utf8(sandbox.read("printed")).unwrap())
    }

    fn knows(&self, flag: &str) -> bool {
        let by_release = [("noTF32", self.release >= 7100), ("workspace", self.release < 100_000)];
        FLAGS.split(' ').any(|known| known == flag) || by_release.contains(&(flag, true))
    }

    fn trtexec(&mut self, folder: &Path, arguments: &[String]) -> Result<String, String> {
        let mut flags = Flags::new();
        for argument in arguments {
            let (flag, value) = argument.split_once('=').unwrap_or((argument, ""));
            let flag = flag.strip_prefix("--").filter(|flag| self.knows(flag));
            flags.insert(flag.ok_or(format!("Unknown option: {argument}"))?.into(), value.into());
        }
        // An engine is a copy of its model.
        let model = folder.join(flags.get("onnx").unwrap_or_else(|| &flags["loadEngine"]));
        let mut graph = tenon_formats::import(&model, &Default::default()).map_err(|error| error.to_string())?;
        let mut log = String::new();
        if flags.contains_key("onnx") {
            self.built = flags.clone();
            log = self.build(folder, &graph)?;
            fs::copy(&model, folder.join(&flags["saveEngine"])).unwrap();
        }
        match self.fault {
            Some(Fault::Crashes) if log.is_empty() => return Err("Engine deserialization failed".into()),
            Some(Fault::LosesChannels(layer)) => lose_channels(&mut graph, layer),
            _ => {}
        }
        assert_eq!(flags.get("useDLACore"), self.built.get("useDLACore"));
        let outputs = tenon_reference::run(&graph, &self.inputs(folder, &graph, &flags["loadInputs"])?).unwrap();
        let names = graph.results().map(|(_, output)| &output.name);
        let entries: Vec<_> = names.zip(&outputs).map(|(name, tensor)| self.export(name, tensor)).collect();
        if let Some(path) = flags.get("exportOutput") {
            fs::write(folder.join(path), format!("[\n  {}\n]\n", entries.join("\n, "))).unwrap();
        }
        Ok(log)
    }

    fn build(&self, folder: &Path, graph: &Graph) -> Result<String, String> {
        let has = |flag| self.built.contains_key(flag);
        let names: Vec<_> = graph.source.layers.iter().map(|layer| layer.name.replace('\n', " ")).collect();
        if let Some(Fault::Refuses(layer)) = self.fault
            && names.iter().any(|name| name == layer)
        {
            return Err(format!("[TRT] Layer '{layer}' is not supported on DLA but GPU fallback is not enabled."));
        }
        let has_formats = has("inputIOFormats") && has("outputIOFormats");
        if self.release >= 8200 && has("useDLACore") && !has("allowGPUFallback") && !has_formats {
            return Err("[TRT] no conformant implementation exists with kDIRECT_IO".into());
        }
        assert!(!has("int8") || folder.join(&self.built["calib"]).is_file());
        let placed: String = names.iter().map(|name| format!("[V] [TRT] [DlaLayer] {name}\n")).collect();
        Ok(format!("[V] [TRT] ---------- Layers Running on DLA ----------\n{placed}"))
    }

    fn inputs(&self, folder: &Path, graph: &Graph, list: &str) -> Result<Vec<Tensor>, String> {
        // The oldest releases split at the first colon.
        let files: HashMap<_, _> = list.split(',').filter_map(|pair| pair.split_once(':')).collect();
        assert_eq!(files.len(), graph.inputs.len(), "{list}");
        let formats = Vec::from_iter(self.built.get("inputIOFormats").map_or("fp32:chw", String::as_str).split(','));
        let input = |(at, id): (usize, &tenon_ir::ValueId)| {
            let (name, ty) = (graph[*id].name.as_str(), &graph[*id].ty);
            let bytes = fs::read(folder.join(files.get(name).ok_or(format!("Cannot find input {name}"))?)).unwrap();
            let (dtype, lanes, scale) = match formats[at % formats.len()] {
                "fp32:chw" => return Ok(Tensor::from_bytes(DType::F32, &ty.shape, bytes).unwrap()),
                "fp16:chw16" => (DType::F16, 16, 1.0),
                "int8:chw32" => {
                    let scales = tenon::int8::Scales::load(folder.join(&self.built["calib"])).unwrap();
                    (DType::I8, 32, scales.get(name).unwrap())
                }
                other => return Err(format!("Invalid IOFormat {other}")),
            };
            let plane = ty.shape[2] * ty.shape[3];
            let packed = Tensor::from_bytes(dtype, &[ty.shape[1].next_multiple_of(lanes) * plane], bytes).unwrap();
            let (packed, places) = (packed.to_f32(), (0..ty.elements()).map(|at| (at / plane, at % plane)));
            let values = places.map(|(c, pixel)| scale * packed[(c / lanes * plane + pixel) * lanes + c % lanes]);
            Ok(Tensor::new(&ty.shape, values.collect()).unwrap())
        };
        graph.inputs.iter().enumerate().map(input).collect()
    }

    /// With six digits, and the name as it is.
    fn export(&self, name: &str, tensor: &Tensor) -> String {
        let tensor = tensor.cast(if self.built.contains_key("fp16") { DType::F16 } else { DType::F32 });
        let values = Vec::from_iter(tensor.to_f32().iter().map(|value| format!("{value:.5e}"))).join(", ");
        let shape = format_shape(tensor.shape());
        format!("{{ \"name\" : \"{name}\"\n  , \"dimensions\" : \"{shape}\"\n  , \"values\" : [ {values} ] }}")
    }
}

fn install(bin: &Path) {
    fs::create_dir(bin).unwrap();
    let path = std::env::var_os("PATH").unwrap();
    for tool in TOOLS.into_iter().chain(["sh"]) {
        let found = std::env::split_paths(&path).map(|folder| folder.join(tool)).find(|file| file.is_file());
        symlink(found.unwrap(), bin.join(tool)).unwrap();
    }
    for (name, text) in [("trtexec", STUB), ("nvpmodel", "#!/bin/sh\necho 'NV Power Mode: MAXN'\necho 0\n")] {
        // Another test's child could inherit the file while it is open here, and then it could not be run.
        let mut writer = Command::new("/bin/sh");
        assert!(
            writer.args(["-c", r#"printf %s "$1" >"$0""#]).arg(bin.join(name)).arg(text).status().unwrap().success()
        );
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
}

fn lose_channels(graph: &mut Graph, layer: &str) {
    let Some(at) = graph.nodes.iter().rposition(|node| graph.layer_name(node) == layer) else { return };
    let (result, ty) = (graph.nodes[at].output, graph[graph.nodes[at].output].ty.clone());
    let mask = Tensor::from_fn(TensorType::new(DType::F32, [1, ty.shape[1], 1, 1]), |c| Scalar::Int((c < 16).into()));
    let inputs = vec![graph.add_value("sound", ty), graph.add_constant("mask", mask)];
    graph.nodes[at].output = inputs[0];
    let node = Node { op: Op::Binary(Binary::Mul), inputs, output: result, ..graph.nodes[at].clone() };
    graph.nodes.insert(at + 1, node);
}
