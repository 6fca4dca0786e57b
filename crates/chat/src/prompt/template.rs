use std::ops::Range;
use std::sync::OnceLock;

use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

use super::history::{self, Habits};
use super::jinja::Program;
use super::markers::Markers;
use super::named::Format;
use super::python_text::is_space;
use super::sources::Sources;
use super::syntax::Source;
use super::{Conversation, Ending, PromptError, sandbox};

const MAX_SOURCE_BYTES: usize = 1 << 20;

/// A client's template is prepared anew for each request.
const MAX_REQUEST_SOURCE_BYTES: usize = 256 << 10;

/// Appended to a message to find its end in the rendering. The space shows whether the template
/// trims it. Transformers uses the same text.
const END_OF_MESSAGE: &str = "CONTINUE_FINAL_MESSAGE_TAG ";

/// A model's chat template, prepared for that model's tokenizer.
pub struct ChatTemplate {
    source: String,
    default: Template,
    tool_use: Option<(String, Template)>,
    stops: &'static [&'static str],
}

/// A conversation as text, which remembers where the template wrote control markers.
#[derive(Clone, Debug)]
pub struct RenderedPrompt {
    text: String,
    markers: Vec<Range<usize>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodedPrompt {
    pub text: String,
    pub tokens: Vec<u32>,
}

impl ChatTemplate {
    /// The template in the model's files, if they have one.
    pub fn from_checkpoint(
        checkpoint: &Checkpoint,
        tokenizer: &Tokenizer,
    ) -> Result<Option<Self>, PromptError> {
        let Sources { default: Some(default), tool_use } = Sources::read(checkpoint)? else {
            return Ok(None);
        };
        let tool_use =
            tool_use.map(|source| Template::new(&source, tokenizer).map(|it| (source, it)));
        let tool_use = tool_use.transpose()?;
        Ok(Some(Self { tool_use, ..Self::new(&default, tokenizer)? }))
    }

    pub fn new(source: &str, tokenizer: &Tokenizer) -> Result<Self, PromptError> {
        let default = Template::new(source, tokenizer)?;
        Ok(Self { source: source.into(), default, tool_use: None, stops: &[] })
    }

    /// A template that came with a request. Like any other it may write control tokens.
    pub fn from_request(source: &str, tokenizer: &Tokenizer) -> Result<Self, PromptError> {
        check_length(source, MAX_REQUEST_SOURCE_BYTES)?;
        if !source.contains("{{") && !source.contains("{%") {
            let problem = "it has no `{{` or `{%`, so the messages would be left out. Send the \
                text of a Jinja template, not a name or a path";
            return Err(PromptError::InvalidTemplate(problem.into()));
        }
        Self::new(source, tokenizer)
    }

    /// One of llama-cpp-python's formats, such as `chatml`. It starts with BOS if the tokenizer
    /// adds one to raw prompts.
    pub fn named(name: &str, tokenizer: &Tokenizer) -> Result<Self, PromptError> {
        let format = Format::named(name)?;
        let bos: String =
            tokenizer.leading_tokens().iter().map(|&id| spell(tokenizer, id)).collect();
        Ok(Self { stops: format.stops, ..Self::new(&format.source(&bos), tokenizer)? })
    }

    /// Fails if [`Self::named`] does not know `name`.
    pub fn check_name(name: &str) -> Result<(), PromptError> {
        Format::named(name).map(drop)
    }

    /// The Jinja source. A model may have a second one, for conversations with tools.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// That source, followed by the second one.
    pub(crate) fn all_sources(&self) -> String {
        self.source.clone() + self.tool_use.as_ref().map_or("", |(source, _)| source.as_str())
    }

    /// Texts that end a reply in a [`named`](Self::named) format, whose model may not list them
    /// among its end tokens.
    pub fn stops(&self) -> &[&str] {
        self.stops
    }

    /// Renders and tokenizes a conversation.
    pub fn encode(
        &self,
        conversation: &Conversation,
        tokenizer: &Tokenizer,
    ) -> Result<EncodedPrompt, PromptError> {
        self.render(conversation)?.encode(tokenizer)
    }

    /// The first half of [`encode`](Self::encode), for callers that check the text's size first.
    pub fn render(&self, conversation: &Conversation) -> Result<RenderedPrompt, PromptError> {
        let tool_use = self.tool_use.as_ref().filter(|_| !conversation.tools.is_empty());
        tool_use.map_or(&self.default, |(_, template)| template).render(conversation)
    }
}

impl RenderedPrompt {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Nothing is added to the text: a template that wants BOS writes it.
    pub fn encode(self, tokenizer: &Tokenizer) -> Result<EncodedPrompt, PromptError> {
        let tokens = tokenizer.encode_trusting(&self.text, &self.markers)?;
        Ok(EncodedPrompt { text: self.text, tokens })
    }

