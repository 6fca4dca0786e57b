//! AVX-VNNI: dot products on 256 bits, for processors without AVX-512.
//!
//! AVX-512 has the same instructions in another encoding. The tests use that one where it is the
//! only one, so that these kernels are tested there too.

use std::arch::asm;
use std::arch::x86_64::__m256i;

pub(super) fn is_present() -> bool {
    is_x86_feature_detected!("avxvnni") || uses_stand_in()
}

#[inline(always)]
fn uses_stand_in() -> bool {
    cfg!(test)
        && !is_x86_feature_detected!("avxvnni")
        && is_x86_feature_detected!("avx512vnni")
        && is_x86_feature_detected!("avx512vl")
}

/// In assembly, which names the encoding. It is not `pure`, so that it is never moved past the check.
macro_rules! dot_product {
    ($name:ident, $instruction:literal) => {
        #[inline]
        #[target_feature(enable = "avx2")]
        pub(super) unsafe fn $name(mut sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
            if uses_stand_in() {
                dot_product!("{{evex}}", $instruction, sum, a, b);
            } else {
                dot_product!("{{vex}}", $instruction, sum, a, b);
            }
            sum
        }
    };
    ($encoding:literal, $instruction:literal, $sum:ident, $a:ident, $b:ident) => {
        asm!(
            concat!($encoding, " ", $instruction, " {0}, {1}, {2}"),
            inout(ymm_reg) $sum,
            in(ymm_reg) $a,
            in(ymm_reg) $b,
            options(nomem, nostack, preserves_flags),
        )
    };
}

dot_product!(add_bytes, "vpdpbusd");
dot_product!(add_words, "vpdpwssd");
