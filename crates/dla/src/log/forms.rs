//! The lines in which TensorRT's releases speak of the DLA, and what each means.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LineKind {
    /// A layer is sent to the GPU, unless TensorRT later folds it away.
    Fallback,
    /// The build stops.
    Fatal,
    /// Why a layer is refused.
    Reason,
    Info,
}

use LineKind::*;

/// Each is a kind, the text, and its meaning. `<L>` stands for layers and `*` for anything. The first match counts.
const FORMS: &[(LineKind, &str, &str)] = &[
    (Fatal, "layer <L> is not running on DLA and falling back to GPU is not enabled", NO_FALLBACK),
    (Fatal, "layer <L> is not supported on DLA and falling back to GPU is not enabled", NO_FALLBACK),
    (Fatal, "Layer '<L>' is not supported on DLA but GPU fallback is not enabled", NO_FALLBACK),
    (Fatal, "Internal DLA error for layer <L>. Use allowGPUFallback", COMPILER),
    (Fatal, "Unable to process layer", "the build stopped at a layer that TensorRT does not name"),
    (Fatal, "DLA Compile exception", COMPILER),
    (Fatal, "DLA Compilation failed", COMPILER),
    (Fatal, "should only have one graph for the whole network", ONE_GRAPH),
    (Fatal, "forceToUseNvmIO", "without fallback, every input and output must be bound in one of the DLA's formats"),
    (Fatal, "Assertion*kNVM", "an internal fault of TensorRT; one such came and went until JetPack 4.3"),
    (Fatal, "Engine could not be created", STOPPED),
    (Fatal, "failed to build CUDA engine", STOPPED),
    (Fatal, "&&&& FAILED", STOPPED),
    (Fallback, "layer <L> is not running on DLA, falling back to GPU", REFUSED),
    (Fallback, "layer <L> is not supported on DLA, falling back to GPU", REFUSED),
    (Fallback, "Internal DLA error for layer <L>. Switching to GPU", COMPILER),
    (Fallback, "Layer '<L>' (*): Unsupported on DLA", REFUSED),
    (Fallback, "Validation failed for DLA layer: <L>. Switching to GPU", COMPILER),
    (Fallback, "Int8 precision type. Switching <L> device type to GPU", "the layer is not in FP16 or INT8"),
    (Fallback, "Node: <L> cannot run in INT8 mode due to missing scale", "its tensors have no INT8 scales"),
    (Fallback, "subgraphs per DLA core. Switching to GPU for layer <L>", OVER_BUDGET),
    (Fatal, "DLA validation failed for layer: <L>", COMPILER),
    (Info, "Splitting DLA subgraph at: <L> because", "the refused layer cuts its subgraph in two"),
    (Info, "no layer in the network can run on DLA", ALL_ON_GPU),
    (Reason, "<L>: Concatenation on DLA requires at least two inputs", "a concatenation has only one input"),
    (Reason, "<L>: DLA only supports concatenation on the C", "a concatenation is not along the channels"),
    (Reason, "<L>: DLA only supports slicing 4 dimensional", "a slice is not of a 4-D tensor"),
    (Reason, "<L>: DLA does not support out-of-bounds slice", "a tile, pad or slice reads outside its input"),
    (Reason, "<L>: DLA cores do not support AVG Reduce", "a mean or a global average pool is a reduction"),
    (Reason, "<L>: DLA cores do not support", "the DLA lacks the operation"),
    (Reason, "<L>: MatMul is unsupported on DLA", "the matrix product cannot become a convolution"),
    (Reason, "<L>: Unary operation: * is not supported on DLA", "the DLA lacks the function"),
    (Reason, "DLA Layer <L> does not support dynamic shapes", "a size is not fixed; export with fixed sizes"),
    (Reason, "less than 4 dimensions for <L>. At least one shuffle", "the GPU must reshape its input to 4-D"),
    (Reason, "reshape layers directly connected to Slice or Concat", "a reshape is next to a slice or concatenation"),
    (Reason, "<L>: *CBUF", BUFFER),
    (Reason, "CBUF", BUFFER),
    (Reason, "<L>: DLA only supports", UNSUPPORTED),
    (Reason, "<L>: DLA does not support", UNSUPPORTED),
    (Info, "Segmenting subgraph due to mismatched batch size", "another batch size starts another subgraph"),
    (Info, "DLA Softmax optimization is enabled", "the softmax stays on the DLA, and is approximate"),
    (Info, "DLA Memory Pool Sizes:", "the memory that one subgraph may use"),
    (Info, "Memory consumption:*Managed SRAM", "the memory that a subgraph uses"),
    (Info, "(DLA[*profiling completed in*Time:", "the measured time of a subgraph, in milliseconds"),
    (Info, "Layer(Reformat):", "the GPU converts a tensor's format"),
];

