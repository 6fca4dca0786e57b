// What every kernel may use.

// The step's small arrays: see `Recorder::table`.
@group(1) @binding(0) var<storage, read> tables: array<u32>;

// The number of a workgroup in a grid that `flat` made.
fn flat_group(id: vec3<u32>) -> u32 {
    return id.y * 1024u + id.x;
}

// Never divides by infinity, of which WGSL promises nothing.
fn sigmoid(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(small, 1.0, x >= 0.0) / (1.0 + small);
}

// The normal distribution's, by Abramowitz and Stegun's 7.1.26: good to 1e-7.
fn cumulative_normal(x: f32) -> f32 {
    let z = min(abs(x) * 0.70710678, 10.0);
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let high = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    let tail = 0.5 * t * (0.254829592 + t * (-0.284496736 + t * high)) * exp(-z * z);
    return select(tail, 1.0 - tail, x >= 0.0);
}

// The arguments but `x` come from `activation_words`.
fn activate(kind: u32, x: f32, slope: f32, limit: f32) -> f32 {
    switch kind {
        case 0u: { return x * sigmoid(x); }
        case 1u: { return x * cumulative_normal(x); }
        case 2u: { return x * sigmoid(1.59576912 * (x + 0.044715 * x * x * x)); }
        case 3u: { return select(x, 0.0, x < 0.0); }
        // Some drivers' tanh overflows.
        case 4u: { return tanh(clamp(x, -10.0, 10.0)); }
        case 5u: { return sigmoid(x); }
        case 6u: { return min(x, limit) * sigmoid(slope * min(x, limit)); }
        default: { return x * slope; }
    }
}

// What multiplies an activation.
fn activation_factor(kind: u32, times: f32, limit: f32) -> f32 {
    return select(times, clamp(times, -limit, limit) + 1.0, kind == 6u);
}
