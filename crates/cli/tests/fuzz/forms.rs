//! Each kind of file as one kind of tree, so that one mutator serves them all.

use ciborium::Value;
use prost::encoding::{decode_varint, encode_varint};
use xxhash_rust::xxh3::xxh3_128;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Protobuf,
    /// Lines of tokens, so that the syntax breaks as well as the meaning.
    Text,
    /// Its two CBOR parts and its weights. The lengths and the checksum are made anew.
    Engine,
    /// Fixed layouts, where changing a word keeps the structure.
    Binary,
}

/// Marks a protobuf float of 64 bits.
pub const DOUBLE: u64 = 64;
const ENGINE_HEADER_BYTES: usize = 40;
const ENGINE_ALIGNMENT: usize = 64;

impl Form {
    /// What is not of this form is a leaf of bytes.
    pub fn read(self, bytes: &[u8]) -> Value {
        let tree = match self {
            Self::Protobuf => read_message(bytes),
            Self::Text => Some(Value::Array(bytes.split_inclusive(|&byte| byte == b'\n').map(read_line).collect())),
            Self::Engine => read_engine(bytes),
            Self::Binary => None,
        };
        tree.unwrap_or_else(|| Value::Bytes(bytes.into()))
    }

    pub fn write(self, tree: &Value) -> Vec<u8> {
        match (self, tree) {
            (_, Value::Bytes(bytes)) => bytes.clone(),
            (_, Value::Text(text)) => text.clone().into(),
            (Self::Protobuf, Value::Map(fields)) => fields.iter().flat_map(write_field).collect(),
            (Self::Text, Value::Array(parts)) => parts.iter().flat_map(|part| self.write(part)).collect(),
            (Self::Text, Value::Integer(number)) => i128::from(*number).to_string().into(),
            (Self::Text, Value::Float(number)) => format!("{number:?}").into(),
            (Self::Engine, Value::Map(parts)) => match &parts[..] {
                [(_, durable), (_, disposable), (_, weights)] => {
                    engine(&cbor(durable), &cbor(disposable), &Self::Binary.write(weights))
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }
}

fn read_message(mut rest: &[u8]) -> Option<Value> {
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let key = decode_varint(&mut rest).ok().filter(|key| key >> 3 != 0)?;
        let value = match key & 7 {
            0 => Value::from(decode_varint(&mut rest).ok()? as i64),
            1 => Value::Tag(DOUBLE, Value::Float(f64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?)).into()),
            5 => Value::Float(f32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?).into()),
            2 => {
                let length = decode_varint(&mut rest).ok()? as usize;
                let content = rest.split_off(..length)?;
                match str::from_utf8(content) {
                    Ok(text) if !text.contains(char::is_control) => Value::from(text),
                    _ => read_message(content)
                        .filter(|message| Form::Protobuf.write(message) == content)
                        .unwrap_or_else(|| Value::Bytes(content.into())),
                }
            }
            _ => return None,
        };
        fields.push((Value::from(key >> 3), value));
    }
    Some(Value::Map(fields))
}

fn write_field((tag, value): &(Value, Value)) -> Vec<u8> {
    let mut body = Vec::new();
    let wire = match value {
        Value::Integer(number) => {
            encode_varint(i128::from(*number) as u64, &mut body);
            0
        }
        Value::Tag(_, number) => {
            body.extend(number.as_float().unwrap_or_default().to_le_bytes());
            1
        }
        Value::Float(number) => {
            body.extend((*number as f32).to_le_bytes());
            5
        }
        _ => {
            let content = Form::Protobuf.write(value);
            encode_varint(content.len() as u64, &mut body);
            body.extend(content);
            2
        }
    };
    let mut field = Vec::new();
    encode_varint(tag.as_integer().map_or(1, |tag| i128::from(tag) as u64) << 3 | wire, &mut field);
    [field, body].concat()
}

fn read_line(line: &[u8]) -> Value {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.%-".contains(byte);
    let token = |bytes: &[u8]| match str::from_utf8(bytes) {
        Ok(word) if in_word(&bytes[0]) => {
            let numbers = [word.parse::<i64>().ok().map(Value::from), word.parse().ok().map(Value::Float)];
            let is_faithful = |number: &Value| Form::Text.write(number) == bytes;
            numbers.into_iter().flatten().find(is_faithful).unwrap_or_else(|| word.into())
        }
        _ => Value::Bytes(bytes.into()),
    };
    Value::Array(line.chunk_by(|a, b| in_word(a) == in_word(b)).map(token).collect())
}

fn read_engine(bytes: &[u8]) -> Option<Value> {
    let length = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let (durable_end, mut parts) = (ENGINE_HEADER_BYTES + length(24)?, Vec::new());
    for (name, start) in [("durable", ENGINE_HEADER_BYTES), ("disposable", durable_end)] {
        parts.push((name.into(), ciborium::from_reader(bytes.get(start..)?).ok()?));
    }
    let weights = bytes.get((durable_end + length(32)?).next_multiple_of(ENGINE_ALIGNMENT)..bytes.len() - 16)?;
    parts.push(("weights".into(), Value::Bytes(weights.into())));
    Some(Value::Map(parts))
}

pub fn cbor(tree: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(tree, &mut bytes).unwrap();
    bytes
}

/// An intact file around any contents.
pub fn engine(durable: &[u8], disposable: &[u8], weights: &[u8]) -> Vec<u8> {
    let weights_start = (ENGINE_HEADER_BYTES + durable.len() + disposable.len()).next_multiple_of(ENGINE_ALIGNMENT);
    let lengths = [weights_start + weights.len() + 16, durable.len(), disposable.len()];
    let mut file = [&b"\x89TENON\r\n"[..], &tenon_runtime::engine_file::FORMAT_VERSION.to_le_bytes()].concat();
    file.extend(lengths.into_iter().flat_map(|length| (length as u64).to_le_bytes()));
    file.extend([durable, disposable].concat());
    file.resize(weights_start, 0);
    file.extend(weights);
    file.extend(xxh3_128(&file).to_le_bytes());
    file
}
