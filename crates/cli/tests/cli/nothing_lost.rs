//! A kill, a full disk, a rival build or a lack of memory costs the user no file.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tenon::TimingCache;

use crate::caffe::{SCALE, scale_weights};
use crate::onnx;
use crate::sandbox::Sandbox;

const TRTEXEC: &str = "trtexec --onnx=m.onnx --duration=0 --warmUp=0";

fn with_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::relu("1x3x2x2"));
    sandbox.write("m.prototxt", SCALE);
    sandbox.write("m.caffemodel", scale_weights());
    sandbox.write_npy("x.npy", &[1, 3, 2, 2], &[1f32; 12]);
    sandbox
}

/// Each way to write a file, with that file.
fn writers() -> Vec<(String, &'static str)> {
    let own = [
        ("build m.onnx -o ", "out"),
        ("build m.onnx --target nvdla-full --standalone -o ", "out"),
        ("run m.onnx --input x.npy --save ", "out.npz"),
        ("run m.onnx --input x.npy --save-tensors ", "out.npz"),
        ("run m.onnx --input x.npy --mask ", "out.png"),
        ("calibrate m.onnx --data x.npy -o ", "out.cache"),
        ("calibrate m.onnx --data x.npy -o ", "out.json"),
        ("convert m.onnx -o ", "out.onnx"),
        ("fit m.onnx --target orin -o ", "out.onnx"),
        ("check m.onnx --target orin --report ", "out.html"),
        ("compare m.onnx --report ", "out.html"),
        ("bench m.onnx --seconds 0 --warmup 0 --report ", "out.html"),
        ("scrub m.prototxt --weights m.caffemodel -o ", "out.caffemodel"),
        ("tensorRT_optimization --modelType=onnx --onnxFile=m.onnx --out=", "out"),
    ];
    let flags = ["saveEngine", "exportOutput", "exportTimes", "exportProfile", "exportLayerInfo", "int8 --calibOut"];
    let trtexec = flags.map(|flag| (format!("{TRTEXEC} --{flag}=out"), "out"));
    own.map(|(command, file)| (format!("{command}{file}"), file)).into_iter().chain(trtexec).collect()
}

/// Runs the program after a line of shell, which sets its limits.
fn limited(sandbox: &Sandbox, limits: &str, arguments: &str) -> Output {
    let (plain, temporary) = (sandbox.command(arguments), Sandbox::new());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit -c 0; {limits}; exec \"$0\" \"$@\"")]).arg(plain.get_program());
    shell.args(plain.get_args()).envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("TMPDIR", temporary.path("")).current_dir(sandbox.path("")).output().unwrap()
}

/// The first write to a file fails, as on a full disk.
const NO_ROOM: &str = "trap '' XFSZ; ulimit -f 0";
/// The first write to a file kills the process.
const KILLED: &str = "ulimit -f 0";

fn mode(sandbox: &Sandbox, name: &str) -> u32 {
    sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777
}