    /// Removes what follows the final message, which has this `content` and [`END_OF_MESSAGE`].
    fn cut_after(mut self, content: &str) -> Result<Self, PromptError> {
        let end = self.text.rfind(END_OF_MESSAGE.trim_end());
        let Some(mut end) = end.filter(|_| self.text.contains(content.trim_matches(is_space)))
        else {
            let problem = "it changes or leaves out the final message, which cannot be continued";
            return Err(PromptError::Render(problem.into()));
        };
        if !self.text[end..].starts_with(END_OF_MESSAGE) {
            end = self.text[..end].trim_end_matches(is_space).len();
        }
        self.text.truncate(end);
        self.markers.retain(|marker| marker.end <= end);
        Ok(self)
    }
}

struct Template {
    source: Source,
    /// `bos_token` and the like.
    globals: Vec<(String, String)>,
    markers: Markers,
    developer_role: &'static str,
    habits: OnceLock<Habits>,
}

impl Template {
    fn new(source: &str, tokenizer: &Tokenizer) -> Result<Self, PromptError> {
        check_length(source, MAX_SOURCE_BYTES)?;
        let source = Source::parse(source)?;
        let named = tokenizer.named_tokens();
        let globals: Vec<_> = named.map(|(name, id)| (name.into(), spell(tokenizer, id))).collect();
        let texts: Vec<_> =
            source.texts().chain(globals.iter().map(|(_, text)| text.as_str())).collect();
        let markers = Markers::new(tokenizer.control_markers(), &texts)?;
        let developer_role = if texts.contains(&"developer") { "developer" } else { "system" };
        let template = Self { source, globals, markers, developer_role, habits: OnceLock::new() };
        template.program(&template.markers.choose_tags(&[])?).check()?;
        Ok(template)
    }

    fn render(&self, conversation: &Conversation) -> Result<RenderedPrompt, PromptError> {
        conversation.check()?;
        let habits = || {
            let trial = |trial: &Conversation| Some(self.run(trial).ok()?.text);
            self.habits.get_or_init(|| Habits::discover(self.developer_role, &trial))
        };
        let mut prepared = Conversation {
            messages: history::prepare(
                &conversation.messages,
                &self.source,
                self.developer_role,
                habits,
            ),
            tools: conversation.tools.clone(),
            variables: conversation.variables.clone(),
            ending: conversation.ending,
        };
        if conversation.ending != Ending::ContinueFinalMessage {
            return self.run(&prepared);
        }
        let Some(content) = prepared.messages.last_mut().and_then(|last| last.content.as_mut())
        else {
            let problem = "there is no final message with content to continue";
            return Err(PromptError::InvalidConversation(problem.into()));
        };
        let unmarked = content.clone();
        content.push_str(END_OF_MESSAGE);
        self.run(&prepared)?.cut_after(&unmarked)
    }

    fn run(&self, conversation: &Conversation) -> Result<RenderedPrompt, PromptError> {
        let typed = conversation.strings()?;
        let tags = self.markers.choose_tags(&typed)?;
        let untag = |tagged: String| self.markers.untag(&tagged, &tags, &typed);
        match self.program(&tags).render(conversation.context(), sandbox::fuel(&typed)) {
            Ok(tagged) => {
                let (text, markers) = untag(tagged);
                Ok(RenderedPrompt { text, markers })
            }
            Err(PromptError::Refused(message)) => Err(PromptError::Refused(untag(message).0)),
            Err(error) => Err(error),
        }
    }

    fn program(&self, tags: &[char]) -> Program {
        let tag = |text: &str| self.markers.tag(text, tags);
        let globals = self.globals.iter().map(|(name, text)| (name.clone(), tag(text))).collect();
        Program { source: self.source.write(tag), globals, verbatim: tags.to_vec() }
    }
}

fn check_length(source: &str, limit: usize) -> Result<(), PromptError> {
    if source.len() > limit {
        return Err(PromptError::InvalidTemplate(format!("it is longer than {limit} bytes")));
    }
    Ok(())
}

fn spell(tokenizer: &Tokenizer, id: u32) -> String {
    String::from_utf8_lossy(tokenizer.token_bytes(id)).into_owned()
}
