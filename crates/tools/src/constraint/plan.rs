//! What every sequence of one request shares: its grammars, and the markers to watch for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokenmill_grammar::{
    Compiler, Grammar, GrammarError, Matcher, Unenforceable, enforceable, quote,
};
use tokenmill_tokenizer::Tokenizer;

use super::arguments::Arguments;
use super::prose::{Signal, Trigger, Triggers};
use super::rules::{Rules, marker};
use super::{BuildError, Demands, layouts};
use crate::format::{Layout, Part, Placement, Thinking, spell};
use crate::tool::is_name_character;
use crate::{InvalidTool, Syntax};

const MAX_CALLABLE_TOOLS: usize = 1024;
const MAX_COMPILE_TIME: Duration = Duration::from_secs(20);

pub struct Plan {
    pub syntax: Syntax,
    pub tokenizer: Arc<Tokenizer>,
    pub vocab_size: usize,
    pub end_tokens: Vec<u32>,
    pub required: bool,
    pub parallel: bool,
    pub triggers: Triggers,
    /// Line breaks that may come before a call or an answer.
    pub gap: Arc<Matcher>,
    pub answer: Option<Arc<Matcher>>,
    pub calls: Option<Calls>,
    pub thinking: Option<Thoughts>,
    pub channels: Option<Headers>,
}

pub struct Calls {
    pub first: Head,
    /// The same, once its first marker has been written.
    pub after_marker: Head,
    pub next: Head,
    /// Each callable tool's name, and the rest of a call to it.
    pub bodies: Vec<(String, Arc<Matcher>)>,
}

/// A call up to its arguments.
#[derive(Clone)]
pub struct Head {
    pub matcher: Arc<Matcher>,
    /// The texts that may come before the name.
    leads: Arc<[String]>,
}

pub struct Thoughts {
    pub open: Arc<Matcher>,
    /// What follows the marker in `open`, if anything does.
    pub after_marker: Option<Arc<Matcher>>,
    /// The most tokens, and the text that is forced after them.
    pub limit: Option<(usize, Arc<Matcher>)>,
}

pub struct Headers {
    pub start: Arc<Matcher>,
    pub answer: Arc<Matcher>,
    pub preamble: Arc<Matcher>,
}

impl Plan {
    pub fn new(compiler: &Compiler, demands: Demands) -> Result<Self, BuildError> {
        let Demands { syntax, callable, .. } = demands;
        let tokenizer = Arc::clone(compiler.tokenizer());
        let vocab_size = compiler.vocab_size();
        let one_of = |layouts: &[Layout]| {
            let layouts: Vec<_> = layouts.iter().map(|layout| layout.to_vec()).collect();
            compiler.prepare(&layouts::grammar(syntax, &layouts, &[]))
        };
        let thinking = syntax.thinking.map(|thinking| {
            let rest = Some(&thinking.open[1..]).filter(|rest| !rest.is_empty());
            let closing = || compiler.prepare(&closing(syntax, thinking, demands.stop_sentence));
            Ok::<_, GrammarError>(Thoughts {
                open: one_of(&[thinking.open])?,
                after_marker: rest.map(|rest| one_of(&[rest])).transpose()?,
                limit: demands
                    .max_thinking_tokens
                    .map(|most| closing().map(|it| (most, it)))
                    .transpose()?,
            })
        });
        let channels = syntax.format.channels().map(|channels| {
            Ok::<_, GrammarError>(Headers {
                start: one_of(&[channels.start])?,
                answer: one_of(&[channels.answer, channels.json_answer])?,
                preamble: one_of(&[channels.preamble])?,
            })
        });
        let mut end_tokens = syntax.end_tokens(&tokenizer);
        end_tokens.retain(|&token| (token as usize) < vocab_size);
        Ok(Self {
            syntax: syntax.clone(),
            end_tokens,
            required: demands.required && !callable.is_empty(),
            parallel: demands.parallel && syntax.format.separator.is_some(),
            triggers: Triggers::new(triggers(demands), &tokenizer, vocab_size),
            gap: compiler.prepare(&Grammar::Regex(r"\n{1,2}".into()))?,
            answer: demands.answer.map(|grammar| compiler.prepare(grammar)).transpose()?,
            calls: Calls::new(compiler, demands)?,
            thinking: thinking.transpose()?,
            channels: channels.transpose()?,
            tokenizer,
            vocab_size,
        })
    }
}

