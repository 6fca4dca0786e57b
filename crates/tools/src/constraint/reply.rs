//! One sequence's way through thinking, calls and an answer.

use std::collections::HashMap;
use std::sync::Arc;

use tokenmill_grammar::Matcher;
use tokenmill_sampling::Constraint;

use super::course::{Course, Place, Stage, Then};
use super::plan::Plan;
use super::prose::{Signal, Watch};
use crate::Start;

/// A limit waits this many tokens at most for a character to be completed.
const MAX_TOKENS_TO_END_A_CHARACTER: usize = 3;

#[derive(Clone)]
pub struct Reply {
    plan: Arc<Plan>,
    course: Course,
    state: State,
    mask: Option<Arc<[u32]>>,
    /// The masks of the current stretch of prose. Markers are short, so there are few.
    prose_masks: HashMap<Watch, Arc<[u32]>>,
}

#[derive(Clone)]
enum State {
    Prose(Watch),
    /// Every grammar that the text may still turn out to match.
    Held {
        paths: Vec<Path>,
        may_end: bool,
    },
}

#[derive(Clone)]
struct Path {
    matcher: Matcher,
    then: Then,
    /// A call's head so far. Of any other text, only the latest token.
    text: Vec<u8>,
}

impl Reply {
    pub fn new(plan: Arc<Plan>, start: Start) -> Self {
        let mut course = Course::new(start);
        let place = match start {
            Start::Thinking => Place::Thinking,
            Start::Answer => Place::Answer,
            Start::Turn => Place::Turn,
        };
        let state = State::new(course.enter(&plan, place));
        Self { plan, course, state, mask: None, prose_masks: HashMap::new() }
    }

    fn enter(&mut self, place: Place) {
        self.state = State::new(self.course.enter(&self.plan, place));
        self.prose_masks.clear();
    }

    fn prose_mask(&self, watch: &Watch) -> Vec<u32> {
        let plan = &*self.plan;
        let mut mask = vec![u32::MAX; plan.vocab_size.div_ceil(32)];
        for token in plan.vocab_size as u32..mask.len() as u32 * 32 {
            set(&mut mask, token, false);
        }
        if !self.course.may_end(plan, watch.is_thinking) {
            plan.end_tokens.iter().for_each(|&token| set(&mut mask, token, false));
        }
        // A token that completes a marker may run on into what follows it.
        let mut sequels: Vec<(Signal, Option<State>)> = Vec::new();
        for &token in &plan.triggers.candidates {
            let Some((signal, rest)) = read(plan, &mut watch.clone(), token) else { continue };
            let known = sequels.iter().position(|(known, _)| *known == signal);
            let index = known.unwrap_or_else(|| {
                let mut course = self.course.clone();
                let stage = course.after(plan, signal).map(|place| course.enter(plan, place));
                sequels.push((signal, stage.map(State::new)));
                sequels.len() - 1
            });
            let fits = match &mut sequels[index].1 {
                Some(State::Prose(watch)) => plan.triggers.read(&mut watch.clone(), rest).is_none(),
                Some(State::Held { paths, .. }) => {
                    rest.is_empty() || paths.iter_mut().any(|path| path.matcher.fits(rest))
                }
                None => false,
            };
            set(&mut mask, token, fits);
        }
        mask
    }

    fn accept_prose(&mut self, mut watch: Watch, token: u32) -> Result<(), String> {
        let plan = Arc::clone(&self.plan);
        let Some((signal, rest)) = read(&plan, &mut watch, token) else {
            let is_thinking = watch.is_thinking;
            self.state = State::Prose(watch);
            if is_thinking {
                let is_whole = self.course.think(plan.tokenizer.token_bytes(token));
                let patience = if is_whole { 0 } else { MAX_TOKENS_TO_END_A_CHARACTER };
                if self.course.has_overthought(&plan, patience) {
                    self.enter(Place::Thinking);
                }
            }
            return Ok(());
        };
        let place = self.course.after(&plan, signal).ok_or("this marker is not allowed here")?;
        self.enter(place);
        match &mut self.state {
            State::Prose(watch) => drop(plan.triggers.read(watch, rest)),
            State::Held { .. } if rest.is_empty() => {}
            State::Held { .. } => self.advance(rest, |matcher| {
                if matcher.fits(rest) { matcher.push(rest).map(|()| true) } else { Ok(false) }
            })?,
        }
        Ok(())
    }

