@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
    let entry = entry_of(workgroup, thread);
    if entry.start != NOWHERE {
        put(entry, narrow(entry.key), narrow(entry.value));
    }
}
