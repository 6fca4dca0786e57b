//! Dividing matrix products among threads.

use std::ops::Range;

use smallvec::SmallVec;
use tokenmill_backend::{Matrix, Vector};

use crate::Cpu;
use crate::input::Input;
use crate::kernels::{MAX_STREAM_TOKENS, MAX_STREAMS, PANEL_TOKENS, Sums};
use crate::layout::{Form, GROUP};
use crate::matrix::PackedMatrix;
use crate::pool::Disjoint;
use crate::rows::Rows;
use crate::turns::Seat;

/// An input of more tokens than this, such as a large picture, is multiplied in waves of so many
/// tasks for each thread. Between waves another model may compute.
const WAVE_TOKENS: usize = 512;
const WAVE_TASKS: usize = 256;

/// One of the weights that share an input.
pub(crate) struct Part<'a> {
    matrix: &'a PackedMatrix,
    bias: Option<&'a Vec<f32>>,
    out: &'a mut Rows,
    accumulate: bool,
}

impl<'a> Part<'a> {
    pub fn new(
        weight: &'a Matrix,
        bias: Option<&'a Vector>,
        out: &'a mut Rows,
        accumulate: bool,
    ) -> Self {
        Self { matrix: weight.get(), bias: bias.map(Vector::get), out, accumulate }
    }
}

/// One matrix of a stack, the tokens that it takes, and where their products go.
pub(crate) struct Target<'a> {
    pub matrix: &'a PackedMatrix,
    first_group: usize,
    tokens: Range<usize>,
    tasks: Range<usize>,
    bias: Option<&'a [f32]>,
    out: Disjoint<'a, f32>,
    accumulate: bool,
}

/// Multiplies each of `runs`, which ascend, by the matrix at its own index in each part's stack.
pub(crate) fn multiply<'a>(
    cpu: &Cpu,
    (input, seat): (&mut Input, &mut Seat),
    rows: &Rows,
    runs: &[Range<usize>],
    parts: impl IntoIterator<Item = Part<'a>>,
) {
    seat.take_turn();
    assert!(runs.windows(2).all(|pair| pair[0].end <= pair[1].start));
    let (mut targets, mut forms) = (SmallVec::<[Target; 16]>::new(), SmallVec::<[Form; 4]>::new());
    for Part { matrix, bias, out, accumulate } in parts {
        assert_eq!(matrix.columns, rows.width(), "the input is as wide as the weight");
        if !forms.contains(&matrix.layout.form) {
            forms.push(matrix.layout.form);
            input.prepare(cpu, matrix.layout.form, rows);
        }
        assert!(!accumulate || (out.count(), out.width()) == (rows.count(), matrix.rows));
        out.reshape(rows.count(), matrix.rows);
        let out = Disjoint::new(out.values_mut());
        let used = runs.iter().enumerate().filter(|(_, tokens)| !tokens.is_empty());
        targets.extend(used.map(|(member, tokens)| Target {
            matrix,
            first_group: member * matrix.groups(),
            tokens: tokens.clone(),
            tasks: 0..0,
            bias: bias.map(|bias| &bias[member * matrix.rows..][..matrix.rows]),
            out: out.clone(),
            accumulate,
        }));
    }
    let groups: usize = targets.iter().map(|target| target.matrix.groups()).sum();
    let streams = (groups / (4 * cpu.pool.threads())).clamp(1, MAX_STREAMS);
    let mut tasks = 0;
    for target in &mut targets {
        let count = match target.tokens.len() {
            // An odd distance keeps the streams out of each other's cache sets.
            ..=MAX_STREAM_TOKENS => {
                let groups = target.matrix.groups();
                groups.min(groups.div_ceil(streams) | 1)
            }
            tokens => tokens.div_ceil(PANEL_TOKENS) * target.panels(cpu),
        };
        (target.tasks, tasks) = (tasks..tasks + count, tasks + count);
    }
    let wave =
        if rows.count() > WAVE_TOKENS { WAVE_TASKS * cpu.pool.threads() } else { usize::MAX };
    let is_streamed = targets.iter().all(|target| target.tokens.len() <= MAX_STREAM_TOKENS);
    for first in (0..tasks).step_by(wave) {
        seat.take_turn();
        cpu.pool.run_tasks(wave.min(tasks - first), is_streamed, |task, _| {
            let task = first + task;
            let target = &targets[targets.partition_point(|target| target.tasks.end <= task)];
            match target.tokens.len() {
                ..=MAX_STREAM_TOKENS => target.by_streams(cpu, input, task - target.tasks.start),
                _ => target.by_panel(cpu, input, task - target.tasks.start),
            }
        });
    }
}

impl Target<'_> {
    /// A task takes one group from each quarter of a matrix, and the next task the groups that
    /// follow. Several distant streams keep more memory requests in flight than one does.
    fn by_streams(&self, cpu: &Cpu, input: &Input, task: usize) {
        let groups = (task..self.matrix.groups()).step_by(self.tasks.len());
        let mut groups =
            SmallVec::<[_; MAX_STREAMS]>::from_iter(groups.map(|it| self.first_group + it));
        // Even steps from stream to stream would make the processor prefetch one more.
        if let [_, _, third, fourth] = &mut *groups {
            std::mem::swap(third, fourth);
        }
        let tokens = self.tokens.len();
        let sums = &mut [Sums::ZERO; MAX_STREAMS * MAX_STREAM_TOKENS][..groups.len() * tokens];
        cpu.kernels.multiply_streams(self.matrix, &groups, input, self.tokens.clone(), sums);
        for (&group, sums) in groups.iter().zip(sums.chunks(tokens)) {
            for (token, sums) in self.tokens.clone().zip(sums) {
                // SAFETY: each group of a target belongs to one task, and each token to one target.
                unsafe { self.write(group, token, *sums) };
            }
        }
    }

    fn panels(&self, cpu: &Cpu) -> usize {
        self.matrix.groups().div_ceil(cpu.kernels.panel_groups())
    }

    fn by_panel(&self, cpu: &Cpu, input: &Input, task: usize) {
        let (panels, size) = (self.panels(cpu), cpu.kernels.panel_groups());
        let (pass, passes, first) =
            (task / panels, self.tasks.len() / panels, task % panels * size);
        let end = self.matrix.groups().min(first + size);
        let groups = self.first_group + first..self.first_group + end;
        let start_of = |pass| self.tokens.start + self.tokens.len() * pass / passes;
        // SAFETY: each group of each pass belongs to one task.
        unsafe {
            cpu.kernels.multiply_panel(self, groups, input, start_of(pass)..start_of(pass + 1))
        };
    }

    /// Only for prefetching.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    pub fn address(&self, group: usize, token: usize) -> *const f32 {
        self.out.start().wrapping_add(token * self.matrix.rows + (group - self.first_group) * GROUP)
    }

    /// # Safety
    /// Nobody else may write this group for this token meanwhile.
    #[inline(always)]
    pub unsafe fn write(&self, group: usize, token: usize, sums: Sums) {
        let (first, width) = ((group - self.first_group) * GROUP, self.matrix.rows);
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
