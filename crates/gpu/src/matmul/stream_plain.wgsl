// stream.wgsl, with every sum passed through workgroup memory.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let job = job_at(group.x);
    if job.tokens == 0u {
        return;
    }
    prepare_levels(thread);
    add_up(job, group.y, thread, slice_sums(job, group.y, thread), GROUP);
}