    /// Keeps the paths that `take` the text, and moves on from one that it completes.
    fn advance(
        &mut self,
        text: &[u8],
        take: impl Fn(&mut Matcher) -> Result<bool, String>,
    ) -> Result<(), String> {
        let State::Held { paths, .. } = &mut self.state else { return Ok(()) };
        let (mut kept, mut may_end) = (Vec::new(), false);
        for mut path in std::mem::take(paths) {
            if !take(&mut path.matcher)? {
                continue;
            }
            if !matches!(path.then, Then::Arguments(_)) {
                path.text.clear();
            }
            path.text.extend(text);
            if path.matcher.is_accepting() {
                let place = self.course.following(&self.plan, &path.then, &path.text)?;
                if !matches!(path.then, Then::Beside(_)) {
                    self.enter(place);
                    return Ok(());
                }
                if let State::Held { paths, may_end: can_end } =
                    State::new(self.course.enter(&self.plan, place))
                {
                    kept.extend(paths);
                    may_end |= can_end;
                }
            }
            kept.push(path);
        }
        self.state = State::Held { paths: kept, may_end };
        Ok(())
    }
}

impl State {
    fn new(stage: Stage) -> Self {
        match stage {
            Stage::Prose { is_thinking } => Self::Prose(Watch::new(is_thinking)),
            Stage::Held { options, mut may_end } => {
                let paths = options.into_iter().map(|(start, then)| {
                    let mut matcher = Matcher::clone(start);
                    may_end |= matches!(then, Then::Beside(Place::End)) && matcher.is_accepting();
                    Path { matcher, then, text: Vec::new() }
                });
                Self::Held { paths: paths.collect(), may_end }
            }
        }
    }
}

impl Constraint for Reply {
    fn allowed(&mut self) -> Result<&[u32], String> {
        let mask = match (self.mask.take(), &mut self.state) {
            (Some(mask), _) => mask,
            (None, State::Held { paths, may_end }) => {
                held_mask(&self.plan, paths, *may_end)?.into()
            }
            (None, State::Prose(watch)) => match self.prose_masks.get(watch) {
                Some(mask) => Arc::clone(mask),
                None => {
                    let watch = watch.clone();
                    let mask = self.prose_mask(&watch).into();
                    Arc::clone(self.prose_masks.entry(watch).or_insert(mask))
                }
            },
        };
        Ok(self.mask.insert(mask))
    }

    fn accept(&mut self, token: u32) -> Result<(), String> {
        if !is_set(self.allowed()?, token) {
            return Err(format!("the grammar does not allow token {token} here"));
        }
        self.mask = None;
        let plan = Arc::clone(&self.plan);
        match &self.state {
            State::Prose(watch) => self.accept_prose(watch.clone(), token),
            // An end token that a grammar names ends the reply too. With `ignore_eos` more follow.
            State::Held { .. } if plan.end_tokens.contains(&token) => {
                self.enter(Place::End);
                Ok(())
            }
            State::Held { .. } => self.advance(plan.tokenizer.token_bytes(token), |matcher| {
                let is_own_end =
                    matcher.is_accepting() && plan.tokenizer.end_tokens().contains(&token);
                let takes = !is_own_end && is_set(matcher.allowed()?, token);
                if takes { matcher.accept(token).map(|()| true) } else { Ok(false) }
            }),
        }
    }

    fn forced(&mut self) -> Vec<u32> {
        match &mut self.state {
            State::Held { paths, may_end: false } if paths.len() == 1 => {
                let tokens = paths[0].matcher.forced().into_iter();
                tokens.take_while(|token| !self.plan.end_tokens.contains(token)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}

fn held_mask(plan: &Plan, paths: &mut [Path], may_end: bool) -> Result<Vec<u32>, String> {
    let mut mask = vec![0; plan.vocab_size.div_ceil(32)];
    let mut has_whole_text = false;
    for Path { matcher, .. } in paths {
        has_whole_text |= matcher.is_accepting();
        mask.iter_mut().zip(matcher.allowed()?).for_each(|(word, allowed)| *word |= allowed);
    }
    // A grammar's own end is not always the reply's.
    if has_whole_text {
        plan.tokenizer.end_tokens().iter().for_each(|&token| set(&mut mask, token, false));
    }
    let is_text =
        |token| !plan.tokenizer.is_control(token) && !plan.tokenizer.end_tokens().contains(&token);
    for &token in &plan.end_tokens {
        if may_end {
            set(&mut mask, token, true);
        } else if is_text(token) {
            // A grammar would let it stand inside any string, and the reply would end there.
            set(&mut mask, token, false);
        }
    }
    Ok(mask)
}

fn read<'a>(plan: &'a Plan, watch: &mut Watch, token: u32) -> Option<(Signal, &'a [u8])> {
    let text = plan.tokenizer.token_bytes(token);
    match plan.tokenizer.is_control(token) {
        true => plan.triggers.read_control(watch, text).map(|signal| (signal, &[][..])),
        false => plan.triggers.read(watch, text),
    }
}

fn is_set(mask: &[u32], token: u32) -> bool {
    mask.get(token as usize / 32).is_some_and(|word| word >> (token % 32) & 1 == 1)
}

fn set(mask: &mut [u32], token: u32, is_allowed: bool) {
    if let Some(word) = mask.get_mut(token as usize / 32) {
        *word = *word & !(1 << (token % 32)) | u32::from(is_allowed) << (token % 32);
    }
}
