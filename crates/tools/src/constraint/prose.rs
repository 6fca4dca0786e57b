//! Free text, which is watched for the markers that end it.

use tokenmill_tokenizer::Tokenizer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    ThinkingStart,
    ThinkingEnd,
    /// A call's first marker.
    Call,
    /// The whole head of an unmarked call, with its tool's place among the callable ones.
    Body(Option<usize>),
    MessageEnd,
    /// A marker that belongs between messages.
    Header,
}

pub struct Trigger {
    pub text: String,
    /// The only token that counts, if there is one.
    pub control: Option<u32>,
    /// Whether it counts only at the start of an answer. Whitespace is skipped there.
    pub is_first: bool,
    pub signal: Signal,
}

pub struct Triggers {
    all: Vec<Trigger>,
    /// Every token that can complete one.
    pub candidates: Vec<u32>,
}

/// All that matters of the text so far.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Watch {
    pub is_thinking: bool,
    /// The whole answer, while it is the start of a trigger.
    lead: Option<Vec<u8>>,
    /// The longest end of the text that is the start of a trigger.
    tail: Vec<u8>,
}

impl Watch {
    pub fn new(is_thinking: bool) -> Self {
        Self { is_thinking, lead: (!is_thinking).then(Vec::new), tail: Vec::new() }
    }
}

impl Triggers {
    pub fn new(all: Vec<Trigger>, tokenizer: &Tokenizer, vocab_size: usize) -> Self {
        let spelled = all.iter().filter(|trigger| trigger.control.is_none());
        let mut is_last = [false; 256];
        spelled
            .filter_map(|it| it.text.bytes().last())
            .for_each(|byte| is_last[usize::from(byte)] = true);
        let searched = if is_last.contains(&true) { vocab_size as u32 } else { 0 };
        let can_end = |&token: &u32| {
            tokenizer.token_bytes(token).iter().any(|&byte| is_last[usize::from(byte)])
        };
        let controls = all.iter().filter_map(|trigger| trigger.control);
        Self { candidates: (0..searched).filter(can_end).chain(controls).collect(), all }
    }

    /// Reads text up to the end of the first trigger in it, and gives what is left too.
    pub fn read<'a>(&self, watch: &mut Watch, text: &'a [u8]) -> Option<(Signal, &'a [u8])> {
        let spelled = |is_first| {
            self.all.iter().filter(move |it| it.control.is_none() && it.is_first == is_first)
        };
        let starting = |is_first, text: &[u8]| {
            spelled(is_first).find(|trigger| trigger.text.as_bytes().starts_with(text))
        };
        for (index, &byte) in text.iter().enumerate() {
            let mut found = None;
            if let Some(lead) = watch.lead.as_mut().filter(|_| !byte.is_ascii_whitespace()) {
                lead.push(byte);
                match starting(true, lead) {
                    Some(trigger) => found = Some(trigger).filter(|it| it.text.len() == lead.len()),
                    None => watch.lead = None,
                }
            }
            watch.tail.push(byte);
            while !watch.tail.is_empty() {
                if let Some(trigger) = starting(false, &watch.tail) {
                    found = found.or(Some(trigger).filter(|it| it.text.len() == watch.tail.len()));
                    break;
                }
                watch.tail.remove(0);
            }
            if let Some(trigger) = found.filter(|trigger| counts(trigger, watch)) {
                return Some((trigger.signal, &text[index + 1..]));
            }
        }
        None
    }

    /// A control token that is no marker is left out of the reply, so it changes nothing.
    pub fn read_control(&self, watch: &Watch, text: &[u8]) -> Option<Signal> {
        let is_blank = watch.lead.as_ref().is_some_and(Vec::is_empty);
        let trigger = self.all.iter().find(|trigger| trigger.text.as_bytes() == text)?;
        (counts(trigger, watch) && (is_blank || !trigger.is_first)).then_some(trigger.signal)
    }
}

fn counts(trigger: &Trigger, watch: &Watch) -> bool {
    watch.is_thinking || trigger.signal != Signal::ThinkingEnd
}
