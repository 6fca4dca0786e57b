//! Dividing matrix products among threads.

use smallvec::SmallVec;
use tokenmill_backend::Product;

use crate::Cpu;
use crate::input::Input;
use crate::kernels::{MAX_STREAM_TOKENS, MAX_STREAMS, PANEL_TOKENS, Sums};
use crate::layout::GROUP;
use crate::matrix::PackedMatrix;
use crate::pool::Disjoint;
use crate::rows::Rows;

/// A weight, and where its products go.
pub(crate) struct Target<'a> {
    pub matrix: &'a PackedMatrix,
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
            for (token, sums) in sums.iter().enumerate() {
                // SAFETY: each group belongs to one task.
                unsafe { target.write(group, token, *sums) };
            }
        }
    });
}

fn by_panels(cpu: &Cpu, input: &Input, tokens: usize, targets: &[Target]) {
    let panel_groups = cpu.kernels.panel_groups();
    let tasks = |target: &Target| target.matrix.groups().div_ceil(panel_groups);
    let panels: usize = targets.iter().map(tasks).sum();
    let passes = tokens.div_ceil(PANEL_TOKENS);
    cpu.pool.run(passes * panels, |task, _| {
        let (pass, (target, panel)) = (task / panels, locate(targets, task % panels, tasks));
        let groups = panel * panel_groups..target.matrix.groups().min((panel + 1) * panel_groups);
        let tokens = tokens * pass / passes..tokens * (pass + 1) / passes;
        // SAFETY: each group of each pass belongs to one task.
        unsafe { cpu.kernels.multiply_panel(target, groups, input, tokens) };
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
    /// Only for prefetching.
    #[cfg(target_arch = "x86_64")]
    pub fn address(&self, group: usize, token: usize) -> *const f32 {
        self.out.start().wrapping_add(token * self.matrix.rows + group * GROUP)
    }

    /// # Safety
    /// Nobody else may write this group for this token meanwhile.
    #[inline(always)]
    pub unsafe fn write(&self, group: usize, token: usize, sums: Sums) {
        let (first, width) = (group * GROUP, self.matrix.rows);
        // SAFETY: by the caller's word.
        unsafe {
            // The known length makes each step of the usual case one vector operation.
            if first + GROUP <= width {
                self.deliver(sums, token * width, first, GROUP);
            } else {
                self.deliver(sums, token * width, first, width - first);
            }
        }
    }

    #[inline(always)]
    unsafe fn deliver(&self, Sums(mut sums): Sums, row: usize, first: usize, len: usize) {
        // SAFETY: by the word of `write`'s caller.
        let out = unsafe { self.out.slice(row + first..row + first + len) };
        let bias = self.bias.map(|bias| &bias[first..first + len]);
        for terms in [bias, self.accumulate.then_some(&*out)] {
            let Some(terms) = terms else { continue };
            for index in 0..len {
                sums[index] += terms[index];
            }
        }
        out.copy_from_slice(&sums[..len]);
    }
}
