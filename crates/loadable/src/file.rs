//! The tables of a loadable. The order of each table's fields is their order in the FlatBuffer.

use tenon_ir::Result;

use crate::flat::{self, table};
use crate::{DataType, Domain, Interface};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u8,
    pub minor: u8,
    pub sub_minor: u8,
}

impl Version {
    /// Of the file.
    pub const LOADABLE: Self = Self { major: 0, minor: 7, sub_minor: 0 };
    /// Of a blob of descriptors in the current layout. A surface list must have it to be read back as written.
    pub const DESCRIPTORS: Self = Self { major: 0, minor: 12, sub_minor: 3 };
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.sub_minor)
    }
}

table! {
    /// NVIDIA's runtime uses ids as positions, so each entry's `id` should be its place in its list.
    pub struct Loadable {
        pub version: Version,
        pub tasks: Vec<Task>,
        pub memory: Vec<Memory>,
        pub addresses: Vec<Address>,
        pub events: Vec<EventEntry>,
        pub blobs: Vec<Blob>,
        pub tensors: Vec<TensorDesc>,
        pub relocations: Vec<Relocation>,
        pub submits: Vec<Submit>,
    }
}

table! {
    pub struct Task {
        pub id: u16,
        pub interface: Interface,
        /// Which device; -1 for any.
        pub instance: i16,
        /// Ids of address entries. The task's descriptors index this list, and the first is the network descriptor.
        pub addresses: Vec<u16>,
        pub pre_actions: Vec<u16>,
        pub post_actions: Vec<u16>,
    }
}

table! {
    /// One allocation.
    pub struct Memory {
        pub id: u16,
        pub domain: Domain,
        /// Of [`memory_flags`](crate::memory_flags).
        pub flags: u16,
        pub size: u64,
        pub alignment: u32,
        /// The names of the blobs that fill it.
        pub contents: Vec<String>,
        /// Where each of those goes.
        pub offsets: Vec<u64>,
        /// Its place among the inputs, or among the outputs.
        pub bind_id: u16,
        pub tensor_desc_id: u16,
    }
}

table! {
    /// A range of a memory entry.
    pub struct Address {
        pub id: u16,
        pub mem_id: u16,
        pub offset: u64,
        pub size: u64,
    }
}

table! {
    /// Synchronisation between tasks, which NVIDIA's runtime ignores.
    pub struct EventEntry {
        pub id: u16,
        pub kind: u8,
        pub target: u16,
        pub value: u32,
        /// 0 waits and 1 signals.
        pub op: u8,
    }
}

table! {
    /// Named bytes: weights or descriptors.
    pub struct Blob {
        pub name: String,
        /// The length of `data`.
        pub size: u64,
        pub interface: Interface,
        /// One of [`sub_interface`](crate::sub_interface).
        pub sub_interface: u32,
        pub version: Version,
        pub data: Vec<u8>,
    }
}

table! {
    /// The shape and layout of an input or output.
    pub struct TensorDesc {
        pub name: String,
        pub id: u16,
        pub mem_id: u16,
        pub size: u64,
        pub offset: u64,
        /// One of [`data_format`](crate::data_format).
        pub data_format: u8,
        pub data_type: DataType,
        /// One of [`data_category`](crate::data_category).
        pub data_category: u8,
        /// One of [`pixel_format`](crate::pixel_format).
        pub pixel_format: u8,
        pub pixel_mapping: u8,
        pub n: i32,
        pub c: i32,
        pub h: i32,
        pub w: i32,
        /// Bytes in an element.
        pub stride_0: u32,
        /// Bytes from line to line.
        pub stride_1: u32,
        /// Bytes from surface to surface.
        pub stride_2: u32,
        /// Bytes from picture to picture.
        pub stride_3: u32,
        pub stride_4: u32,
        pub stride_5: u32,
        pub stride_6: u32,
        pub stride_7: u32,
    }
}

table! {
    /// A stride in a surface list that the runtime patches when a tensor is bound with other strides.
    pub struct Relocation {
        /// The tensor's address entry.
        pub address_id: u16,
        /// The memory entry that holds the surface list.
        pub write_id: u16,
        pub offset: u64,
        pub interface: Interface,
        pub sub_interface: u32,
        /// One of [`relocation_kind`](crate::relocation_kind).
        pub kind: u8,
    }
}

table! {
    /// Tasks that are handed over together, in order.
    pub struct Submit {
        pub id: u16,
        pub task_ids: Vec<u16>,
    }
}

impl Blob {
    /// Weights, or other bytes with no interface.
    pub fn new(name: impl Into<String>, data: Vec<u8>) -> Self {
        Self { name: name.into(), size: data.len() as u64, data, ..Self::default() }
    }

    /// One of a DLA task's [`DlaBlobs`](crate::DlaBlobs).
    pub fn descriptors(name: impl Into<String>, sub_interface: u32, data: Vec<u8>) -> Self {
        Self { interface: Interface::Dla, sub_interface, version: Version::DESCRIPTORS, ..Self::new(name, data) }
    }
}

const IDENTIFIER: &str = "NVDA";

impl Loadable {
    /// Whether the bytes begin as a loadable does. Older files have no identifier, and are known by their version.
    pub fn recognises(bytes: &[u8]) -> bool {
        table! {
            struct Head {
                version: Version,
            }
        }
        bytes.get(4..8) == Some(IDENTIFIER.as_bytes())
            || flat::read::<Head>(bytes).is_ok_and(|head| head.version == Version::LOADABLE)
    }

    /// Reads the tables, and checks that whatever they refer to exists.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        if !Self::recognises(bytes) {
            return Err(tenon_ir::Error::input("loadable.format", "this is not an NVDLA loadable"));
        }
        let loadable: Self = flat::read(bytes).map_err(crate::damaged)?;
        loadable.check_references()?;
        Ok(loadable)
    }

    /// The same tables always give the same bytes.
    pub fn write(&self) -> Result<Vec<u8>> {
        let data: usize = self.blobs.iter().map(|blob| blob.data.len()).sum();
        // A FlatBuffer ends at 2 GiB. The tables have 16-bit ids, so they stay far below the rest.
        const MOST_DATA: usize = 2000 << 20;
        if data > MOST_DATA {
            let message = format!("the weights take {} MiB, and a loadable holds {}", data >> 20, MOST_DATA >> 20);
            return Err(tenon_ir::Error::input("loadable.size", message));
        }
        Ok(flat::write(self, IDENTIFIER, data + (1 << 16)))
    }
}
