//! What ends each command's help. Help is wrapped to the terminal, so examples keep to 80 columns.

pub const OVERVIEW: &str = r#"Examples:
  # Download a small model, serve it, and chat with it in a browser
  tokenmill serve
  # Serve a file, a folder or a Hugging Face repository
  tokenmill serve model.gguf
  # Ask one question
  tokenmill run HuggingFaceTB/SmolLM2-135M-Instruct "Name three rivers."
  # Read a command's flags and examples
  tokenmill help serve"#;

pub const SERVE: &str = r#"Each flag is also a variable and a key of the file: --max-tokens beats
TOKENMILL_MAX_TOKENS, which beats max_tokens. The flags, files and variables of
llama-cpp-python's server work too.

Examples:
  # The default model, on http://127.0.0.1:8000
  tokenmill serve
  # A repository, quantised while it loads
  tokenmill serve HuggingFaceTB/SmolLM2-1.7B-Instruct --quant q4_0
  # A file, for other machines too
  tokenmill serve model.gguf --host 0.0.0.0 --port 8080 --api-key "$KEY"
  # Embeddings
  tokenmill serve sentence-transformers/all-MiniLM-L6-v2
  # Several models
  tokenmill serve --config models.yaml"#;

pub const RUN: &str = r#"Examples:
  # Chat
  tokenmill run HuggingFaceTB/SmolLM2-360M-Instruct
  # One answer, the same each time
  tokenmill run model.gguf "Why is the sky blue?" --temperature 0
  # A prompt from a file
  tokenmill run model.gguf --system "Summarise this." < notes.txt
  # A picture
  tokenmill run HuggingFaceTB/SmolVLM-256M-Instruct "What is it?" --image a.jpg"#;

pub const RUN_BATCH: &str = r#"Each line of the input is a request, such as
{"custom_id":"a","method":"POST","url":"/v1/completions","body":{"prompt":"Hi"}}

Examples:
  # The same command continues a run that was interrupted
  tokenmill run-batch model.gguf -i requests.jsonl -o replies.jsonl
  # In a pipe, with a limit for requests that have none
  tokenmill run-batch model.gguf -i - -o - --max-tokens 100 < requests.jsonl"#;

pub const PULL: &str = r#"Models go into the Hugging Face cache, which HF_HOME places. The same command
resumes a download. A gated or private repository needs HF_TOKEN.

Examples:
  # The default model
  tokenmill pull
  # A repository's safetensors model
  tokenmill pull HuggingFaceTB/SmolLM2-135M-Instruct
  # One of a repository's GGUF files, by its type
  tokenmill pull org/repo:Q4_K_M"#;

pub const LIST: &str = r#"Examples:
  # Names to give to the other commands
  tokenmill list
  # With their paths, for a script
  tokenmill list --json"#;

pub const INSPECT: &str = r#"A repository that is not in the cache is downloaded first.

Examples:
  # At the whole context that the model was trained for
  tokenmill inspect HuggingFaceTB/SmolLM2-135M-Instruct
  # At a shorter one, with smaller weights and a smaller cache
  tokenmill inspect model.gguf --ctx 2048 --quant q4_0 --cache-type int8
  # A template to edit, and then to give to --chat-template
  tokenmill inspect model.gguf --print-template > template.jinja"#;

pub const PERPLEXITY: &str = r#"The text is cut into chunks, and the second half of each is scored, as by
llama.cpp's llama-perplexity. Lower is better.

Examples:
  # What quantising costs: compare these two
  tokenmill perplexity model.gguf book.txt
  tokenmill perplexity model.gguf book.txt --quant q4_0
  # Only the start of the text, in longer chunks
  tokenmill perplexity model.gguf book.txt --ctx 2048 --chunks 4 --json"#;

pub const BENCH: &str = r#"Examples:
  # One user
  tokenmill bench HuggingFaceTB/SmolLM2-135M-Instruct --quant q8_0
  # Eight at once
  tokenmill bench model.gguf --users 8 --prompt-tokens 128 --json
  # Any OpenAI-compatible server
  tokenmill bench --url http://127.0.0.1:8000 --users 4"#;

pub const DEVICES: &str = r#"Examples:
  # Find a name, and use it
  tokenmill devices
  tokenmill serve model.gguf --device gpu:0"#;

pub const COMPLETIONS: &str = r#"Examples:
  # In ~/.bashrc
  eval "$(tokenmill completions bash)"
  # In ~/.zshrc, after compinit
  eval "$(tokenmill completions zsh)"
  # In ~/.config/fish/config.fish
  tokenmill completions fish | source"#;

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;
    use clap::{CommandFactory, Parser};

    use crate::commands::Command;

    /// What a shell would pass. Examples quote only with `"`.
    fn words(line: &str) -> Vec<&str> {
        let command = line.split("$(").last().unwrap().split(['<', '>', '|', ')']).next().unwrap();
        let pieces = command.split('"').zip([false, true].into_iter().cycle());
        let words = pieces.flat_map(|(piece, is_quoted)| match is_quoted {
            true => vec![piece],
            false => piece.split_whitespace().collect(),
        });
        words.collect()
    }

    #[test]
    fn every_command_has_examples_that_parse_and_fit_a_terminal() {
        let all = Command::command();
        for command in all.get_subcommands().chain([&all]) {
            let (name, help) = (command.get_name(), command.get_after_help().unwrap().to_string());
            assert!(help.lines().all(|line| line.len() <= 80), "{help}");
            let lines = help.split_once("Examples:\n").unwrap().1.lines();
            let examples = Vec::from_iter(lines.filter(|it| !it.starts_with("  #")).map(words));
            assert!(examples.iter().any(|words| words[..2].contains(&name)), "{name}");
            for words in examples {
                assert_eq!(words[0], "tokenmill");
                if let Err(error) = Command::try_parse_from(&words) {
                    assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{words:?}: {error}");
                }
            }
        }
    }
}
