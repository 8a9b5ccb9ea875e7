//! Following a loadable's references: task to address, to memory, to blob.

use std::collections::HashMap;

use tenon_ir::Result;

use crate::{Address, Blob, Loadable, Memory, Task, TensorDesc, damaged, memory_flags};

fn entry<'a, T>(list: &'a [T], id: u16, noun: &str) -> Result<&'a T> {
    list.get(usize::from(id)).ok_or_else(|| damaged(format_args!("it refers to {noun} {id}, and has {}", list.len())))
}

impl Loadable {
    /// The tasks in the order in which they run.
    pub fn schedule(&self) -> Result<Vec<&Task>> {
        self.submits.iter().flat_map(|submit| &submit.task_ids).map(|&id| entry(&self.tasks, id, "task")).collect()
    }

    /// What an address index in a task's descriptors means.
    pub fn resolve(&self, task: &Task, index: i16) -> Result<(&Address, &Memory)> {
        let id = usize::try_from(index).ok().and_then(|index| task.addresses.get(index)).ok_or_else(|| {
            damaged(format_args!("task {} uses address {index}, and has {}", task.id, task.addresses.len()))
        })?;
        let address = entry(&self.addresses, *id, "address entry")?;
        Ok((address, entry(&self.memory, address.mem_id, "memory entry")?))
    }

    /// The blobs that fill a memory entry, each with its offset.
    pub fn contents<'a>(&'a self, memory: &'a Memory) -> impl Iterator<Item = (u64, &'a Blob)> {
        filling(memory).filter_map(|(offset, name)| Some((offset, self.blobs.iter().rfind(|blob| blob.name == name)?)))
    }

    /// In bind order.
    pub fn inputs(&self) -> Result<Vec<(&Memory, &TensorDesc)>> {
        self.bound(memory_flags::INPUT)
    }

    /// In bind order.
    pub fn outputs(&self) -> Result<Vec<(&Memory, &TensorDesc)>> {
        self.bound(memory_flags::OUTPUT)
    }

    fn bound(&self, flag: u16) -> Result<Vec<(&Memory, &TensorDesc)>> {
        let mut bound: Vec<_> = self.memory.iter().filter(|memory| memory.flags & flag != 0).collect();
        bound.sort_by_key(|memory| memory.bind_id);
        bound.into_iter().map(|memory| Ok((memory, entry(&self.tensors, memory.tensor_desc_id, "tensor")?))).collect()
    }

    /// The blob that holds the first byte at a task's address.
    pub(crate) fn blob_at(&self, task: &Task, index: i16) -> Option<&Blob> {
        let (address, memory) = self.resolve(task, index).ok()?;
        let holds = |offset, blob: &Blob| address.offset.checked_sub(offset).is_some_and(|within| within < blob.size);
        self.contents(memory).find(|&(offset, blob)| holds(offset, blob)).map(|(_, blob)| blob)
    }

    /// The first `len` bytes at a task's address once the loadable is loaded. An error calls them `what`.
    pub(crate) fn initial_bytes(&self, task: &Task, index: i16, len: usize, what: &str) -> Result<Vec<u8>> {
        if len == 0 {
            return Ok(Vec::new());
        }
        let (address, memory) = self.resolve(task, index)?;
        let (start, room) = (address.offset, memory.size.saturating_sub(address.offset));
        if len as u64 > room {
            return Err(damaged(format_args!("{what} of task {} needs {len} bytes, and has {room}", task.id)));
        }
        let mut bytes = vec![0; len];
        for (offset, blob) in self.contents(memory) {
            let skip = |from: u64, to: u64| usize::try_from(to.saturating_sub(from)).unwrap_or(usize::MAX);
            let source = blob.data.iter().skip(skip(offset, start));
            bytes.iter_mut().skip(skip(start, offset)).zip(source).for_each(|(to, from)| *to = *from);
        }
        Ok(bytes)
    }

    pub(crate) fn check_references(&self) -> Result<()> {
        if let Some(Blob { name, size, data, .. }) = self.blobs.iter().find(|blob| blob.size != blob.data.len() as u64)
        {
            return Err(damaged(format_args!("blob `{name}` claims {size} bytes, and has {}", data.len())));
        }
        let sizes: HashMap<_, _> = self.blobs.iter().map(|blob| (blob.name.as_str(), blob.size)).collect();
        for (id, memory) in self.memory.iter().enumerate() {
            if memory.flags & memory_flags::FILL != 0 && memory.contents.len() != memory.offsets.len() {
                return Err(damaged(format_args!("memory entry {id} does not have one offset for each of its blobs")));
            }
            for (offset, name) in filling(memory) {
                let size = sizes.get(name).ok_or_else(|| damaged(format_args!("blob `{name}` is missing")))?;
                if offset.saturating_add(*size) > memory.size {
                    return Err(damaged(format_args!(
                        "blob `{name}` has {size} bytes at offset {offset} of memory entry {id}, which has {}",
                        memory.size
                    )));
                }
            }
        }
        for address in &self.addresses {
            entry(&self.memory, address.mem_id, "memory entry")?;
        }
        for &id in self.tasks.iter().flat_map(|task| &task.addresses) {
            entry(&self.addresses, id, "address entry")?;
        }
        self.schedule().and(self.inputs()).and(self.outputs()).map(drop)
    }
}

/// The offsets and names of the blobs that fill a memory entry. Old files give unfilled entries an empty name.
fn filling(memory: &Memory) -> impl Iterator<Item = (u64, &str)> {
    let named = memory.offsets.iter().copied().zip(memory.contents.iter().map(String::as_str));
    named.filter(|(_, name)| memory.flags & memory_flags::FILL != 0 && !name.is_empty())
}
