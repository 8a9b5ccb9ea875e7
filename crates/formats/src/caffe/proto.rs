//! The parts of a caffemodel that tenon reads: layers' names and blobs. Forks number all else as they please.

use bytes::Bytes;
use prost::Message;

/// A caffemodel starts with its layers, or with a name and then its layers or inputs. A GraphDef starts with the same
/// key as that name, but what follows is a message, and so holds control characters.
pub(super) fn recognises(bytes: &[u8]) -> bool {
    match bytes {
        [0xa2, 0x06, ..] => true,
        [0x0a, length @ 0..0x80, rest @ ..] => {
            rest.split_at_checked(usize::from(*length)).is_some_and(|(name, rest)| {
                !name.iter().any(u8::is_ascii_control)
                    && matches!(rest, [0xa2, 0x06, ..] | [0x12 | 0x1a | 0x28 | 0x32, ..])
            })
        }
        _ => false,
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Net {
    #[prost(message, repeated, tag = "2")]
    pub v1_layers: Vec<V1Layer>,
    #[prost(message, repeated, tag = "100")]
    pub layers: Vec<Layer>,
}

/// Blobs are decoded only if the prototxt asks for them.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Layer {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pub blobs: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct V1Layer {
    #[prost(bytes = "bytes", tag = "4")]
    pub name: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub blobs: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct BlobHeader {
    /// This and the next three are the old form of the shape.
    #[prost(int64, optional, tag = "1")]
    pub num: Option<i64>,
    #[prost(int64, optional, tag = "2")]
    pub channels: Option<i64>,
    #[prost(int64, optional, tag = "3")]
    pub height: Option<i64>,
    #[prost(int64, optional, tag = "4")]
    pub width: Option<i64>,
    #[prost(message, optional, tag = "7")]
    pub shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Shape {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
}

/// A blob's floats as Caffe writes them, which can be used where they lie in the file.
#[derive(Clone, PartialEq, Message)]
pub(super) struct PackedFloats {
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub runs: Vec<Bytes>,
}

/// A blob's numbers in any encoding that protobuf allows.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Numbers {
    #[prost(float, repeated, tag = "5")]
    pub floats: Vec<f32>,
    #[prost(double, repeated, tag = "8")]
    pub doubles: Vec<f64>,
}
