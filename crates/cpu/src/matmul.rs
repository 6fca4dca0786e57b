//! Dividing matrix products among threads.

use std::ops::Range;

use smallvec::SmallVec;
use tokenmill_backend::Product;

use crate::Cpu;
use crate::input::Input;
use crate::kernels::{MAX_STREAM_TOKENS, MAX_STREAMS, Sums};
use crate::layout::GROUP;
use crate::matrix::PackedMatrix;
use crate::pool::Disjoint;
use crate::rows::Rows;

/// Most tokens that pass over a panel before it is unpacked again.
const PANEL_TOKENS: usize = 128;

struct Target<'a> {
    matrix: &'a PackedMatrix,
    bias: Option<&'a [f32]>,
    out: Disjoint<'a, f32>,
    accumulate: bool,
}

pub(crate) fn matmul(cpu: &Cpu, input: &mut Input, rows: &Rows, products: &mut [Product<'_>]) {
    let tokens = rows.count();
    let mut targets = SmallVec::<[Target; 4]>::new();
    for product in products {
        let matrix: &PackedMatrix = product.weight.get();
        assert_eq!(matrix.columns, rows.width(), "the input is as wide as the weight");
        let form = matrix.layout.form;
        if targets.iter().all(|earlier| earlier.matrix.layout.form != form) {
            input.prepare(cpu, form, rows);
        }
        let out: &mut Rows = product.out.get_mut();
        assert!(!product.accumulate || (out.count(), out.width()) == (tokens, matrix.rows));
        out.reshape(tokens, matrix.rows);
        targets.push(Target {
            matrix,
            bias: product.bias.map(|bias| bias.get::<Vec<f32>>().as_slice()),
            out: Disjoint::new(out.values_mut()),
            accumulate: product.accumulate,
        });
    }
    match tokens {
        0 => {}
        1..=MAX_STREAM_TOKENS => by_streams(cpu, input, tokens, &targets),
        _ => by_panels(cpu, input, tokens, &targets),
    }
}

/// A task takes one group from each quarter of a matrix, and the next task the groups that follow.
/// Several distant streams keep more memory requests in flight than one does.
fn by_streams(cpu: &Cpu, input: &Input, tokens: usize, targets: &[Target]) {
    let groups: usize = targets.iter().map(|target| target.matrix.groups()).sum();
    let streams = (groups / (4 * cpu.pool.threads())).clamp(1, MAX_STREAMS);
    let tasks = |target: &Target| target.matrix.groups().div_ceil(streams);
    cpu.pool.run(targets.iter().map(tasks).sum(), |task, _| {
        let (target, first) = locate(targets, task, tasks);
        let groups: SmallVec<[usize; MAX_STREAMS]> =
            (first..target.matrix.groups()).step_by(tasks(target)).collect();
        let sums = &mut [Sums::ZERO; MAX_STREAMS * MAX_STREAM_TOKENS][..groups.len() * tokens];
        cpu.kernels.multiply_streams(target.matrix, &groups, input, sums);
        for (&group, sums) in groups.iter().zip(sums.chunks(tokens)) {
            // SAFETY: each group belongs to one task.
            unsafe { target.write(group, 0..tokens, sums) };
        }
    });
}

fn by_panels(cpu: &Cpu, input: &Input, tokens: usize, targets: &[Target]) {
    let tasks = |target: &Target| target.matrix.groups();
    let groups: usize = targets.iter().map(tasks).sum();
    let passes = tokens.div_ceil(PANEL_TOKENS);
    let pass_tokens = tokens.div_ceil(passes).next_multiple_of(4);
    cpu.pool.run(passes * groups, |task, _| {
        let (target, group) = locate(targets, task % groups, tasks);
        let first = task / groups * pass_tokens;
        let tokens = first..tokens.min(first + pass_tokens);
        let mut sums = SmallVec::<[Sums; PANEL_TOKENS]>::new();
        sums.resize(tokens.len(), Sums::ZERO);
        cpu.kernels.multiply_panel(target.matrix, group, input, tokens.clone(), &mut sums);
        // SAFETY: each group of each pass belongs to one task.
        unsafe { target.write(group, tokens, &sums) };
    });
}

/// The target that a task belongs to, and the task's number within it.
fn locate<'t, 'a>(
    targets: &'t [Target<'a>],
    mut task: usize,
    tasks: impl Fn(&Target) -> usize,
) -> (&'t Target<'a>, usize) {
    for target in targets {
        match task.checked_sub(tasks(target)) {
            Some(later) => task = later,
            None => return (target, task),
        }
    }
    unreachable!("tasks were counted over these targets")
}

impl Target<'_> {
    /// # Safety
    /// Nobody else may write this group for these tokens meanwhile.
    unsafe fn write(&self, group: usize, tokens: Range<usize>, sums: &[Sums]) {
        let width = self.matrix.rows;
        let columns = group * GROUP..width.min((group + 1) * GROUP);
        for (token, &Sums(mut sums)) in tokens.zip(sums) {
            if let Some(bias) = self.bias {
                sums.iter_mut().zip(&bias[columns.clone()]).for_each(|(sum, bias)| *sum += bias);
            }
            let at = token * width;
            // SAFETY: by the caller's word.
            let out = unsafe { self.out.slice(at + columns.start..at + columns.end) };
            match <&mut [f32; GROUP]>::try_from(&mut *out) {
                // The known length spares a call for every token.
                Ok(out) => self.deliver(&sums, out),
                Err(_) => self.deliver(&sums, out),
            }
        }
    }

    #[inline(always)]
    fn deliver(&self, sums: &[f32; GROUP], out: &mut [f32]) {
        if self.accumulate {
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
        } else {
            out.copy_from_slice(&sums[..out.len()]);
        }
    }
}
