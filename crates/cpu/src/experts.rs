//! Sorting rows by expert, so that each chosen expert's weights are read once and no other's are.

use std::ops::Range;

use tokenmill_backend::{Experts, Stack};

use crate::input::Input;
use crate::matmul::{Part, multiply};
use crate::rows::Rows;
use crate::turns::Seat;
use crate::{Cpu, rowwise};

#[derive(Clone, Copy, Default)]
struct Choice {
    expert: usize,
    weight: f32,
    /// Its row among those sorted by expert.
    place: usize,
}

#[derive(Default)]
pub(crate) struct Mixture {
    /// Row after row, best first.
    choices: Vec<Choice>,
    /// Each expert's sorted rows.
    runs: Vec<Range<usize>>,
    sources: Vec<u32>,
    sorted: Rows,
    gates: Rows,
    ups: Rows,
}

impl Mixture {
    pub fn run(
        &mut self,
        cpu: &Cpu,
        (input, seat): (&mut Input, &mut Seat),
        experts: &Experts,
        [rows, scores]: [&Rows; 2],
        out: &mut Rows,
    ) {
        assert_eq!((out.count(), scores.count()), (rows.count(), rows.count()));
        self.choices.resize(rows.count() * experts.chosen, Choice::default());
        let work = experts.chosen * scores.width();
        rowwise::for_each_row(
            &cpu.pool,
            &mut self.choices,
            experts.chosen,
            work,
            |row, choices| {
                choose(experts, scores.row(row), choices);
            },
        );
        self.sort(scores.width(), experts.chosen);

        let Self { choices, runs, sources, sorted, gates, ups } = self;
        rowwise::gather(&cpu.pool, rows, sources, sorted);
        multiply(
            cpu,
            (input, seat),
            sorted,
            runs,
            [part(&experts.gate, gates), part(&experts.up, ups)],
        );
        gates.for_each(&cpu.pool, |index, row| {
            cpu.kernels.activate(experts.activation, row, Some(ups.row(index)));
        });
        multiply(cpu, (input, seat), gates, runs, [part(&experts.down, sorted)]);
        out.for_each(&cpu.pool, |index, row| {
            for choice in &choices[index * experts.chosen..][..experts.chosen] {
                rowwise::add(row, sorted.row(choice.place), choice.weight);
            }
        });
    }

    fn sort(&mut self, experts: usize, chosen: usize) {
        self.runs.clear();
        self.runs.resize(experts, 0..0);
        self.choices.iter().for_each(|choice| self.runs[choice.expert].end += 1);
        let mut start = 0;
        for run in &mut self.runs {
            (*run, start) = (start..start, start + run.end);
        }
        self.sources.resize(self.choices.len(), 0);
        for (index, choice) in self.choices.iter_mut().enumerate() {
            choice.place = self.runs[choice.expert].end;
            self.runs[choice.expert].end += 1;
            self.sources[choice.place] = (index / chosen) as u32;
        }
    }
}

fn part<'a>(stack: &'a Stack, out: &'a mut Rows) -> Part<'a> {
    Part::new(&stack.weight, stack.bias.as_ref(), out, false)
}

fn choose(experts: &Experts, scores: &[f32], choices: &mut [Choice]) {
    for (expert, &weight) in scores.iter().enumerate() {
        // NaN counts as the best, so that it reaches the output.
        let beats = |other: &Choice| weight > other.weight || weight.is_nan();
        let filled = expert.min(choices.len());
        let rank = filled - choices[..filled].iter().rev().take_while(|&it| beats(it)).count();
        if rank < choices.len() {
            choices[rank..].rotate_right(1);
            choices[rank] = Choice { expert, weight, place: 0 };
        }
    }
    let best = choices[0].weight;
    let total: f32 = match experts.renormalizes {
        true => choices.iter().map(|choice| (choice.weight - best).exp()).sum(),
        false => scores.iter().map(|score| (score - best).exp()).sum(),
    };
    let scales = experts.scales.as_ref().map(|scales| scales.get::<Vec<f32>>());
    for Choice { expert, weight, .. } in choices {
        *weight = (*weight - best).exp() / total * scales.map_or(1.0, |scales| scales[*expert]);
    }
}
