//! Reductions, the exponential, and the activation that uses it.

use std::arch::x86_64::*;

/// Below this the exponential counts as zero, which keeps slow subnormals out of later sums.
const EXP_FLOOR: f32 = -60.0;

#[inline(always)]
pub(super) unsafe fn prefetch<T>(address: *const T) {
    _mm_prefetch::<_MM_HINT_T0>(address.cast());
}

#[inline(always)]
pub(super) unsafe fn prefetch_far<T>(address: *const T) {
    _mm_prefetch::<_MM_HINT_T1>(address.cast());
}

#[inline(always)]
pub(super) unsafe fn highest(lanes: __m256) -> f32 {
    let four = _mm_max_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
    let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
}

#[inline(always)]
pub(super) unsafe fn total(lanes: __m256) -> f32 {
    let four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}

/// `e^x` for `x` up to 88, to about two units in the last place. NaN stays NaN.
#[inline(always)]
pub(super) unsafe fn exp(x: __m256) -> __m256 {
    // Adding this leaves the nearest integer in the low bits.
    let rounder = _mm256_set1_ps(12_582_912.0);
    let shifted = _mm256_fmadd_ps(x, _mm256_set1_ps(std::f32::consts::LOG2_E), rounder);
    let twos = _mm256_sub_ps(shifted, rounder);
    // ln 2 in two parts, the first short enough for an exact product.
    let rest = _mm256_fnmadd_ps(twos, _mm256_set1_ps(355.0 / 512.0), x);
    let rest = _mm256_fnmadd_ps(twos, _mm256_set1_ps(-2.121_944_4e-4), rest);
    let mut series = _mm256_set1_ps(1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = _mm256_fmadd_ps(series, rest, _mm256_set1_ps(coefficient));
    }
    let exponent = _mm256_slli_epi32::<23>(_mm256_castps_si256(shifted));
    let power = _mm256_add_epi32(exponent, _mm256_castps_si256(_mm256_set1_ps(1.0)));
    let negligible = _mm256_cmp_ps::<_CMP_LT_OQ>(x, _mm256_set1_ps(EXP_FLOOR));
    _mm256_andnot_ps(negligible, _mm256_mul_ps(series, _mm256_castsi256_ps(power)))
}

#[target_feature(enable = "avx2,fma,f16c")]
pub(super) unsafe fn swiglu(gate: &mut [f32], up: &[f32]) {
    let ((gates, gate_rest), (ups, up_rest)) = (gate.as_chunks_mut(), up.as_chunks());
    for (gate, up) in gates.iter_mut().zip(ups) {
        swiglu_lanes(gate, up);
    }
    let (mut gate, mut up) = ([0.0; 8], [0.0; 8]);
    gate[..gate_rest.len()].copy_from_slice(gate_rest);
    up[..up_rest.len()].copy_from_slice(up_rest);
    swiglu_lanes(&mut gate, &up);
    gate_rest.copy_from_slice(&gate[..gate_rest.len()]);
}

#[inline(always)]
unsafe fn swiglu_lanes(gate: &mut [f32; 8], up: &[f32; 8]) {
    let x = _mm256_loadu_ps(gate.as_ptr());
    let negated = _mm256_min_ps(_mm256_set1_ps(-EXP_FLOOR), _mm256_sub_ps(_mm256_setzero_ps(), x));
    let silu = _mm256_div_ps(x, _mm256_add_ps(_mm256_set1_ps(1.0), exp(negated)));
    _mm256_storeu_ps(gate.as_mut_ptr(), _mm256_mul_ps(silu, _mm256_loadu_ps(up.as_ptr())));
}
