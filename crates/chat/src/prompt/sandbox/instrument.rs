//! Rewrites a compiled template so that it calls the guards in `operators` and `calls`.
//!
//! Guards are filters and tests whose names a template cannot write. Those that only look at a
//! value are tests, because minijinja charges filters for every string that passes through.

use std::collections::HashSet;

use minijinja::Error;
use minijinja::machinery::Instruction::{self, *};
use minijinja::machinery::Instructions;

use super::{calls, operators, refusal};
use crate::prompt::markup;

/// Tells minijinja to look a filter or a test up by its name.
const UNCACHED: u8 = u8::MAX;

const MAX_SPREAD_MAPS: usize = 8;

pub fn guard<'a>(original: &Instructions<'a>) -> Result<Instructions<'a>, Error> {
    let mut steps: Vec<_> = (0..).map_while(|at| original.get(at).cloned()).collect();
    let targets: HashSet<u32> = steps.iter_mut().filter_map(|step| target(step).copied()).collect();
    let has_safe_strings = steps
        .iter()
        .any(|step| matches!(step, ApplyFilter(name, ..) if markup::FILTERS.contains(name)));
    let code = Instructions::new(original.name(), original.source());
    let mut writer = Writer { code, line: 0, next: 0, has_safe_strings };
    let (mut starts, mut jumps) = (Vec::new(), Vec::new());
    let mut follows_word = false;
    for (at, mut step) in (0..).zip(steps) {
        writer.line = original.get_line(at).unwrap_or(0) as u16;
        starts.push(writer.next);
        let takes_word = follows_word && !targets.contains(&at);
        follows_word = matches!(&step, LoadConst(value) if value.as_str().is_some_and(|text| text.len() <= 256));
        let is_jump = target(&mut step).is_some();
        writer.guarded(step, takes_word)?;
        jumps.extend(is_jump.then(|| writer.next - 1));
    }
    starts.push(writer.next);
    for at in jumps {
        if let Some(target) = writer.code.get_mut(at).and_then(target) {
            *target = starts[*target as usize];
        }
    }
    Ok(writer.code)
}

fn target<'a>(step: &'a mut Instruction) -> Option<&'a mut u32> {
    match step {
        Iterate(target)
        | Jump(target)
        | JumpIfFalse(target)
        | JumpIfFalseOrPop(target)
        | JumpIfTrueOrPop(target)
        | BuildMacro(_, target, _) => Some(target),
        _ => None,
    }
}

struct Writer<'a> {
    code: Instructions<'a>,
    line: u16,
    next: u32,
    has_safe_strings: bool,
}

