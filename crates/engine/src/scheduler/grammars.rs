//! Getting each constrained reply's next mask ready before it is planned.

use std::time::Instant;

use super::Scheduler;
use crate::Core;
use crate::lookahead::{ALLOWANCE, Lookahead};

impl<C: Core> Scheduler<C> {
    pub(super) fn look_ahead(&mut self) {
        let began = Instant::now();
        for task in &mut self.tasks {
            if let Some(done) = task.pending.as_ref().and_then(|pending| pending.take()) {
                task.resume(done);
            } else if let Some(sampler) = task.lend_sampler() {
                if task.has_slow_grammar() || began.elapsed() > ALLOWANCE {
                    task.pending = Some(self.slow_lane.send(sampler));
                } else {
                    task.resume(Lookahead::compute(sampler));
                }
            }
        }
    }
}
