//! Runs language models on your own hardware, inside your program.
//!
//! ```
//! use tokenmill::{Model, Request};
//!
//! let name = "HuggingFaceTB/SmolLM2-135M-Instruct"; // Or a GGUF file, or a safetensors folder.
//! # let name = "tests/fixtures/llama/hf";
//! let model = Model::load(name)?;
//! let reply = model.chat(Request::from("What is the capital of France?").max_tokens(20))?;
//! println!("{reply}");
//! assert!((1..=20).contains(&reply.tokens.len()));
//! # Ok::<(), tokenmill::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Load | [`Model::load`], or [`Model::builder`] for settings |
//! | Generate | [`Model::chat`] or [`Model::stream`], with text, [`Message`]s or a [`Request`] |
//! | Embed | [`Model::embed`] |
//! | Work with tokens and logits | [`Model::tokenize`] and a [`Context`] |
//!
//! # Threads and async
//!
//! Every call is synchronous and needs no runtime. Share a [`Model`] among threads, and their
//! requests are computed in one batch. Calls work inside an async runtime too, but they block its
//! thread, so move them to one that may block:
//!
//! ```
//! # use tokenmill::{Model, Request};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let model = Model::load("tests/fixtures/llama/hf")?;
//! let request = Request::from("Hello").max_tokens(8).seed(1);
//! let ask = |model: Model, request| tokio::task::spawn_blocking(move || model.chat(request));
//! let (one, other) = (ask(model.clone(), request.clone()), ask(model.clone(), request));
//! assert_eq!(one.await??.text, other.await??.text);
//! # Ok(())
//! # }
//! ```
//!
//! # Messages for people
//!
//! The library prints nothing. Warnings and notes, such as of a download, are
//! [tracing](https://docs.rs/tracing) events whose targets start with `tokenmill`.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod batch;
mod budget;
mod catalog;
mod commands;
mod config;
mod library;
mod load;
mod logging;
mod signals;
mod source;
mod terminal;
mod text_file;
mod values;

#[doc(hidden)]
pub use commands::main as __command;
pub use library::builder::{Device, ModelBuilder, Quant};
pub use library::context::{Context, Sequence};
pub use library::embed::EmbedOptions;
pub use library::error::{Error, ErrorKind, Result};
pub use library::message::Message;
pub use library::model::Model;
pub use library::reply::{Delta, Finish, Reply, Stream};
pub use library::request::Request;
pub use library::step::{Batch, Logits};

/// The manual's code must compile.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;