impl<'a> Writer<'a> {
    /// A jump is always the last instruction written. `takes_word` says that the last operand is a
    /// short literal string, which makes a comparison or a lookup cheap.
    fn guarded(&mut self, step: Instruction<'a>, takes_word: bool) -> Result<(), Error> {
        match step {
            Eq | Ne | GetItem if takes_word => self.add(step),
            Eq | Ne | Gt | Gte | Lt | Lte => self.check_pair(operators::COMPARE).add(step),
            In | CompareAndPreserve(_) => self.check_pair(operators::SEARCH).add(step),
            GetItem => self.check_pair(operators::INDEX).add(step),
            Mul => self.check_pair(operators::REPEAT).add(step).settle(),
            Add if self.has_safe_strings => self.check_pair(operators::ADDENDS).add(step).settle(),
            Add => self.add(step).settle(),
            Slice => self.filter(operators::SLICE, 4).add(UnpackList(4)).add(step).settle(),
            PushLoop(_) => self.check(operators::SCAN).add(step),
            MergeKwargs(0..=MAX_SPREAD_MAPS) => self.add(step).check(operators::SCAN),
            StringConcat => self.make_text().add(Swap).make_text().add(Swap).add(step).settle(),
            // These hold the items of a loop that passed its condition, or the output of a block.
            BuildList(None) | BuildTuple(None) | EndCapture => self.add(step).settle(),
            CallFunction(_, Some(_)) | CallObject(Some(_)) => self.add(step).check(operators::KEEP),
            BuildList(Some(_)) | BuildTuple(Some(_)) => self.add(step).check(operators::NEST),
            BuildMap(pairs) => self.add(BuildList(Some(2 * pairs))).filter(operators::MAP, 1),
            SetAttr(_) => self.add(Swap).check(operators::STORE).add(Swap).add(step),
            // The macro's list of parameters is on top.
            BuildMacro(..) => self.check(operators::NEST).add(step),
            Enclose(_) => self.notify(operators::ENCLOSE).add(step),
            Iterate(_) => self.notify(operators::KEEP).add(step),
            EmitRaw(text) => self.add(LoadConst(text.into())).add(Emit),
            ApplyFilter(name, Some(count), _) => self.call(calls::FILTER, name, count),
            CallMethod(name, Some(count)) => self.call(calls::METHOD, name, count),
            PerformTest(name, Some(1), _) if calls::TYPE_TESTS.contains(&name) => self.add(step),
            PerformTest(name, Some(count), _) => self.call(calls::TEST, name, count),

            UnpackLists(_)
            | ApplyFilter(_, None, _)
            | PerformTest(_, None, _)
            | CallMethod(_, None)
            | CallFunction(_, None)
            | CallObject(None) => {
                return Err(self.unsupported("`*` before an argument"));
            }
            MergeKwargs(_) => return Err(self.unsupported("a call with so many `**`")),
            PushAutoEscape | PopAutoEscape => return Err(self.unsupported("`autoescape`")),

            // Listed so that an instruction in a later version of minijinja needs a decision.
            StoreLocal(_) | Lookup(_) | GetAttr(_) | LoadConst(_) | BuildKwargs(_)
            | UnpackList(_) | Sub | Div | IntDiv | Rem | Pow | Neg | Not | Emit | PushWith
            | PushDidNotIterate | PopFrame | PopLoopFrame | Jump(_) | JumpIfFalse(_)
            | JumpIfFalseOrPop(_) | JumpIfTrueOrPop(_) | BeginCapture(_) | DupTop | DiscardTop
            | FastRecurse | Swap | Return | IsUndefined | GetClosure => self.add(step),
        };
        Ok(())
    }

    fn add(&mut self, step: Instruction<'a>) -> &mut Self {
        self.next = self.code.add_with_line(step, self.line) + 1;
        self
    }

    fn filter(&mut self, guard: &'static str, arguments: u16) -> &mut Self {
        self.add(ApplyFilter(guard, Some(arguments), UNCACHED))
    }

    fn test(&mut self, guard: &'static str) -> &mut Self {
        self.add(PerformTest(guard, Some(1), UNCACHED))
    }

    /// Runs a guard that needs no value.
    fn notify(&mut self, guard: &'static str) -> &mut Self {
        self.add(LoadConst(().into())).test(guard).add(DiscardTop)
    }

    /// Shows the top value to a guard.
    fn check(&mut self, guard: &'static str) -> &mut Self {
        self.add(DupTop).test(guard).add(DiscardTop)
    }

    /// Shows the top two values to a guard, which gives them back with the top one first.
    fn check_pair(&mut self, guard: &'static str) -> &mut Self {
        self.filter(guard, 2).add(UnpackList(2))
    }

    /// Passes the top value through `filter` if it passes `test`.
    fn convert(&mut self, test: &'static str, filter: &'static str) -> &mut Self {
        let after = self.add(DupTop).test(test).next + 2;
        self.add(JumpIfFalse(after)).filter(filter, 1)
    }

    fn settle(&mut self) -> &mut Self {
        self.convert(operators::KEEP, operators::SETTLE)
    }

    fn make_text(&mut self) -> &mut Self {
        self.convert(operators::IS_NOT_TEXT, operators::TO_TEXT)
    }

    /// Hands a call to a guard, with the callee's name after its arguments.
    fn call(&mut self, guard: &'static str, name: &str, arguments: u16) -> &mut Self {
        self.add(LoadConst(name.into())).filter(guard, arguments + 1)
    }

    fn unsupported(&self, what: &str) -> Error {
        refusal(format!("{what} on line {} is not supported", self.line))
    }
}
