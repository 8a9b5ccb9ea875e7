//! What NVIDIA's runtime and kernel driver ask of a loadable, before the firmware sees it.

use tenon_ir::Error;
use tenon_loadable::{DlaTask, Domain, Layout, Loadable, Network, Task, memory_flags};

/// Before each run, the runtime fills again the memory of any blob that has this in its name.
const RELOADED: &str = "dep_graph";

fn complaint(message: String) -> Error {
    Error::input("nvdla.driver", message)
}

pub(crate) fn check_bindings(loadable: &Loadable, complaints: &mut Vec<Error>) {
    for (flag, role) in [(memory_flags::INPUT, "inputs"), (memory_flags::OUTPUT, "outputs")] {
        let bound = loadable.memory.iter().filter(|memory| memory.flags & flag != 0);
        let mut ids: Vec<_> = bound.map(|memory| usize::from(memory.bind_id)).collect();
        ids.sort_unstable();
        if let Some((due, id)) = ids.into_iter().enumerate().find(|(due, id)| due != id) {
            complaints.push(complaint(format!("the {role}' `bind_id`s must count from 0, and {id} stands for {due}")));
        }
    }
}

pub(crate) fn check_task(loadable: &Loadable, task: &Task, dla: &DlaTask, complaints: &mut Vec<Error>) {
    let mut complain = |cause: String| complaints.push(complaint(format!("task {}: {cause}", task.id)));
    let (count, most) = (task.addresses.len(), Network::MAX_ADDRESSES);
    if count > most {
        complain(format!("it has {count} addresses, and the driver takes {most}"));
    }
    if dla.operations.is_empty() {
        return complain("it has no operations, so the driver waits for an interrupt that never comes".into());
    }

    let provided = memory_flags::ALLOCATE | memory_flags::INPUT | memory_flags::OUTPUT;
    let mut entries = task.addresses.iter().map(|&id| usize::from(loadable.addresses[usize::from(id)].mem_id));
    let is_missing = |&entry: &usize| {
        let memory = &loadable.memory[entry];
        memory.domain == Domain::Dram && memory.flags & provided == 0
    };
    if let Some(entry) = entries.find(is_missing) {
        complain(format!("it lists memory entry {entry}, which is neither allocated nor bound"));
    }

    let network = &dla.network;
    let lists = [
        (0, "network descriptor"),
        (network.dependency_graph_index, "dependency graph"),
        (network.operation_desc_index, "operation list"),
        (network.surface_desc_index, "surface list"),
    ];
    for (index, list) in lists.into_iter().chain((network.num_luts > 0).then_some((network.lut_data_index, "LUT list")))
    {
        if let Ok((address, _)) = loadable.resolve(task, index)
            && address.offset != 0
        {
            let offset = address.offset;
            complain(format!(
                "the {list} is at byte {offset} of its memory entry, and the driver reads it from byte 0"
            ));
        }
    }

    // Files of the old layout were made for a runtime that ran them once.
    let counts_down = dla.layout == Layout::Current && dla.operations.iter().any(|op| op.node.dependency_count > 0);
    if let Ok((_, memory)) = loadable.resolve(task, network.dependency_graph_index)
        && counts_down
        && !memory.contents.iter().any(|name| name.contains(RELOADED))
    {
        complain(format!("the dependency graph's name lacks `{RELOADED}`, so a second run finds its counts used up"));
    }
}
