use std::ops::Range;

use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

use super::jinja::Program;
use super::markers::Markers;
use super::sources::Sources;
use super::syntax::Source;
use super::{Conversation, PromptError, limits};

/// A model's chat template, prepared for that model's tokenizer.
pub struct ChatTemplate {
    default: Template,
    tool_use: Option<Template>,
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
        let tool_use = tool_use.map(|source| Template::new(&source, tokenizer)).transpose()?;
        Ok(Some(Self { default: Template::new(&default, tokenizer)?, tool_use }))
    }

    pub fn new(source: &str, tokenizer: &Tokenizer) -> Result<Self, PromptError> {
        Ok(Self { default: Template::new(source, tokenizer)?, tool_use: None })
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
        tool_use.unwrap_or(&self.default).render(conversation)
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
}

struct Template {
    source: Source,
    /// `bos_token` and the like.
    globals: Vec<(String, String)>,
    markers: Markers,
    developer_role: &'static str,
    /// The template compiled with the tags that nearly every conversation leaves free.
    usual_tags: Vec<char>,
    usual_program: Program,
}

impl Template {
    fn new(source: &str, tokenizer: &Tokenizer) -> Result<Self, PromptError> {
        let source = Source::parse(source)?;
        let text_of = |id| String::from_utf8_lossy(tokenizer.token_bytes(id)).into_owned();
        let globals: Vec<_> =
            tokenizer.named_tokens().map(|(name, id)| (name.to_owned(), text_of(id))).collect();
        let texts: Vec<_> =
            source.texts().chain(globals.iter().map(|(_, text)| text.as_str())).collect();
        let markers = Markers::new(tokenizer.control_markers(), &texts)?;
        let developer_role = if texts.contains(&"developer") { "developer" } else { "system" };
        let usual_tags = markers.choose_tags(&[])?;
        let usual_program = compile(&source, &globals, &markers, &usual_tags)?;
        Ok(Self { source, globals, markers, developer_role, usual_tags, usual_program })
    }

    fn render(&self, conversation: &Conversation) -> Result<RenderedPrompt, PromptError> {
        let typed = conversation.strings()?;
        let context = conversation.context(self.developer_role)?;
        let tags = self.markers.choose_tags(&typed)?;
        let program = if tags == self.usual_tags {
            &self.usual_program
        } else {
            &compile(&self.source, &self.globals, &self.markers, &tags)?
        };
        let untag = |tagged: String| self.markers.untag(&tagged, &tags, &typed);
        match program.render(context, limits::fuel(&typed)) {
            Ok(tagged) => {
                let (text, markers) = untag(tagged);
                Ok(RenderedPrompt { text, markers })
            }
            Err(PromptError::Refused(message)) => Err(PromptError::Refused(untag(message).0)),
            Err(error) => Err(error),
        }
    }
}

fn compile(
    source: &Source,
    globals: &[(String, String)],
    markers: &Markers,
    tags: &[char],
) -> Result<Program, PromptError> {
    let tag = |text: &str| markers.tag(text, tags);
    let globals = globals.iter().map(|(name, text)| (name.clone(), tag(text)));
    Program::compile(source.write(tag), globals, tags.to_vec())
}
