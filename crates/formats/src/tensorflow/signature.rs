//! Tells TensorFlow's files from other protobuf files by their first fields, so that a truncated one is still known.

use prost::encoding::decode_varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signature {
    GraphDef,
    Text,
    Uff,
    SavedModel,
    /// A `.meta` file.
    Checkpoint,
}

const FIRST_INTEGER: u8 = 1 << 3;
const FIRST_MESSAGE: u8 = 1 << 3 | 2;
const SECOND_INTEGER: u8 = 2 << 3;
const SECOND_MESSAGE: u8 = 2 << 3 | 2;

impl Signature {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with(b"node {") {
            return Some(Self::Text);
        }
        if let Some((version, rest)) = field(bytes, FIRST_INTEGER) {
            // ONNX also starts with a version, but its second field is text.
            return match field(rest, SECOND_MESSAGE) {
                Some((1.., [FIRST_MESSAGE | SECOND_MESSAGE, ..])) if version == 1 => Some(Self::SavedModel),
                _ => field(rest, SECOND_INTEGER).map(|_| Self::Uff),
            };
        }
        let (_, first) = field(bytes, FIRST_MESSAGE)?;
        if let Some((_, [FIRST_MESSAGE, ..])) = field(first, SECOND_MESSAGE) {
            return Some(Self::Checkpoint);
        }
        // A node's name, and then its operator.
        let (length, name) = field(first, FIRST_MESSAGE)?;
        (name.get(usize::try_from(length).ok()?) == Some(&SECOND_MESSAGE)).then_some(Self::GraphDef)
    }
}

/// The value or length that follows `key`, and all the bytes after that.
fn field(bytes: &[u8], key: u8) -> Option<(u64, &[u8])> {
    let mut rest = bytes.strip_prefix(&[key])?;
    Some((decode_varint(&mut rest).ok()?, rest))
}