fn set_mode(sandbox: &Sandbox, name: &str, mode: u32) {
    fs::set_permissions(sandbox.path(name), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_full_disk_or_a_kill_leaves_the_folder_as_it_was() {
    for (command, file) in writers() {
        let sandbox = with_model();
        sandbox.write(file, "precious");
        let before = sandbox.files();
        let full = limited(&sandbox, NO_ROOM, &command);
        let said = String::from_utf8(full.stderr).unwrap();
        assert_eq!(full.status.code(), Some(2), "{command}: {said}");
        // `scrub` tries its model in a temporary folder first.
        let first = if command.starts_with("scrub") { ".caffemodel" } else { file };
        assert!(
            said.contains(&format!("{first}: cannot be written")) && said.contains("has room"),
            "{command}: {said}"
        );
        assert!(sandbox.files() == before, "{command}");

        assert!(limited(&sandbox, KILLED, &command).status.signal().is_some(), "{command}");
        assert!(sandbox.files() == before, "{command}");
    }
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_a_read_only_one_stays() {
    for (command, file) in writers() {
        let sandbox = with_model();
        sandbox.write(file, "old");
        set_mode(&sandbox, file, 0o444);
        let refused = sandbox.run(&command);
        assert!(refused.status == Some(2) && refused.stderr.contains("read-only"), "{command}: {}", refused.stderr);
        assert_eq!(sandbox.read(file), b"old");

        set_mode(&sandbox, file, 0o620);
        sandbox.succeed(&command);
        assert!(sandbox.read(file) != b"old" && mode(&sandbox, file) == 0o620, "{command}");
    }
}

#[test]
fn a_new_file_has_the_usual_permissions() {
    let sandbox = with_model();
    assert!(limited(&sandbox, "umask 027", "build m.onnx -o new").status.success());
    assert_eq!(mode(&sandbox, "new"), 0o640);
}

#[test]
fn a_link_is_written_through_and_stays_a_link() {
    let sandbox = with_model();
    fs::create_dir(sandbox.path("store")).unwrap();
    symlink("store/next", sandbox.path("latest")).unwrap();
    symlink("first.engine", sandbox.path("store/next")).unwrap();
    // The file at the end of the links is missing only the first time.
    for precision in ["fp32", "fp16"] {
        sandbox.succeed(&format!("build m.onnx --precision {precision} -o latest"));
        assert!(sandbox.path("latest").is_symlink() && sandbox.path("store/next").is_symlink());
        assert_eq!(sandbox.json("inspect store/first.engine")["precision"], precision);
    }
    symlink("circle", sandbox.path("circle")).unwrap();
    sandbox.refuse("build m.onnx -o circle", 2, &["circle", "symbolic links"]);
    symlink("absent/m.engine", sandbox.path("astray")).unwrap();
    sandbox.refuse("build m.onnx -o astray", 2, &["no file can be made in `absent`"]);
}

#[test]
fn no_link_leads_a_result_onto_the_model() {
    for (command, file) in writers() {
        let model = if command.contains("m.caffemodel") { "m.caffemodel" } else { "m.onnx" };
        for is_hard in [false, true] {
            let sandbox = with_model();
            let (from, to) = (sandbox.path(model), sandbox.path(file));
            if is_hard { fs::hard_link(from, to) } else { symlink(from, to) }.unwrap();
            let (before, refused) = (sandbox.files(), sandbox.run(&command));
            assert!(refused.status == Some(2) && refused.stderr.contains("reads that file"), "{command}");
            assert!(sandbox.files() == before, "{command}");
        }
    }
}

#[test]
fn weights_are_kept_whatever_the_case_of_their_models_name() {
    let sandbox = with_model();
    sandbox.succeed("build m.onnx -o e");
    sandbox.write("OUTER.ONNX", onnx::with_external_weights("kept"));
    sandbox.write("kept", [0; 8]);
    let refused = sandbox.run("trtexec --onnx=OUTER.ONNX --loadEngine=e --exportTimes=kept");
    assert!(refused.status == Some(2) && sandbox.read("kept") == [0; 8], "{}", refused.stderr);
}

#[test]
fn two_results_never_share_a_file() {
    let sandbox = with_model();
    sandbox.succeed("calibrate m.onnx --data x.npy -o scales");
    for (link, target) in [("a.html", "a.onnx"), ("b.cache", "b.onnx"), ("c.expected.npz", "c.input.npz")] {
        symlink(target, sandbox.path(link)).unwrap();
    }
    for command in [
        "run m.onnx --input x.npy --save y.npz --save-tensors ./y.npz",
        "fit m.onnx --target orin -o a.onnx --report a.html",
        "fit m.onnx --target orin --calibration scales -o b.onnx",
        "reduce m.onnx --check false -o c.onnx",
    ] {
        sandbox.refuse(command, 2, &["two results"]);
    }
}

#[test]
fn a_bundle_is_written_whole_or_not_at_all() {
    let sandbox = with_model();
    fs::create_dir(sandbox.path("private")).unwrap();
    set_mode(&sandbox, "private", 0o700);
    symlink("private", sandbox.path("kit")).unwrap();
    let before = sandbox.files();
    assert_eq!(limited(&sandbox, NO_ROOM, "bundle m.onnx -o kit").status.code(), Some(2));
    assert!(sandbox.files() == before && sandbox.path("kit").read_dir().unwrap().next().is_none());

    let inside = sandbox.command("bundle ../m.onnx -o .").current_dir(sandbox.path("private")).output().unwrap();
    assert!(String::from_utf8(inside.stderr).unwrap().contains("is the working directory"));

    sandbox.succeed("bundle m.onnx -o kit");
    assert!(sandbox.path("kit").is_symlink() && sandbox.path("private/run.sh").exists());
    assert_eq!(mode(&sandbox, "private"), 0o700);
}

#[test]
fn builds_that_share_a_timing_cache_lose_none_of_it() {
    let sandbox = with_model();
    let cache = |number: usize| {
        let timing =
            json!({"device": "d", "problem": number.to_string(), "kernels": "k", "nanoseconds": 1, "tactic": "t"});
        sandbox.write("own", json!({"format": "tenon-timing-cache", "version": 1, "timings": [timing]}).to_string());
        TimingCache::load(sandbox.path("own")).unwrap()
    };
    let (caches, shared) = (Vec::from_iter((0..16).map(cache)), sandbox.path("shared"));
    std::thread::scope(|scope| caches.iter().for_each(|cache| _ = scope.spawn(|| cache.save(&shared).unwrap())));
    let mut all = TimingCache::default();
    caches.iter().for_each(|cache| all.merge(cache));
    assert_eq!(TimingCache::load(&shared).unwrap(), all);

    let mistaken = tenon::Network::load(&shared).err().unwrap();
    assert!(mistaken.to_string().contains("this is a timing cache"), "{mistaken}");
    assert!(all.save(sandbox.path("m.onnx")).unwrap_err().to_string().contains("not a whole timing cache"));
    assert_eq!(sandbox.read("m.onnx"), onnx::relu("1x3x2x2"));
}

#[test]
fn a_closed_pipe_costs_no_result() {
    for (command, file) in writers() {
        let (sandbox, (reader, writer)) = (with_model(), std::io::pipe().unwrap());
        drop(reader);
        let status = sandbox.command(&command).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert!(status.success() && sandbox.path(file).exists(), "{command}");
    }
}

#[test]
fn a_full_standard_output_is_an_error() {
    let sandbox = with_model();
    for command in ["inspect m.onnx", "inspect m.onnx --json", TRTEXEC] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let output = sandbox.command(command).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{command}");
        assert!(String::from_utf8(output.stderr).unwrap().contains("standard output cannot be written"), "{command}");
    }
}

#[test]
fn a_lack_of_memory_is_an_error() {
    let sandbox = Sandbox::new();
    // Each tensor takes a gibibyte, and so does the text of the sparse log, once its bad bytes are replaced.
    sandbox.write("wide.onnx", onnx::relu("1x4x8192x8192"));
    sandbox.write("m.onnx", onnx::relu("1x4x8x8"));
    sandbox.write("log", b"\x80");
    File::options().write(true).open(sandbox.path("log")).unwrap().set_len(350 << 20).unwrap();
    for command in ["bench wide.onnx --device reference", "check m.onnx --target orin --log log"] {
        let output = limited(&sandbox, "ulimit -v 800000", &format!("{command} --json"));
        assert_eq!(output.status.code(), Some(2), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        let document: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(document["error"]["diagnostics"][0]["code"], "limit.memory", "{document}");
    }
}
