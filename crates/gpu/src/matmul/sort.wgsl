// Gathers the choices of each expert into jobs, so that its weights are read once for many tokens.
// One workgroup does it all. The order is left to chance, and no result depends on it.

struct Params {
    choices: u32,
    experts: u32,
    jobs: u32,
    // The most tokens in a job.
    tokens: u32,
}

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> choices: array<u32>;
// For each expert: first its count of choices, then its next free place in the jobs.
@group(0) @binding(1) var<storage, read_write> tallies: array<atomic<u32>>;
@group(0) @binding(2) var<storage, read_write> routes: array<u32>;

const THREADS = 256u;

var<workgroup> jobs_taken: atomic<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let stride = 2u + p.tokens;
    if thread == 0u {
        atomicStore(&jobs_taken, 0u);
    }
    for (var expert = thread; expert < p.experts; expert += THREADS) {
        atomicStore(&tallies[expert], 0u);
    }
    for (var job = thread; job < p.jobs; job += THREADS) {
        routes[job * stride + 1u] = 0u;
    }
    workgroupBarrier();
    storageBarrier();
    for (var choice = thread; choice < p.choices; choice += THREADS) {
        atomicAdd(&tallies[choices[3u * choice]], 1u);
    }
    storageBarrier();
    for (var expert = thread; expert < p.experts; expert += THREADS) {
        let count = atomicLoad(&tallies[expert]);
        let jobs = (count + p.tokens - 1u) / p.tokens;
        let first = atomicAdd(&jobs_taken, jobs);
        atomicStore(&tallies[expert], first * p.tokens);
        for (var job = 0u; job < jobs; job++) {
            routes[(first + job) * stride] = expert;
            routes[(first + job) * stride + 1u] = min(p.tokens, count - job * p.tokens);
        }
    }
    storageBarrier();
    for (var choice = thread; choice < p.choices; choice += THREADS) {
        let at = atomicAdd(&tallies[choices[3u * choice]], 1u);
        routes[at / p.tokens * stride + 2u + at % p.tokens] = choice;
    }
}
