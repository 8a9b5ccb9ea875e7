//! Tensor files: NumPy's `.npy` and `.npz`, and raw buffers.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use bytes::Bytes;
use npyz::{Endianness, NpyHeader, Order, TypeChar, WriterBuilder};
use tenon_ir::{DType, Error, Result, Tensor, TensorType, file, limits};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::foreign::{self, NPY_MAGIC, ZIP_MAGIC};
use crate::{keep, pictures, read};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Npy,
    Npz,
    Picture,
    /// Anything else.
    Raw,
}

/// NumPy's letter for each type. It has no `bf16`, and saves the one of `ml_dtypes` as two opaque bytes.
const LETTERS: [(DType, TypeChar); 13] = [
    (DType::F16, TypeChar::Float),
    (DType::BF16, TypeChar::RawData),
    (DType::F32, TypeChar::Float),
    (DType::F64, TypeChar::Float),
    (DType::I8, TypeChar::Int),
    (DType::I16, TypeChar::Int),
    (DType::I32, TypeChar::Int),
    (DType::I64, TypeChar::Int),
    (DType::U8, TypeChar::Uint),
    (DType::U16, TypeChar::Uint),
    (DType::U32, TypeChar::Uint),
    (DType::U64, TypeChar::Uint),
    (DType::Bool, TypeChar::Bool),
];

/// Whether the bytes begin as those of a `.npy` or `.npz` file that has an array.
pub fn has_header(bytes: &[u8]) -> bool {
    bytes.starts_with(NPY_MAGIC) || bytes.starts_with(ZIP_MAGIC)
}

/// Tells what a file holds. A damaged file counts as what its name says, so that its reader gives the right error.
pub fn sniff(path: &Path) -> Result<FileKind> {
    let bytes = match read(path) {
        Err(error) if error.diagnostics()[0].code == file::FAILED_DOWNLOAD => Bytes::new(),
        bytes => bytes?,
    };
    Ok(match &bytes[..] {
        bytes if bytes.starts_with(NPY_MAGIC) => FileKind::Npy,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => FileKind::Npz,
        // A signature is too little here: a raw buffer can start with `P5`.
        _ if pictures::picture_size(path).is_ok() || image::ImageFormat::from_path(path).is_ok() => FileKind::Picture,
        _ if file::has_extension(path, "npy") => FileKind::Npy,
        _ if file::has_extension(path, "npz") => FileKind::Npz,
        _ => FileKind::Raw,
    })
}

pub fn read_npy(path: &Path) -> Result<Tensor> {
    parse_npy(read_arrays(path)?).map_err(|cause| {
        Error::input("npy", format!("cannot be read as an array: {cause}"))
            .file(path)
            .help("save an array of numbers with `numpy.save`")
    })
}

/// The arrays in the archive's order, under the names that NumPy gives them.
pub fn read_npz(path: &Path) -> Result<Vec<(String, Tensor)>> {
    parse_npz(&read_arrays(path)?).map_err(|cause| {
        let unreadable = |cause| {
            Error::input("npz", format!("cannot be read as an archive of arrays: {cause}"))
                .help("save arrays of numbers with `numpy.savez`")
        };
        cause.downcast::<Error>().unwrap_or_else(unreadable).file(path)
    })
}

/// The array in the bytes of a `.npy` file, or the first in those of a `.npz` file.
pub fn parse_array(bytes: Vec<u8>) -> io::Result<Tensor> {
    if !bytes.starts_with(b"PK") {
        return parse_npy(bytes.into());
    }
    parse_npz(&bytes)?.into_iter().next().map(|(_, array)| array).ok_or_else(|| io::Error::other("it is empty"))
}

/// Numbers written out can have just the length of raw ones. The name alone proves nothing, since NumPy's `tofile`
/// writes raw bytes under any.
pub fn refuse_text(path: &Path, bytes: &[u8]) -> Result<()> {
    let is_printed = |it: char| it.is_ascii_graphic() || it.is_ascii_whitespace();
    if ["csv", "json", "tsv", "txt"].iter().any(|extension| file::has_extension(path, extension))
        && !bytes.is_empty()
        && encoding_rs::UTF_8.decode(bytes).0.chars().all(is_printed)
    {
        return Err(Error::input("raw.text", "this is text, and a tensor's numbers must be binary")
            .file(path)
            .help("load it with `numpy.loadtxt` or `json.load`, and save the array with `numpy.save`"));
    }
    Ok(())
}

/// Reads little-endian elements in row-major order, with no header.
pub fn read_raw(path: &Path, ty: &TensorType) -> Result<Tensor> {
    let bytes = read_arrays(path)?;
    refuse_text(path, &bytes)?;
    ty.check_limits()?;
    if bytes.len() != ty.bytes() {
        return Err(Error::input("raw.size", format!("has {} bytes, but {ty} takes {}", bytes.len(), ty.bytes()))
            .file(path)
            .help("give exactly those elements with no header, or a .npy, .npz, PNG, JPEG or PNM file"));
    }
    Tensor::from_bytes(ty.dtype, &ty.shape, bytes)
}

