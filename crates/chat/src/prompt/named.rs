//! The formats that llama-cpp-python's `chat_format` setting names.
//!
//! They write the same text as its formatters, odd spacing included, except that they drop no
//! message.

use serde_json::Value;

/// The text before and after a message.
type Frame = [&'static str; 2];

pub struct Format {
    pub name: &'static str,
    system: Frame,
    /// What stands in for a missing system message.
    no_system: &'static str,
    user: Frame,
    /// For formats that put the system message inside the first user turn.
    user_after_system: Option<Frame>,
    assistant: Frame,
    generation_prompt: &'static str,
    pub stops: &'static [&'static str],
}

const CHATML: Format = Format {
    name: "chatml",
    system: ["<|im_start|>system\n", "<|im_end|>\n"],
    no_system: "<|im_start|>system\n<|im_end|>\n",
    user: ["<|im_start|>user\n", "<|im_end|>\n"],
    user_after_system: None,
    assistant: ["<|im_start|>assistant\n", "<|im_end|>\n"],
    generation_prompt: "<|im_start|>assistant\n",
    stops: &["<|im_end|>"],
};

pub static FORMATS: [Format; 10] = [
    Format {
        name: "alpaca",
        system: ["", "\n\n"],
        no_system: "\n\n",
        user: ["### Instruction: ", "\n\n"],
        user_after_system: None,
        assistant: ["### Response: ", "</s>"],
        generation_prompt: "",
        stops: &[],
    },
    CHATML,
    Format {
        name: "gemma",
        system: ["<start_of_turn>user\n", "\n\n"],
        no_system: "",
        user: ["<start_of_turn>user\n", "<end_of_turn>\n"],
        user_after_system: Some(["", "<end_of_turn>\n"]),
        assistant: ["<start_of_turn>model\n", "<end_of_turn>\n"],
        generation_prompt: "<start_of_turn>model\n",
        stops: &["<end_of_turn>\n"],
    },
    Format {
        name: "llama-2",
        system: ["[INST] <<SYS>>\n", "\n<</SYS>> "],
        no_system: " ",
        user: ["<s>[INST]", "  "],
        user_after_system: Some(["", " "]),
        assistant: ["[/INST]", " </s>"],
        generation_prompt: "[/INST]",
        stops: &[],
    },
    Format {
        name: "llama-3",
        system: ["<|start_header_id|>system<|end_header_id|>\n\n", "<|eot_id|>"],
        no_system: "",
        user: ["<|start_header_id|>user<|end_header_id|>\n\n", "<|eot_id|>"],
        user_after_system: None,
        assistant: ["<|start_header_id|>assistant<|end_header_id|>\n\n", "<|eot_id|>"],
        generation_prompt: "<|start_header_id|>assistant<|end_header_id|>\n\n",
        stops: &["<|eot_id|>"],
    },
    Format {
        name: "mistral-instruct",
        system: ["[INST] ", "\n\n"],
        no_system: "",
        user: ["[INST] ", ""],
        user_after_system: Some(["", ""]),
        assistant: [" [/INST]", "</s>"],
        generation_prompt: " [/INST]",
        stops: &["</s>"],
    },
    Format {
        name: "openchat",
        system: ["", "<|end_of_turn|><|end_of_turn|>\n"],
        no_system: "<|end_of_turn|><|end_of_turn|>\n",
        user: ["GPT4 Correct User: \n", "<|end_of_turn|>\n"],
        user_after_system: None,
        assistant: ["<|end_of_turn|>GPT4 Correct Assistant: \n", "<|end_of_turn|>\n"],
        generation_prompt: "<|end_of_turn|>GPT4 Correct Assistant: \n",
        stops: &["<|end_of_turn|>"],
    },
    Format {
        name: "qwen",
        no_system: "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n",
        stops: &["<|im_end|>", "<|endoftext|>"],
        ..CHATML
    },
    Format {
        name: "vicuna",
        system: ["", " "],
        no_system: "A chat between a curious user and an artificial intelligence assistant. The \
            assistant gives helpful, detailed, and polite answers to the user's questions. ",
        user: ["USER: ", " "],
        user_after_system: None,
        assistant: ["ASSISTANT: ", "</s>"],
        generation_prompt: "ASSISTANT:",
        stops: &[],
    },
    Format {
        name: "zephyr",
        system: ["<|system|>\n", "</s>\n"],
        no_system: "<|system|>\n</s>\n",
        user: ["<|user|>\n\n", "</s>\n"],
        user_after_system: None,
        assistant: ["<|assistant|>\n\n", "</s>\n"],
        generation_prompt: "<|assistant|>\n\n",
        stops: &["</s>"],
    },
];

impl Format {
    /// The format as a template that starts with `bos`.
    pub fn source(&self, bos: &str) -> String {
        let write = |text: &str| ["{{ ", &Value::from(text).to_string(), " }}"].concat();
        let frame =
            |[before, after]: Frame| write(before) + "{{ m.content or '' }}" + &write(after);
        // A later system message can keep its role only if that has a turn of its own.
        let has_system_turns = self.user_after_system.is_none() && !self.system[0].is_empty();
        let system =
            if has_system_turns { "m.role == 'system'" } else { "has_system and loop.first" };
        [
            &write(bos),
            "{% set has_system = messages and messages[0].role == 'system' %}\n",
            "{% if not has_system %}",
            &write(self.no_system),
            "{% endif %}\n{% for m in messages %}\n{% if m.role == 'assistant' %}",
            &frame(self.assistant),
            &format!("{{% elif {system} %}}"),
            &frame(self.system),
            "{% elif has_system and loop.index == 2 %}",
            &frame(self.user_after_system.unwrap_or(self.user)),
            "{% else %}",
            &frame(self.user),
            "{% endif %}\n{% endfor %}\n{% if add_generation_prompt %}",
            &write(self.generation_prompt),
            "{% endif %}",
        ]
        .concat()
    }
}
