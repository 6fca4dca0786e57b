//! Projections, and the one way in which a step computes them.

use std::ops::{Deref, DerefMut};

use tokenmill_backend::{Activation, BackendError, Buffer, Executor, Matrix, Product, Vector};

use super::Workspace;
use crate::LoadError;
use crate::adapter::ActiveAdapters;
use crate::config::Names;
use crate::weights::Weights;

pub(crate) struct Linear {
    weight: Matrix,
    bias: Option<Vector>,
    /// Its number, for adapters.
    site: usize,
}

/// A projection and where its result goes.
pub(crate) struct Term<'a> {
    linear: &'a Linear,
    out: &'a mut Buffer,
    accumulate: bool,
}

/// An executor that also computes [`Linear`]s.
pub(crate) struct Runner {
    executor: Box<dyn Executor>,
    pub adapters: ActiveAdapters,
}

impl Linear {
    /// Where the settings do not say whether there is a bias, the file does.
    pub fn load(
        weights: Weights,
        names: Names,
        [outputs, inputs]: [usize; 2],
        biased: Option<bool>,
    ) -> Result<Self, LoadError> {
        let weight = weights.matrix(names, outputs, inputs)?;
        let biased = biased.map_or_else(|| weights.has(names, "bias"), Ok)?;
        Ok(Self {
            weight,
            bias: biased.then(|| weights.vector(names, "bias", outputs)).transpose()?,
            site: weights.site(names, [outputs, inputs]),
        })
    }

    /// From values that had to be rearranged, such as a convolution's.
    pub fn of(
        weights: Weights,
        values: &[f32],
        outputs: usize,
        bias: Option<Vector>,
    ) -> Result<Self, LoadError> {
        let shape = [outputs, values.len() / outputs];
        Ok(Self {
            weight: weights.matrix_of(values, shape)?,
            bias,
            site: weights.site([""; 2], shape),
        })
    }

    pub fn writing<'a>(&'a self, out: &'a mut Buffer) -> Term<'a> {
        Term { linear: self, out, accumulate: false }
    }

    pub fn adding_to<'a>(&'a self, out: &'a mut Buffer) -> Term<'a> {
        Term { linear: self, out, accumulate: true }
    }

    /// For one row that is no part of a step.
    pub fn apply_to_row<'a>(
        &self,
        row: &[f32],
        activation: Option<Activation>,
        work: &'a mut Workspace,
    ) -> Result<&'a [f32], BackendError> {
        let [input, out, ..] = &mut work.scratch;
        work.executor.write(row, row.len(), input);
        work.executor.matmul(input, &mut [self.writing(out).product()]);
        if let Some(activation) = activation {
            work.executor.activate(activation, out, None);
        }
        work.executor.read(out)
    }
}

impl Term<'_> {
    fn product(&mut self) -> Product<'_> {
        let Linear { weight, bias, .. } = self.linear;
        Product { weight, bias: bias.as_ref(), out: self.out, accumulate: self.accumulate }
    }
}

impl Runner {
    pub fn new(executor: Box<dyn Executor>) -> Self {
        Self { executor, adapters: ActiveAdapters::default() }
    }

    /// Every projection of a step's rows goes through here.
    pub fn project<const N: usize>(&mut self, input: &Buffer, mut terms: [Term; N]) {
        self.executor.matmul(input, &mut terms.each_mut().map(Term::product));
        terms.into_iter().for_each(|term| self.adapt(term.linear.site, input, term.out));
    }

    /// Adds the step's adapters to `out`, which the projection at `site` has made of `input`.
    pub fn adapt(&mut self, site: usize, input: &Buffer, out: &mut Buffer) {
        self.adapters.add(&mut *self.executor, site, input, out);
    }
}

impl Deref for Runner {
    type Target = dyn Executor;

    fn deref(&self) -> &Self::Target {
        &*self.executor
    }
}

impl DerefMut for Runner {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.executor
    }
}