pub(super) const REFUSED: &str = "the DLA refused it";
const NO_FALLBACK: &str = "the DLA refused it, and GPU fallback is off";
const COMPILER: &str = "it passed TensorRT's checks, but the DLA's compiler refused it";
const UNSUPPORTED: &str = "the DLA lacks this form of the layer";
const STOPPED: &str = "the build or its run failed";
pub(super) const ONE_GRAPH: &str = "a standalone loadable must be one subgraph, with nothing on the GPU";
pub(super) const OVER_BUDGET: &str = "the core's subgraphs are used up, so the one that starts here goes to the GPU";
pub(super) const ALL_ON_GPU: &str = "the whole network runs on the GPU";
const BUFFER: &str = "a convolution does not fit the convolution buffer";

pub(super) struct Message<'a> {
    pub kind: LineKind,
    pub meaning: &'static str,
    /// The words that stand for `<L>`. If the form starts with it, they may follow a logger's prefix.
    pub subject: Option<&'a str>,
    pub subject_leads: bool,
}

impl Message<'_> {
    /// Stands for a warning or an error about the DLA that has none of the known forms.
    pub fn unknown(line: &str) -> Option<Self> {
        let is_warning = ["[W]", "[E]", "WARNING:", "ERROR:"].iter().any(|mark| line.contains(mark));
        let meaning = "it is about the DLA, but tenon does not know this message";
        (is_warning && line.contains("DLA")).then_some(Self {
            kind: Reason,
            meaning,
            subject: None,
            subject_leads: false,
        })
    }
}

pub(super) fn recognise(line: &str) -> Option<Message<'_>> {
    FORMS.iter().find_map(|&(kind, form, meaning)| {
        let Some((before, after)) = form.split_once("<L>") else {
            return follows(line, form).map(|_| Message { kind, meaning, subject: None, subject_leads: false });
        };
        let subject =
            after.rsplit('*').try_fold(follows(line, before)?, |rest, piece| Some(rest.rsplit_once(piece)?.0))?;
        Some(Message { kind, meaning, subject: Some(subject), subject_leads: before.is_empty() })
    })
}

/// What comes after the pattern's pieces, if the text has them all in order.
pub(super) fn follows<'a>(text: &'a str, pattern: &str) -> Option<&'a str> {
    pattern.split('*').try_fold(text, |rest, piece| Some(rest.split_once(piece)?.1))
}

/// Drops the times, severities and tags that loggers put first.
pub(super) fn without_prefix(line: &str) -> &str {
    const TAGS: [&str; 10] = [":", "WARNING:", "INFO:", "ERROR:", "VERBOSE:", "[W]", "[I]", "[E]", "[V]", "[TensorRT]"];
    let mut rest = line.rsplit_once("[TRT]").map_or(line, |(_, rest)| rest).trim();
    while let Some(shorter) = TAGS.iter().find_map(|tag| rest.strip_prefix(tag)).or_else(|| after_time(rest)) {
        rest = shorter.trim_start();
    }
    rest
}

fn after_time(line: &str) -> Option<&str> {
    let (time, rest) = line.strip_prefix('[')?.split_once(']')?;
    time.chars().all(|character| character.is_ascii_digit() || "/-:. ".contains(character)).then_some(rest)
}
