// stream.wgsl, with each subgroup adding up its own sums first.

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) lanes: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let job = job_at(group.x);
    if job.tokens == 0u {
        return;
    }
    // Nothing says how `local_invocation_index` maps to lanes.
    let thread = subgroup * lanes + lane;
    prepare_levels(thread);
    var sums = slice_sums(job, group.y, thread);
    let stride = clamp(lanes, GROUP, THREADS);
    for (var distance = GROUP; distance < stride; distance *= 2u) {
        if TOKENS > 1u {
            sums += subgroupShuffleXor(sums, distance);
        } else {
            sums.x += subgroupShuffleXor(sums.x, distance);
        }
    }
    add_up(job, group.y, thread, sums, stride);
}
