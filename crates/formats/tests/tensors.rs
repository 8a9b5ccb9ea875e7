use std::fs;
use std::io::{Cursor, Write};

use tempfile::NamedTempFile;
use tenon_formats::tensors::{FileKind, read_npy, read_npz, read_raw, sniff, write_npy, write_npz};
use tenon_ir::{DType, Scalar, Tensor, TensorType};

fn file(suffix: &str, bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(suffix).unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn ramp(dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::from_fn(TensorType::new(dtype, shape), |index| Scalar::Int(index as i128))
}

#[test]
fn every_type_and_rank_reads_back() {
    use DType::*;
    let file = file("", b"");
    for dtype in [F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool] {
        for shape in [&[][..], &[3], &[2, 0], &[2, 1, 3]] {
            write_npy(file.path(), &ramp(dtype, shape)).unwrap();
            assert_eq!(read_npy(file.path()).unwrap(), ramp(if dtype == BF16 { F32 } else { dtype }, shape));
        }
    }
    assert_eq!(sniff(file.path()).unwrap(), FileKind::Npy);
}

#[test]
fn fortran_order_and_big_endian() {
    let file = file("", &npy(">i2", "True", "(2, 3)", &[0, 0, 0, 3, 0, 1, 0, 4, 0, 2, 0, 5]));
    assert_eq!(read_npy(file.path()).unwrap(), ramp(DType::I16, &[2, 3]));
}

#[test]
fn archives_keep_names_and_order_and_repeat() {
    let arrays = [("z/out:0", &ramp(DType::F32, &[2])), ("/a.npy", &ramp(DType::Bool, &[]))];
    let files = [file("", b""), file("", b"")];
    files.iter().for_each(|file| write_npz(file.path(), &arrays).unwrap());
    assert_eq!(fs::read(&files[0]).unwrap(), fs::read(&files[1]).unwrap());
    assert_eq!(sniff(files[0].path()).unwrap(), FileKind::Npz);

    assert!(write_npz(files[0].path(), &[arrays[0], arrays[0]]).is_err());
    assert_eq!(read_npz(files[0].path()).unwrap(), arrays.map(|(name, tensor)| (name.to_owned(), tensor.clone())));
}

#[test]
fn compressed_archives_are_read_unless_truncated() {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    archive.start_file("x.npy", options).unwrap();
    archive.write_all(&npy("|u1", "False", "(3,)", &[0, 1, 2])).unwrap();
    let bytes = archive.finish().unwrap().into_inner();
    assert_eq!(read_npz(file("", &bytes).path()).unwrap(), [("x".to_owned(), ramp(DType::U8, &[3]))]);
    assert!((0..bytes.len()).all(|length| read_npz(file("", &bytes[..length]).path()).is_err()));
}

#[test]
fn bad_arrays_are_explained() {
    for (bytes, cause) in [
        (npy("<f4", "False", "(1000000000,)", &[0; 4]), "takes 4000000000 bytes"),
        (npy("<c8", "False", "(1,)", &[0; 8]), "<c8"),
        (npy("|O", "False", "(1,)", &[]), "not supported"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "inside its header"),
        (Vec::new(), "cannot be read as an array"),
    ] {
        let text = read_npy(file(".npy", &bytes).path()).unwrap_err().to_string();
        assert!([cause, ".npy", "help:"].iter().all(|part| text.contains(part)), "{text}");
    }
}

#[test]
fn raw_buffers_must_have_the_exact_size() {
    let file = file(".bin", b"P5\0\0");
    assert_eq!(sniff(file.path()).unwrap(), FileKind::Raw);
    let read = |shape: [usize; 1]| read_raw(file.path(), &TensorType::new(DType::U16, shape));
    assert_eq!(read([2]).unwrap(), Tensor::new(&[2], vec![0x3550u16, 0]).unwrap());
    assert!(read([3]).unwrap_err().to_string().contains("has 4 bytes, but u16[3] takes 6"));
}

#[test]
fn content_decides_before_the_name() {
    assert_eq!(sniff(file(".npy", b"P5 1 1 255 x").path()).unwrap(), FileKind::Picture);
    assert_eq!(sniff(file(".PNG", b"damaged").path()).unwrap(), FileKind::Picture);
    assert_eq!(sniff(file(".npz", b"").path()).unwrap(), FileKind::Npz);
}

#[test]
fn an_archive_that_claims_to_unfold_past_the_limit_is_refused() {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    archive.start_file("x.npy", options).unwrap();
    archive.write_all(&npy("|u1", "False", "(3,)", &[0, 1, 2])).unwrap();
    let mut bytes = archive.finish().unwrap().into_inner();
    let size_in_directory = bytes.windows(4).position(|mark| mark == b"PK\x01\x02").unwrap() + 24;
    bytes[size_in_directory..][..4].copy_from_slice(&(1u32 << 31).to_le_bytes());
    assert_eq!(read_npz(file("", &bytes).path()).unwrap_err().diagnostics()[0].code, "limit.expansion");
}