impl Calls {
    fn new(compiler: &Compiler, demands: Demands) -> Result<Option<Self>, BuildError> {
        let Demands { syntax, tools, callable, parallel, .. } = demands;
        let refuse = |index: usize, problem: String| InvalidTool {
            index,
            problem: format!("`{}`: {problem}", tools[index].name),
        };
        if let Some(&index) = callable.get(MAX_CALLABLE_TOOLS) {
            let problem = format!("at most {MAX_CALLABLE_TOOLS} tools may be callable");
            return Err(refuse(index, problem).into());
        }
        let (tail, deadline) = (layouts::tail(syntax, parallel), Instant::now() + MAX_COMPILE_TIME);
        let arguments = Arguments { compiler, syntax, tail, deadline };
        let mut bodies = Vec::new();
        for (index, tool) in tools.iter().enumerate() {
            let refuse = |error: GrammarError| refuse(index, error.to_string());
            if callable.contains(&index) {
                bodies.push((tool.name.clone(), arguments.prepare(tool).map_err(refuse)?));
            } else if tool.strict {
                enforceable(&tool.parameters, Unenforceable::Refuse).map_err(refuse)?;
            }
        }
        if bodies.is_empty() {
            return Ok(None);
        }

        let format = syntax.format;
        let names: Vec<_> = bodies.iter().map(|(name, _)| name.as_str()).collect();
        let after = |lead: &[Part]| -> Vec<_> {
            layouts::heads(format).map(|head| [lead, &head].concat()).collect()
        };
        let first = after(format.opening);
        let marked = first.iter().filter(|head| matches!(head[0], Part::Marker(_)));
        let after_marker: Vec<_> = marked.map(|head| head[1..].to_vec()).collect();
        let next = after(layouts::list_separator(format).map(|(_, space)| space).as_slice());
        let head = |layouts: &[Vec<Part>]| {
            let lead = |layout: &Vec<Part>| {
                spell(
                    layout.split(|part| *part == Part::Name).next().unwrap_or_default(),
                    "",
                    "",
                    "",
                )
            };
            let matcher = compiler.prepare(&layouts::grammar(syntax, layouts, &names))?;
            Ok::<_, GrammarError>(Head { matcher, leads: layouts.iter().map(lead).collect() })
        };
        let (first, after_marker, next) = (head(&first)?, head(&after_marker)?, head(&next)?);
        Ok(Some(Self { first, after_marker, next, bodies }))
    }

    /// The tool that `text`, a whole head, calls.
    pub fn named_in(&self, head: &Head, text: &[u8]) -> Option<usize> {
        let rest = head.leads.iter().find_map(|lead| text.strip_prefix(lead.as_bytes()))?;
        let name = rest.split(|&byte| !is_name_character(byte.into())).next()?;
        self.bodies.iter().position(|(known, _)| known.as_bytes() == name)
    }
}

/// What ends thinking that has reached its limit.
fn closing(syntax: &Syntax, thinking: &Thinking, sentence: Option<&str>) -> Grammar {
    // Some model cards give the sentence with the marker in it.
    let sentence = sentence.and_then(|it| it.split(thinking.close).next()).unwrap_or_default();
    let [before, after] = thinking.padding;
    let text = quote(&[sentence.strip_suffix(before).unwrap_or(sentence), before].concat());
    let close = marker(syntax, thinking.close);
    Rules::default().finish(&format!("{text} {close} {}", quote(after)))
}

fn triggers(Demands { syntax, tools, callable, .. }: Demands) -> Vec<Trigger> {
    let format = syntax.format;
    let on = |part: &Part, is_first, signal| match *part {
        Part::Marker(text) => Some(Trigger {
            text: text.into(),
            control: syntax.control_token(text),
            is_first,
            signal,
        }),
        _ => None,
    };
    let mut triggers = Vec::new();
    if let Some(channels) = format.channels() {
        triggers.extend(on(&Part::Marker(channels.end), false, Signal::MessageEnd));
        for header in [channels.start, channels.answer] {
            triggers.extend(on(&header[0], false, Signal::Header));
        }
        return triggers;
    }
    if let Some(thinking) = syntax.thinking {
        triggers.extend(on(&thinking.open[0], true, Signal::ThinkingStart));
        triggers.extend(on(&Part::Marker(thinking.close), false, Signal::ThinkingEnd));
    }
    let is_bare = format.placement == Placement::Bare;
    for head in layouts::heads(format).filter(|_| !tools.is_empty()) {
        if let Some(trigger) = on(format.opening.first().unwrap_or(&head[0]), is_bare, Signal::Call)
        {
            triggers.push(trigger);
            continue;
        }
        // With no marker, text is a call only once it has named a tool and come to its arguments.
        let mut bodies = 0..;
        for (index, tool) in tools.iter().enumerate() {
            let text = spell(&head, &tool.name, "", "").split_whitespace().collect();
            let body = if callable.contains(&index) { bodies.next() } else { None };
            triggers.push(Trigger {
                text,
                control: None,
                is_first: true,
                signal: Signal::Body(body),
            });
        }
    }
    triggers
}