/// `bf16` is written as `f32`, which NumPy can read and which loses nothing.
pub fn write_npy(path: &Path, tensor: &Tensor) -> Result<()> {
    crate::write(path, |file| encode_npy(file, tensor))
}

/// The same arrays always give the same bytes.
pub fn write_npz(path: &Path, arrays: &[(&str, &Tensor)]) -> Result<()> {
    crate::write(path, |file| {
        let mut archive = ZipWriter::new(file);
        for (name, tensor) in arrays {
            // Well below 4 GiB, to leave room for the header and for widening.
            let options = SimpleFileOptions::DEFAULT.large_file(tensor.bytes().len() >= 1 << 30);
            archive.start_file(format!("{name}.npy"), options.compression_method(CompressionMethod::Stored))?;
            encode_npy(&mut archive, tensor)?;
        }
        archive.finish()?;
        Ok(())
    })
}

fn read_arrays(path: &Path) -> Result<Bytes> {
    let bytes = keep(path)?;
    if foreign::is_pytorch(&bytes) {
        return Err(Error::input("input.format", "this is a file of PyTorch's, whose pickles tenon does not open")
            .file(path)
            .help("save the tensor with `numpy.save(FILE, tensor.numpy())`"));
    }
    Ok(bytes)
}

fn encode_npy(out: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    let tensor = tensor.cast(if tensor.dtype() == DType::BF16 { DType::F32 } else { tensor.dtype() });
    let (dtype, letter) = LETTERS.iter().find(|(dtype, _)| *dtype == tensor.dtype()).expect("every type has a letter");
    let descr = format!("{}{letter}{}", if dtype.size() == 1 { '|' } else { '<' }, dtype.size());
    let shape: Vec<_> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    let options =
        npyz::WriteOptions::new_header_only().dtype(npyz::DType::Plain(descr.parse().map_err(io::Error::other)?));
    options.shape(&shape).writer(&mut *out).write_header_only()?;
    out.write_all(tensor.bytes())
}

fn parse_npz(bytes: &[u8]) -> io::Result<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))?;
    let (count, subject) = (archive.len(), "the archive");
    let add_size = |sum: usize, at| archive.by_index_raw(at).map(|entry| sum.saturating_add(entry.size() as usize));
    let claimed = (0..count).try_fold(0, add_size)?;
    limits::check_expansion(bytes.len(), claimed, subject)
        .and_then(|()| limits::check_memory(claimed, subject))
        .map_err(io::Error::other)?;
    let array = |index| {
        let mut entry = archive.by_index(index)?;
        let name = entry.name()?.into_owned();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        // The spare byte lets the reader reach the end, where it checks the sum.
        let (mut data, most) = (Vec::new(), entry.size().saturating_add(1));
        let tensor = (&mut entry).take(most).read_to_end(&mut data).and_then(|_| parse_npy(data.into()));
        Ok((name.into(), tensor.map_err(|cause| io::Error::other(format!("`{name}`: {cause}")))?))
    };
    (0..count).map(array).collect()
}

fn parse_npy(bytes: Bytes) -> io::Result<Tensor> {
    // From version 2, the header's length has 32 bits, and npyz allocates whatever it claims.
    if let Some(&[2..=u8::MAX, _, a, b, c, d, ..]) = bytes.strip_prefix(NPY_MAGIC)
        && u32::from_le_bytes([a, b, c, d]) as usize > bytes.len()
    {
        return Err(io::Error::other("it ends inside its header"));
    }
    let mut rest = &bytes[..];
    let header = NpyHeader::from_reader(&mut rest)?;
    let unsupported = || io::Error::other(format!("elements of type {} are not supported", header.dtype().descr()));
    let npyz::DType::Plain(element) = header.dtype() else { return Err(unsupported()) };
    let is_element =
        |(dtype, letter): &&(DType, _)| *letter == element.type_char() && Some(dtype.size()) == element.num_bytes();
    let (dtype, _) = *LETTERS.iter().find(is_element).ok_or_else(unsupported)?;

    let mut data = bytes.slice_ref(rest);
    if element.endianness() == Endianness::Big {
        data = data.chunks(dtype.size()).flat_map(|element| element.iter().rev().copied()).collect();
    }
    let shape: Vec<_> = header.shape().iter().map(|&extent| extent as usize).collect();
    let stored = Tensor::from_bytes(dtype, &shape, data);
    let stored = stored.map_err(|error| io::Error::other(error.diagnostics()[0].message.clone()))?;
    Ok(if header.order() == Order::Fortran { to_row_major(&stored, header.strides()) } else { stored })
}

fn to_row_major(stored: &Tensor, strides: &[u64]) -> Tensor {
    Tensor::from_fn(stored.ty().clone(), |mut index| {
        let mut position = 0;
        for (&extent, &stride) in stored.shape().iter().zip(strides).rev() {
            (index, position) = (index / extent, position + index % extent * stride as usize);
        }
        stored.get(position)
    })
}
