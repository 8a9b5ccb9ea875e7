//! A copy of this test program that takes one file at a time, so that an abort or a hang ends only that case.

use std::io::{self, BufRead, BufReader, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use tenon::{ErrorKind, Result};
use tenon_ir::printable;

const ROLE: &str = "TENON_FUZZ_WORKER";
/// Waiting is counted in ticks, so that a suspended machine does not look like a hang.
pub const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Accepted,
    /// With the error's code and message.
    Refused(String),
    Fault(String),
}

/// What a worker may do. Whatever the limits let through must fit the cap and the ticks.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub limits: &'static str,
    pub cap_mebibytes: usize,
    pub ticks: usize,
    /// Whether networks are run, and not only planned.
    pub runs: bool,
}

/// A command whose address space is capped.
pub fn capped(program: impl AsRef<Path>, mebibytes: usize) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -c 0 && ulimit -v {} && exec \"$0\" \"$@\"", mebibytes << 10)]);
    // Each thread's stack and heap count against the cap, and their number would follow the machine's cores.
    command.arg(program.as_ref()).envs([("MALLOC_ARENA_MAX", "2"), ("RAYON_NUM_THREADS", "2")]);
    command.envs([("CUDA_VISIBLE_DEVICES", ""), ("TENON_KERNEL_CACHE", "off")]).env_remove("TENON_LIMITS");
    command.env_remove("RUST_BACKTRACE");
    command
}

pub struct Worker {
    bounds: Bounds,
    process: Option<(Child, Receiver<String>)>,
}

impl Worker {
    /// The copy runs the calling test, which must begin with [`serve`].
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds, process: None }
    }

    pub fn try_file(&mut self, path: &Path) -> Outcome {
        let bounds = self.bounds;
        let (child, lines) = self.process.get_or_insert_with(|| start(bounds));
        writeln!(child.stdin.as_ref().unwrap(), "{}", path.display()).unwrap();
        let (mut last_words, mut fault) = (Vec::new(), "it hangs".to_owned());
        for _ in 0..bounds.ticks {
            match lines.recv_timeout(TICK) {
                Ok(line) => match line.split_once(": ") {
                    Some(("accepted", _)) => return Outcome::Accepted,
                    Some(("refused", cause)) => return Outcome::Refused(cause.into()),
                    Some(("fault", cause)) => return Outcome::Fault(cause.into()),
                    _ => last_words.push(line),
                },
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    fault = format!("it ends with {}: {}", child.wait().unwrap(), last_words.join(" "));
                    break;
                }
            }
        }
        self.stop();
        Outcome::Fault(fault)
    }

    fn stop(&mut self) {
        if let Some((mut child, _)) = self.process.take() {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

fn start(bounds: Bounds) -> (Child, Receiver<String>) {
    let mut command = capped(env::current_exe().unwrap(), bounds.cap_mebibytes);
    command.args(["--exact", "--nocapture", thread::current().name().expect("a test's thread has its name")]);
    command.envs([("TENON_LIMITS", bounds.limits), (ROLE, if bounds.runs { "run" } else { "plan" })]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (errors, (sender, lines)) = (BufReader::new(child.stderr.take().unwrap()), mpsc::channel());
    thread::spawn(move || errors.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    (child, lines)
}

/// As [`Bounds::runs`].
pub fn may_run() -> bool {
    env::var(ROLE).as_deref() != Ok("plan")
}

/// In a worker, answers for each path on the standard input and never returns. Elsewhere it does nothing.
pub fn serve(open: impl Fn(&Path) -> Result<()>) {
    static FIRST_PANIC: Mutex<Option<String>> = Mutex::new(None);
    if env::var_os(ROLE).is_none() {
        return;
    }
    panic::set_hook(Box::new(|fault| _ = FIRST_PANIC.lock().unwrap().get_or_insert(fault.to_string())));
    for path in io::stdin().lines().map_while(Result::ok) {
        let result = panic::catch_unwind(AssertUnwindSafe(|| open(Path::new(&path))));
        let answer = match (FIRST_PANIC.lock().unwrap().take(), result) {
            (None, Ok(Ok(()))) => "accepted: ".into(),
            (None, Ok(Err(error))) => {
                let is_text = error.to_string().lines().all(|line| printable(line) == line);
                let verdict = if is_text && error.kind() != ErrorKind::Internal { "refused" } else { "fault" };
                format!("{verdict}: {} {}", error.diagnostics()[0].code, error.diagnostics()[0].message)
            }
            (panic, _) => format!("fault: {}", panic.unwrap_or_default()),
        };
        _ = io::stderr().write_all((printable(&answer) + "\n").as_bytes());
    }
    std::process::exit(0)
}

#[test]
fn each_kind_of_fault_is_noticed() {
    serve(|path| match path.to_str().unwrap() {
        "panic" => panic!("planted"),
        "allocate" => std::hint::black_box(vec![1u8; 2 << 30]).first().map(|_| ()).ok_or_else(|| unreachable!()),
        "internal" => Err(tenon::Error::internal("planted")),
        "hang" => loop {
            thread::park();
        },
        _ => Ok(()),
    });
    let mut worker = Worker::new(Bounds { limits: "", cap_mebibytes: 1024, ticks: 1000, runs: true });
    for (case, words) in [("panic", "planted"), ("allocate", "allocation"), ("internal", "planted"), ("hang", "hangs")]
    {
        assert_eq!(worker.try_file(Path::new("sound")), Outcome::Accepted);
        worker.bounds.ticks = if case == "hang" { 5 } else { 1000 };
        let outcome = worker.try_file(Path::new(case));
        assert!(matches!(&outcome, Outcome::Fault(cause) if cause.contains(words)), "{case}: {outcome:?}");
    }
}
