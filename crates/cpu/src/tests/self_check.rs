use std::ops::Range;

use tokenmill_backend::Activation;
use tokenmill_formats::WeightType;

use crate::Cpu;
use crate::input::{Input, NarrowBlock, WideBlock};
use crate::kernels::{DeltaRow, Kernels, Segment, Strip, Sums, available};
use crate::matmul::Target;
use crate::matrix::PackedMatrix;
use crate::rowwise::Norm;
use crate::scalar::Scalar;
use crate::self_check::{disagreement, first_sound};

/// The reference with one thing wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Faulty {
    Narrow,
    Wide,
    Streams,
    Panel,
    Norm,
    Activation,
    Products,
    Delta,
    Attention,
}

impl Faulty {
    fn spoil(&self, fault: Self, value: &mut f32) {
        if *self == fault {
            *value += 0.01;
        }
    }
}

impl Kernels for Faulty {
    fn name(&self) -> &'static str {
        "faulty"
    }

    fn narrow(&self, rows: &[f32], stride: usize, out: &mut [NarrowBlock]) {
        Scalar.narrow(rows, stride, out);
        self.spoil(Self::Narrow, &mut out[0].scale);
    }

    fn wide(&self, rows: &[f32], stride: usize, out: &mut [WideBlock]) {
        Scalar.wide(rows, stride, out);
        self.spoil(Self::Wide, &mut out[0].scale);
    }

    fn multiply_streams(
        &self,
        matrix: &PackedMatrix,
        groups: &[usize],
        input: &Input,
        tokens: Range<usize>,
        sums: &mut [Sums],
    ) {
        Scalar.multiply_streams(matrix, groups, input, tokens, sums);
        if (*self, matrix.weight_type) == (Self::Streams, WeightType::Q6K) {
            sums[0].0[15] = f32::NAN;
        }
    }

    fn panel_groups(&self) -> usize {
        1
    }

    unsafe fn multiply_panel(
        &self,
        target: &Target,
        groups: Range<usize>,
        input: &Input,
        mut tokens: Range<usize>,
    ) {
        tokens.end -= usize::from(*self == Self::Panel);
        // SAFETY: by the caller's word.
        unsafe { Scalar.multiply_panel(target, groups, input, tokens) };
    }

    fn normalize(&self, norm: &Norm, input: &[f32], out: &mut [f32]) {
        Scalar.normalize(norm, input, out);
        self.spoil(Self::Norm, &mut out[0]);
    }

    fn activate(&self, activation: Activation, row: &mut [f32], times: Option<&[f32]>) {
        Scalar.activate(activation, row, times);
        self.spoil(Self::Activation, &mut row[0]);
    }

    fn add_products(&self, sums: &mut [f32], a: &[f32], b: &[f32]) {
        Scalar.add_products(sums, a, b);
        self.spoil(Self::Products, &mut sums[0]);
    }

    fn delta_rule(&self, state: &mut [Strip], rows: &[DeltaRow], out: &mut [Strip]) {
        Scalar.delta_rule(state, rows, out);
        self.spoil(Self::Delta, &mut state[0][0]);
    }

    fn attend(
        &self,
        segment: &Segment,
        queries: &[f32],
        visible: &[Range<usize>],
        partials: &mut [f32],
    ) {
        Scalar.attend(segment, queries, visible, partials);
        self.spoil(Self::Attention, &mut partials[0]);
    }
}

#[test]
fn every_instruction_set_passes_and_the_best_is_used() {
    for kernels in available() {
        assert_eq!(disagreement(kernels), None, "{}", kernels.name());
    }
    let used = Cpu::new(1).kernels.name();
    assert_eq!(used, available()[0].name());
    if let Some(expected) = super::emulated_kernels() {
        assert_eq!(used, expected);
    }
}

#[test]
fn a_fault_in_any_kernel_is_named_and_the_next_set_is_used() {
    let faults: [(&Faulty, _); 9] = [
        (&Faulty::Narrow, "a product with Q"),
        (&Faulty::Wide, "Q8_0"),
        (&Faulty::Streams, "Q6_K"),
        (&Faulty::Panel, "F32"),
        (&Faulty::Norm, "norm"),
        (&Faulty::Activation, "activation"),
        (&Faulty::Products, "norm"),
        (&Faulty::Delta, "delta"),
        (&Faulty::Attention, "attention"),
    ];
    for (faulty, named) in faults {
        let found = disagreement(faulty).unwrap_or_default();
        assert!(found.contains(named), "{faulty:?}: {found}");
        let best = available()[0];
        assert_eq!(first_sound(&[faulty, best, &Scalar]).name(), best.name());
        assert_eq!(first_sound(&[faulty, faulty]).name(), "scalar");
    }
}
