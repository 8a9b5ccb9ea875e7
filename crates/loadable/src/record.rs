//! Lists of descriptors, each in a slot of fixed size.

use std::io::Cursor;

use binrw::{BinRead, BinWrite};
use tenon_ir::Result;

use crate::damaged;

/// Reads the record in slot number `index`. An error calls it `noun index`.
pub fn read<T: BinRead>(list: &[u8], slot: usize, index: usize, noun: &str, args: T::Args<'_>) -> Result<T> {
    let bytes = list.chunks(slot).nth(index).unwrap_or_default();
    T::read_le_args(&mut Cursor::new(bytes), args).map_err(|error| {
        let cause = error.custom_err::<String>().map_or("it is cut short", String::as_str);
        damaged(format_args!("{noun} {index}: {cause}"))
    })
}

/// Appends a record, and zeros to the end of its slot.
pub fn append<T: for<'a> BinWrite<Args<'a> = ()>>(list: &mut Vec<u8>, slot: usize, record: &T) {
    let mut bytes = Cursor::new(Vec::with_capacity(slot));
    record.write_le(&mut bytes).expect("writing to memory does not fail");
    let mut bytes = bytes.into_inner();
    assert!(bytes.len() <= slot, "a record of {} bytes overflows its slot of {slot}", bytes.len());
    bytes.resize(slot, 0);
    list.append(&mut bytes);
}
