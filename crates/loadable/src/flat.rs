//! Plain structs to and from FlatBuffers, with no generated code.
//!
//! Reading walks the buffer with the library's verifier, so every offset is checked before it is followed.

use flatbuffers::{FlatBufferBuilder, InvalidFlatbuffer, UnionWIPOffset, Verifier, VerifierOptions, WIPOffset};

use crate::{DataType, Domain, Interface, Version};

pub type Builder = FlatBufferBuilder<'static>;
pub type Offset = WIPOffset<UnionWIPOffset>;
pub type Result<T> = std::result::Result<T, String>;

pub fn read<T: Field>(bytes: &[u8]) -> Result<T> {
    // Offsets may point at the same data many times. The limit stops a small file from unfolding into a huge one.
    let limits = VerifierOptions { max_apparent_size: bytes.len().saturating_mul(16), ..VerifierOptions::default() };
    T::read(&mut Reader { bytes, verifier: Verifier::new(&limits, bytes) }, 0)
}

pub fn write(root: &impl Field<Stored = Offset>, identifier: &str, capacity: usize) -> Vec<u8> {
    let mut builder = Builder::with_capacity(capacity);
    let root = root.store(&mut builder);
    builder.finish(root, Some(identifier));
    builder.finished_data().to_vec()
}

pub struct Reader<'a> {
    bytes: &'a [u8],
    verifier: Verifier<'a, 'a>,
}

fn explain(fault: InvalidFlatbuffer) -> String {
    match fault {
        InvalidFlatbuffer::RangeOutOfBounds { .. } | InvalidFlatbuffer::SignedOffsetOutOfBounds { .. } => {
            "it points outside the file, which may be cut short".into()
        }
        InvalidFlatbuffer::Unaligned { position, .. } => format!("it points at byte {position}, which is not aligned"),
        _ => "it claims far more data than the file holds".into(),
    }
}

impl<'a> Reader<'a> {
    fn bytes(&mut self, at: usize, len: usize) -> Result<&'a [u8]> {
        self.verifier.range_in_buffer(at, len).map_err(explain)?;
        Ok(&self.bytes[at..][..len])
    }

    fn array<const N: usize>(&mut self, at: usize) -> Result<[u8; N]> {
        let bytes = self.bytes(at, N)?;
        Ok(std::array::from_fn(|index| bytes[index]))
    }

    fn follow(&mut self, at: usize) -> Result<usize> {
        Ok(at.saturating_add(self.verifier.get_uoffset(at).map_err(explain)? as usize))
    }

    /// The start and length of the vector that the offset at `at` points to.
    fn vector(&mut self, at: usize) -> Result<(usize, usize)> {
        let vector = self.follow(at)?;
        let len = self.verifier.get_uoffset(vector).map_err(explain)?;
        Ok((vector + 4, len as usize))
    }

    /// Where the first fields are of the table that the offset at `at` points to.
    pub fn fields<const N: usize>(&mut self, at: usize) -> Result<[Option<usize>; N]> {
        let position = self.follow(at)?;
        let mut table = self.verifier.visit_table(position).map_err(explain)?;
        let mut fields = [None; N];
        for (field, slot) in fields.iter_mut().zip(slots()) {
            *field = table.deref(slot).map_err(explain)?;
        }
        table.finish();
        Ok(fields)
    }
}

pub fn slots() -> impl Iterator<Item = u16> {
    (0..).map(flatbuffers::field_index_to_field_offset)
}

/// What a table or a vector can hold.
pub trait Field: Sized {
    /// What lies in the table or vector itself: a number, or an offset.
    type Stored: flatbuffers::Push + Copy + 'static;

    fn read(reader: &mut Reader<'_>, at: usize) -> Result<Self>;

    fn store(&self, builder: &mut Builder) -> Self::Stored;

    fn read_many(reader: &mut Reader<'_>, start: usize, len: usize) -> Result<Vec<Self>> {
        let size = size_of::<Self::Stored>();
        reader.bytes(start, len.saturating_mul(size))?;
        let item = |index| Self::read(reader, start + index * size).map_err(|cause| format!("entry {index}: {cause}"));
        (0..len).map(item).collect()
    }

    fn store_many(items: &[Self], builder: &mut Builder) -> Offset {
        let stored: Vec<_> = items.iter().map(|item| item.store(builder)).collect();
        builder.start_vector::<Self::Stored>(stored.len());
        stored.iter().rev().for_each(|&item| _ = builder.push(item));
        WIPOffset::new(builder.end_vector::<Self::Stored>(stored.len()).value())
    }
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl Field for $number {
            type Stored = Self;

            fn read(reader: &mut Reader<'_>, at: usize) -> Result<Self> {
                reader.array(at).map(Self::from_le_bytes)
            }

            fn store(&self, _: &mut Builder) -> Self {
                *self
            }
        }
    )+};
}
numbers!(u16, i16, u32, i32, u64);

