//! A mixture of experts.

use crate::{Activation, Matrix, Vector};

/// One matrix for each expert, and their biases one after another.
pub struct Stack {
    pub weight: Matrix,
    pub bias: Option<Vector>,
}

/// Each expert is `down(activation(gate(x)) * up(x))`.
pub struct Experts {
    pub gate: Stack,
    pub up: Stack,
    pub down: Stack,
    pub activation: Activation,
    /// Experts for each row: those with the highest scores, and of equals the first.
    pub chosen: usize,
    /// Whether the softmax of the scores is over the chosen experts alone, rather than all.
    pub renormalizes: bool,
    /// A further factor for each expert.
    pub scales: Option<Vector>,
}
