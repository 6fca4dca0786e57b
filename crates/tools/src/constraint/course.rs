//! What may come next at each place in a reply.

use std::sync::Arc;

use tokenmill_grammar::Matcher;

use super::layouts::list_separator;
use super::plan::{Head, Plan};
use super::prose::Signal;
use crate::Start;
use crate::format::spell;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// The start of the reply, or with channels of any message.
    Turn,
    AfterThinkingMarker,
    Thinking,
    AfterThinking,
    /// Where the answer's text or a call begins.
    Answer,
    /// The same, with no further line break.
    AfterGap,
    Preamble,
    AfterMessage,
    AfterCallMarker,
    /// The arguments of the callable tool with this number.
    Body(usize),
    AfterCall,
    AfterCallAndGap,
    InList,
    End,
}

/// What follows once a grammar's text is whole.
#[derive(Clone)]
pub enum Then {
    Enter(Place),
    /// The text may also go on.
    Beside(Place),
    Arguments(Head),
    CallEnd,
}

pub enum Stage<'a> {
    Prose { is_thinking: bool },
    Held { options: Vec<(&'a Arc<Matcher>, Then)>, may_end: bool },
}

/// What the reply has done so far.
#[derive(Clone)]
pub struct Course {
    has_called: bool,
    has_thought: bool,
    is_thinking: bool,
    thinking_tokens: usize,
    /// The bytes that the thinking's last character still lacks.
    missing_bytes: u32,
}

impl Course {
    pub fn new(start: Start) -> Self {
        let has_thought = start != Start::Turn;
        Self {
            has_called: false,
            has_thought,
            is_thinking: false,
            thinking_tokens: 0,
            missing_bytes: 0,
        }
    }

    pub fn enter<'a>(&mut self, plan: &'a Plan, place: Place) -> Stage<'a> {
        let (calls, thinking) = (plan.calls.as_ref(), plan.thinking.as_ref());
        let call = |head: &'a Head| (&head.matcher, Then::Arguments(head.clone()));
        let (mut options, mut may_end) = (Vec::new(), false);
        match place {
            Place::Turn if plan.channels.is_some() => {
                self.is_thinking = false;
                options = self.openings(plan);
            }
            Place::AfterThinkingMarker => match thinking.and_then(|it| it.after_marker.as_ref()) {
                Some(rest) => options.push((rest, Then::Enter(Place::Thinking))),
                None => return self.enter(plan, Place::Thinking),
            },
            Place::Thinking => {
                (self.is_thinking, self.has_thought) = (true, true);
                let limit = thinking.and_then(|it| it.limit.as_ref());
                let Some((_, closing)) = limit.filter(|_| self.has_overthought(plan, 0)) else {
                    return Stage::Prose { is_thinking: true };
                };
                let next =
                    if plan.channels.is_some() { Place::AfterMessage } else { Place::AfterGap };
                options.push((closing, Then::Enter(next)));
            }
            Place::Turn | Place::AfterThinking | Place::Answer | Place::AfterGap => {
                self.is_thinking = false;
                let is_padded = plan.syntax.thinking.is_some_and(|it| !it.padding[0].is_empty());
                if plan.answer.is_none() && !self.owes_call(plan) {
                    return Stage::Prose { is_thinking: false };
                } else if plan.channels.is_some() && !self.owes_call(plan) {
                    options.extend(
                        plan.answer.iter().map(|answer| (answer, Then::Beside(Place::End))),
                    );
                } else if let Some(channels) = plan.channels.as_ref() {
                    options.push((&channels.start, Then::Enter(Place::Turn)));
                } else {
                    options = self.openings(plan);
                    may_end = self.has_called;
                    let has_gap =
                        self.owes_call(plan) || place == Place::AfterThinking && is_padded;
                    if has_gap && place != Place::AfterGap {
                        options.push((&plan.gap, Then::Beside(Place::AfterGap)));
                    }
                }
            }
            Place::Preamble => return Stage::Prose { is_thinking: false },
            Place::AfterMessage => {
                options
                    .extend(plan.channels.iter().map(|it| (&it.start, Then::Enter(Place::Turn))));
                may_end = !self.is_thinking && self.may_end(plan, true);
            }
            Place::AfterCallMarker => options.extend(calls.map(|calls| call(&calls.after_marker))),
            Place::Body(tool) => {
                options.extend(calls.map(|it| (&it.bodies[tool].1, Then::CallEnd)))
            }
            Place::InList => options.extend(calls.map(|calls| call(&calls.next))),
            Place::AfterCall if self.is_thinking => return self.enter(plan, Place::Thinking),
            Place::AfterCall | Place::AfterCallAndGap => {
                may_end = true;
                if plan.parallel && list_separator(plan.syntax.format).is_none() {
                    options.extend(calls.map(|calls| call(&calls.next)));
                    if place == Place::AfterCall && !plan.syntax.format.gap.is_empty() {
                        options.push((&plan.gap, Then::Beside(Place::AfterCallAndGap)));
                    }
                }
            }
            Place::End => may_end = true,
        }
        Stage::Held { options, may_end }
    }

    /// The ways to begin a message, or a reply that is not free text.
    fn openings<'a>(&self, plan: &'a Plan) -> Vec<(&'a Arc<Matcher>, Then)> {
        let mut options = Vec::new();
        if let Some(thinking) = plan.thinking.as_ref().filter(|_| self.may_think(plan)) {
            options.push((&thinking.open, Then::Enter(Place::Thinking)));
        }
        if let Some(calls) = plan.calls.as_ref().filter(|_| self.may_call(plan)) {
            options.push((&calls.first.matcher, Then::Arguments(calls.first.clone())));
        }
        match &plan.channels {
            _ if self.owes_call(plan) => {}
            Some(channels) => {
                options.push((&channels.answer, Then::Enter(Place::Answer)));
                if plan.answer.is_none() {
                    options.push((&channels.preamble, Then::Enter(Place::Preamble)));
                }
            }
            None => {
                options.extend(plan.answer.iter().map(|answer| (answer, Then::Beside(Place::End))))
            }
        }
        options
    }

    /// Where a marker in prose leads. `None` if it may not be written.
    pub fn after(&self, plan: &Plan, signal: Signal) -> Option<Place> {
        match signal {
            Signal::ThinkingStart => self.may_think(plan).then_some(Place::AfterThinkingMarker),
            Signal::ThinkingEnd => Some(Place::AfterThinking),
            Signal::Call => self.may_call(plan).then_some(Place::AfterCallMarker),
            Signal::Body(tool) => tool.filter(|_| self.may_call(plan)).map(Place::Body),
            Signal::MessageEnd => Some(Place::AfterMessage),
            Signal::Header => None,
        }
    }

    /// Where a whole text leads. `text` is at least its end.
    pub fn following(&mut self, plan: &Plan, then: &Then, text: &[u8]) -> Result<Place, String> {
        Ok(match then {
            Then::Enter(place) | Then::Beside(place) => *place,
            Then::Arguments(head) => {
                let tool = plan.calls.as_ref().and_then(|calls| calls.named_in(head, text));
                Place::Body(tool.ok_or("the call names no tool")?)
            }
            Then::CallEnd => {
                self.has_called = true;
                let sign =
                    list_separator(plan.syntax.format).map(|(sign, _)| spell(&[sign], "", "", ""));
                let goes_on = sign.is_some_and(|sign| text.ends_with(sign.as_bytes()));
                if goes_on { Place::InList } else { Place::AfterCall }
            }
        })
    }

    /// Counts a token of thinking, and says whether it ends with a whole character.
    pub fn think(&mut self, text: &[u8]) -> bool {
        self.thinking_tokens += 1;
        for byte in text {
            self.missing_bytes = match byte.leading_ones() {
                1 => self.missing_bytes.saturating_sub(1),
                length => length.saturating_sub(1),
            };
        }
        self.missing_bytes == 0
    }

    pub fn has_overthought(&self, plan: &Plan, patience: usize) -> bool {
        let limit = plan.thinking.as_ref().and_then(|thinking| thinking.limit.as_ref());
        limit.is_some_and(|(most, _)| self.thinking_tokens >= most.saturating_add(patience))
    }

    /// Whether the reply may end in prose.
    pub fn may_end(&self, plan: &Plan, is_thinking: bool) -> bool {
        !is_thinking || self.has_called || !plan.required && plan.answer.is_none()
    }

    fn owes_call(&self, plan: &Plan) -> bool {
        plan.required && !self.has_called
    }

    fn may_call(&self, plan: &Plan) -> bool {
        plan.calls.is_some() && (plan.parallel || !self.has_called)
    }

    /// Thinking starts again only in a reply that is free to go on for ever anyway.
    fn may_think(&self, plan: &Plan) -> bool {
        let is_free = !plan.required && plan.answer.is_none() && !self.has_overthought(plan, 0);
        !self.has_thought || is_free
    }
}