/// Weights are vectors of bytes, so these are copied whole.
impl Field for u8 {
    type Stored = Self;

    fn read(reader: &mut Reader<'_>, at: usize) -> Result<Self> {
        reader.array(at).map(Self::from_le_bytes)
    }

    fn store(&self, _: &mut Builder) -> Self {
        *self
    }

    fn read_many(reader: &mut Reader<'_>, start: usize, len: usize) -> Result<Vec<Self>> {
        reader.bytes(start, len).map(<[u8]>::to_vec)
    }

    fn store_many(items: &[Self], builder: &mut Builder) -> Offset {
        builder.create_byte_string(items).as_union_value()
    }
}

macro_rules! codes {
    ($($code:ty: $number:ty),+) => {$(
        impl Field for $code {
            type Stored = $number;

            fn read(reader: &mut Reader<'_>, at: usize) -> Result<Self> {
                <$number>::read(reader, at)?.try_into()
            }

            fn store(&self, _: &mut Builder) -> $number {
                (*self).into()
            }
        }
    )+};
}
codes!(Interface: u32, Domain: u8, DataType: u8);

/// An inline struct of three bytes. It is written with a fourth, which readers take for padding.
impl Field for Version {
    type Stored = u32;

    fn read(reader: &mut Reader<'_>, at: usize) -> Result<Self> {
        reader.array(at).map(|[major, minor, sub_minor]| Self { major, minor, sub_minor })
    }

    fn store(&self, _: &mut Builder) -> u32 {
        u32::from_le_bytes([self.major, self.minor, self.sub_minor, 0])
    }
}

impl Field for String {
    type Stored = Offset;

    fn read(reader: &mut Reader<'_>, at: usize) -> Result<Self> {
        let (start, len) = reader.vector(at)?;
        Ok(Self::from_utf8_lossy(reader.bytes(start, len)?).into_owned())
    }

    fn store(&self, builder: &mut Builder) -> Offset {
        builder.create_byte_string(self.as_bytes()).as_union_value()
    }
}

impl<T: Field> Field for Vec<T> {
    type Stored = Offset;

    fn read(reader: &mut Reader<'_>, at: usize) -> Result<Self> {
        let (start, len) = reader.vector(at)?;
        T::read_many(reader, start, len)
    }

    fn store(&self, builder: &mut Builder) -> Offset {
        T::store_many(self, builder)
    }
}

/// Declares a struct that is a FlatBuffer table with the same fields in the same order.
///
/// Every field is written, even if empty: NVIDIA's runtime follows most of them without asking whether they are there.
macro_rules! table {
    ($(#[$doc:meta])* $vis:vis struct $name:ident { $($(#[$field_doc:meta])* $field_vis:vis $field:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        $vis struct $name {
            $($(#[$field_doc])* $field_vis $field: $type,)+
        }

        impl flat::Field for $name {
            type Stored = flat::Offset;

            fn read(reader: &mut flat::Reader<'_>, at: usize) -> flat::Result<Self> {
                let [$($field),+] = reader.fields(at)?;
                Ok(Self {$(
                    $field: $field
                        .map_or_else(|| Ok(<$type>::default()), |at| <$type as flat::Field>::read(reader, at))
                        .map_err(|cause| format!("{}: {cause}", stringify!($field)))?,
                )+})
            }

            fn store(&self, builder: &mut flat::Builder) -> flat::Offset {
                $(let $field = flat::Field::store(&self.$field, builder);)+
                let table = builder.start_table();
                let mut slots = flat::slots();
                $(builder.push_slot_always(slots.next().expect("the slots never end"), $field);)+
                builder.end_table(table).as_union_value()
            }
        }
    };
}
pub(crate) use table;
