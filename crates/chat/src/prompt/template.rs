use std::sync::OnceLock;

use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

use super::history::{self, Habits};
use super::jinja::Program;
use super::markers::Markers;
use super::media::StandIns;
use super::named::Format;
use super::rendered::{END_OF_MESSAGE, EncodedPrompt, RenderedPrompt};
use super::sources::Sources;
use super::syntax::Source;
use super::{Conversation, Ending, Media, Message, Modality, PromptError, sandbox};

const MAX_SOURCE_BYTES: usize = 1 << 20;

/// A client's template is prepared anew for each request.
const MAX_REQUEST_SOURCE_BYTES: usize = 256 << 10;

/// A model's chat template, prepared for that model's tokenizer.
pub struct ChatTemplate {
    source: String,
    default: Template,
    tool_use: Option<(String, Template)>,
    stops: &'static [&'static str],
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

    /// For a caller that wants text alone. `globals` are `bos_token` and the like.
    pub fn without_tokenizer(
        source: &str,
        globals: Vec<(String, String)>,
    ) -> Result<Self, PromptError> {
        let default = Template::with_tokens(source, globals, &[])?;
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

struct Template {
    source: Source,
    /// `bos_token` and the like.
    globals: Vec<(String, String)>,
    markers: Markers,
    developer_role: &'static str,
    habits: OnceLock<Habits>,
    needs_parts: OnceLock<bool>,
}

impl Template {
    fn new(source: &str, tokenizer: &Tokenizer) -> Result<Self, PromptError> {
        let named = tokenizer.named_tokens();
        let globals = named.map(|(name, id)| (name.into(), spell(tokenizer, id))).collect();
        Self::with_tokens(source, globals, tokenizer.control_markers())
    }

    fn with_tokens(
        source: &str,
        globals: Vec<(String, String)>,
        control_markers: &[String],
    ) -> Result<Self, PromptError> {
        check_length(source, MAX_SOURCE_BYTES)?;
        let source = Source::parse(source)?;
        let texts: Vec<_> =
            source.texts().chain(globals.iter().map(|(_, text)| text.as_str())).collect();
        let markers = Markers::new(control_markers, &texts)?;
        let developer_role = if texts.contains(&"developer") { "developer" } else { "system" };
        let (habits, needs_parts) = (OnceLock::new(), OnceLock::new());
        let template = Self { source, globals, markers, developer_role, habits, needs_parts };
        template.program(&template.markers.choose_tags(&[])?).check()?;
        Ok(template)
    }

    fn render(&self, conversation: &Conversation) -> Result<RenderedPrompt, PromptError> {
        conversation.check()?;
        let habits = || {
            let trial = |trial: &Conversation| Some(self.run_with_media(trial, &[]).ok()?.text);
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
            ..Conversation::default()
        };
        if conversation.ending != Ending::ContinueFinalMessage {
            return self.run_with_media(&prepared, &conversation.media);
        }
        let Some(content) = prepared.messages.last_mut().and_then(|last| last.content.as_mut())
        else {
            let problem = "there is no final message with content to continue";
            return Err(PromptError::InvalidConversation(problem.into()));
        };
        let after_media = StandIns::new(&conversation.media).find(content).pop();
        let unmarked = content[after_media.map_or(0, |(place, _)| place.end)..].to_owned();
        content.push_str(END_OF_MESSAGE);
        self.run_with_media(&prepared, &conversation.media)?.cut_after(&unmarked)
    }

    /// A template gets media as parts, like transformers'. Where it writes no marker for one, as
    /// for SmolVLM's videos or in many tools' results, it gets the stand-in as text instead.
    fn run_with_media(
        &self,
        conversation: &Conversation,
        media: &[Media],
    ) -> Result<RenderedPrompt, PromptError> {
        let stand_ins = StandIns::new(media);
        let named = stand_ins.named_in(&conversation.messages);
        if named.is_empty() && !self.needs_parts() {
            return self.run(conversation);
        }
        let attempt = |is_part| {
            let mut listed = conversation.clone();
            for message in &mut listed.messages {
                stand_ins.make_parts(message, is_part, self.needs_parts());
            }
            let rendered = self.run(&listed)?;
            let places = stand_ins.locate(&rendered.text, &rendered.markers, &named);
            let places = places.map_err(|index| {
                PromptError::Render(format!("it does not write {} exactly once", media[index].name))
            })?;
            Ok(RenderedPrompt { media: places, ..rendered })
        };
        let mut rendered = attempt(|_| true);
        for is_part in [|modality| modality == Modality::Image, |_| false] {
            if !named.is_empty() && matches!(rendered, Err(PromptError::Render(_))) {
                rendered = attempt(is_part);
            }
        }
        rendered
    }

    /// Some vision templates silently leave out content that is not a list.
    fn needs_parts(&self) -> bool {
        *self.needs_parts.get_or_init(|| {
            let shows = |as_parts| {
                let mut message = Message::new("user", "Qz0");
                StandIns::new(&[]).make_parts(&mut message, |_| false, as_parts);
                let trial = Conversation { messages: vec![message], ..Conversation::default() };
                self.run(&trial).is_ok_and(|rendered| rendered.text.contains("Qz0"))
            };
            self.source.reads_field("image") && !shows(false) && shows(true)
        })
    }

    fn run(&self, conversation: &Conversation) -> Result<RenderedPrompt, PromptError> {
        let typed = conversation.strings()?;
        let tags = self.markers.choose_tags(&typed)?;
        let untag = |tagged: String| self.markers.untag(&tagged, &tags, &typed);
        match self.program(&tags).render(conversation.context(), sandbox::fuel(&typed)) {
            Ok(tagged) => {
                let (text, markers) = untag(tagged);
                Ok(RenderedPrompt { text, markers, media: Vec::new() })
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
