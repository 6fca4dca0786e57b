//! `tokenmill run`.

mod attachments;

use std::io::{self, IsTerminal, Read};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use tokenmill_chat::prompt::{Conversation, Media, Message};
use tokenmill_chat::reply::{
    Adapter, Finish, GenerateError, Generator, Prompt, Reply, Request, SamplingOverrides,
    SubmitError,
};
use tokio::signal::ctrl_c;

use self::attachments::Attachments;
use crate::load::{Extras, LoadArgs, Loaded, MODEL_HELP};
use crate::terminal::{muse, note, print};
use crate::values::at_least_one;

const MAX_PIPED_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: String,
    /// What to answer [default: piped input, or a chat on a terminal]
    prompt: Option<String>,
    /// A system message
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// From 0, which always takes the likeliest token, to 2 [default: the model's own, or 1]
    #[arg(long, value_parser = temperature, allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// The same seed gives the same answer [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Most tokens in an answer [default: until the context is full]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    max_tokens: Option<usize>,
    #[command(flatten)]
    attachments: Attachments,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    extras: Extras,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value| (0.0..=2.0).contains(value)).ok_or("give a number from 0 to 2")
}

pub fn run(mut args: Args) -> Result<()> {
    let prompt = match args.prompt.take() {
        None if !io::stdin().is_terminal() => Some(piped_prompt()?),
        prompt => prompt,
    };
    ensure!(
        prompt.as_ref().is_none_or(|prompt| !prompt.trim().is_empty()),
        "the prompt is empty. Give one after the model's name, or pipe one in"
    );

    let media = args.attachments.read()?;
    let adapter = args.extras.adapters.only()?;
    let loaded = Loaded::with_extras(&args.model, &args.load, &args.extras)?;
    loaded.ensure_generates()?;
    let templated = loaded.has_chat_template();
    if prompt.is_none() {
        loaded.announce();
    }
    if !templated {
        ensure!(args.system.is_none(), "this model has no chat template. Leave out --system");
        ensure!(media.is_empty(), "media needs a chat template. Give one with --chat-template");
        note("note: this model has no chat template, so it continues the text that it is given");
    }
    let generator = loaded.start()?;
    let adapter = generator.adapter(adapter.as_deref());
    let mut chat = Chat { generator, adapter, templated, media, turns: Vec::new(), args };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        let Some(prompt) = prompt else { return chat.converse().await };
        let reply = chat.ask(&prompt, "Shorten the prompt, or raise --ctx if the model allows")?;
        chat.show(reply, &mut String::new()).await
    });
    // A thread may still be waiting for a line.
    runtime.shutdown_background();
    // The engine waits here for the disk cache.
    drop(chat);
    result
}

fn piped_prompt() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin()
        .take(MAX_PIPED_BYTES + 1)
        .read_to_end(&mut bytes)
        .context("cannot read the prompt")?;
    ensure!(
        bytes.len() as u64 <= MAX_PIPED_BYTES,
        "the piped prompt is over {} MiB. Send less of it",
        MAX_PIPED_BYTES >> 20
    );
    let text = str::from_utf8(&bytes).context("the piped prompt must be UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

struct Chat {
    generator: Generator,
    adapter: Option<Arc<Adapter>>,
    args: Args,
    templated: bool,
    /// It comes before the first question.
    media: Vec<Media>,
    /// Each question so far, with its answer.
    turns: Vec<(String, String)>,
}

impl Chat {
    async fn converse(&mut self) -> Result<()> {
        note(
            "Ctrl-C stops an answer, /clear forgets the conversation, and /exit or Ctrl-D leaves.",
        );
        loop {
            print("\n> ")?;
            let read_line = || io::stdin().lines().next().transpose();
            let line = tokio::select! {
                line = tokio::task::spawn_blocking(read_line) => line?,
                _ = ctrl_c() => Ok(None),
            };
            match line {
                Ok(None) => return Ok(print("\n")?),
                Ok(Some(line)) => match line.trim() {
                    "" => {}
                    "/exit" => return Ok(()),
                    "/clear" => self.turns.clear(),
                    question => self.take_turn(question).await?,
                },
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    note("error: that line is not UTF-8 text");
                }
                Err(error) => return Err(error).context("cannot read from the terminal"),
            }
        }
    }

    async fn take_turn(&mut self, question: &str) -> Result<()> {
        match self.ask(question, "Type /clear to start again, or send a shorter message") {
            Ok(reply) => {
                let mut answer = String::new();
                tokio::select! {
                    shown = self.show(reply, &mut answer) => shown?,
                    _ = ctrl_c() => print("\n")?,
                }
                self.turns.push((question.into(), answer));
            }
            Err(error) => note(format_args!("error: {error}")),
        }
        Ok(())
    }

    fn ask(&self, question: &str, if_too_long: &str) -> Result<Reply> {
        let Args { temperature, seed, max_tokens, .. } = self.args;
        let sampling = SamplingOverrides { temperature, seed, ..SamplingOverrides::default() };
        let (adapter, prompt) = (self.adapter.clone(), self.prompt(question));
        let request = Request { sampling, max_tokens, adapter, ..Request::new(prompt) };
        self.generator.generate(request).map_err(|error| match error {
            GenerateError::Submit(SubmitError::TooLong { .. })
            | GenerateError::FarTooLong { .. } => anyhow!("{error}. {if_too_long}"),
            error => error.into(),
        })
    }

    fn prompt(&self, question: &str) -> Prompt {
        if !self.templated {
            return Prompt::Text(question.into());
        }
        let mut messages =
            Vec::from_iter(self.args.system.iter().map(|text| Message::new("system", text)));
        for (question, answer) in &self.turns {
            messages.extend([Message::new("user", question), Message::new("assistant", answer)]);
        }
        messages.push(Message::new("user", question));
        let first = &mut messages[usize::from(self.args.system.is_some())].content;
        first
            .get_or_insert_default()
            .insert_str(0, &String::from_iter(self.media.iter().map(Media::stand_in)));
        Prompt::Conversation(Conversation {
            messages,
            media: self.media.clone(),
            ..Conversation::default()
        })
    }

    /// Prints a reply as it arrives. `answer` has what was printed, even if this is cancelled.
    async fn show(&self, mut reply: Reply, answer: &mut String) -> Result<()> {
        let (mut finish, mut is_musing) = (None, false);
        while let Some(delta) = reply.next().await.transpose()? {
            if !delta.reasoning.is_empty() {
                muse(&delta.reasoning);
                is_musing = true;
            }
            if (!delta.text.is_empty() || delta.finish.is_some()) && std::mem::take(&mut is_musing)
            {
                muse("\n\n");
            }
            print(&delta.text)?;
            answer.push_str(&delta.text);
            finish = delta.finish;
        }
        print("\n")?;
        if finish == Some(Finish::Length) {
            let at_limit = self.args.max_tokens == Some(reply.usage().completion_tokens);
            let limit = if at_limit { "--max-tokens" } else { "the end of the context" };
            note(format_args!("note: the answer was cut off by {limit}"));
        }
        Ok(())
    }
}
