//! The formats that llama-cpp-python's `chat_format` setting names.
//!
//! They write the same text as its formatters, odd spacing included, except that they drop no
//! message.

use serde_json::Value;

use super::PromptError;

/// The text before and after a message.
type Frame = [&'static str; 2];

pub struct Format {
    name: &'static str,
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

static FORMATS: [Format; 23] = [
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
    Format {
        name: "baichuan",
        system: ["", ""],
        no_system: "",
        user: ["<reserved_102>", ""],
        user_after_system: None,
        assistant: ["<reserved_103>", ""],
        generation_prompt: "<reserved_103>",
        stops: &[],
    },
    Format {
        name: "baichuan-2",
        system: ["", ""],
        no_system: "",
        user: ["<reserved_106>", ""],
        user_after_system: None,
        assistant: ["<reserved_107>", ""],
        generation_prompt: "<reserved_107>",
        stops: &[],
    },
    Format {
        name: "chatglm3",
        system: ["<|system|>\n", ""],
        no_system: "<|system|>\n",
        user: ["<|user|>\n ", ""],
        user_after_system: None,
        assistant: ["<|assistant|>\n ", ""],
        generation_prompt: "<|assistant|>",
        stops: &["</s>"],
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
        name: "intel",
        system: ["### System:\n", "\n"],
        no_system: "### System:\n\n",
        user: ["### User:: ", "\n"],
        user_after_system: None,
        assistant: ["### Assistant:: ", "\n"],
        generation_prompt: "### Assistant::",
        stops: &[],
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
        name: "mistrallite",
        system: ["<|system|>", "</s>"],
        no_system: "<|system|></s>",
        user: ["<|prompter|>", " "],
        user_after_system: None,
        assistant: ["</s>\n<|assistant|>", " "],
        generation_prompt: "</s>\n<|assistant|>",
        stops: &[],
    },
    Format {
        name: "oasst_llama",
        system: ["[INST] <<SYS>>\n", "\n<</SYS>>\n\n"],
        no_system: "[INST] <<SYS>>\n\n<</SYS>>\n\n",
        user: ["<|prompter|>", "</s>"],
        user_after_system: None,
        assistant: ["<|assistant|>", "</s>"],
        generation_prompt: "<|assistant|>",
        stops: &[],
    },
    Format {
        name: "open-orca",
        system: ["", "<|end_of_turn|>\n"],
        no_system: "You are a helpful assistant. Please answer truthfully and write out your \
            thinking step by step to be sure you get the right answer. If you make a mistake or \
            encounter an error in your thinking, say so out loud and attempt to correct it. If \
            you don't know or aren't sure about something, say so clearly. You will act as a \
            professional logician, mathematician, and physicist. You will also act as the most \
            appropriate type of expert to answer any particular question or solve the relevant \
            problem; state which expert type your are, if so. Also think of any particular named \
            expert that would be ideal to answer the relevant question or solve the relevant \
            problem; name and act as them, if appropriate.<|end_of_turn|>\n",
        user: ["User: ", "<|end_of_turn|>\n"],
        user_after_system: None,
        assistant: ["Assistant: ", "<|end_of_turn|>\n"],
        generation_prompt: "Assistant: ",
        stops: &["<|end_of_turn|>", "\nUser:"],
    },
    Format {
        name: "openbuddy",
        system: ["", "\n\n\n"],
        no_system: "You are a helpful, respectful and honest INTP-T AI Assistant named Buddy. \
            You are talking to a human User.\nAlways answer as helpfully and logically as \
            possible, while being safe. Your answers should not include any harmful, political, \
            religious, unethical, racist, sexist, toxic, dangerous, or illegal content. Please \
            ensure that your responses are socially unbiased and positive in nature.\nIf a \
            question does not make any sense, or is not factually coherent, explain why instead \
            of answering something not correct. If you don't know the answer to a question, \
            please don't share false information.\nYou can speak fluently in many languages, for \
            example: English, Chinese.\nYou cannot access the internet, but you have vast \
            knowledge, cutoff: 2021-09.\nYou are trained by OpenBuddy team, \
            (https://openbuddy.ai, https://github.com/OpenBuddy/OpenBuddy), you are based on \
            LLaMA and Falcon transformers model, not related to GPT or OpenAI.\n\n\n",
        user: ["User: ", "\n"],
        user_after_system: None,
        assistant: ["Assistant: ", "\n"],
        generation_prompt: "Assistant:",
        stops: &[],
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
        name: "phind",
        system: ["### System Prompt\n", "\n\n"],
        no_system: "### System Prompt\nYou are an intelligent programming assistant.\n\n",
        user: ["### User Message: ", "\n\n"],
        user_after_system: None,
        assistant: ["### Assistant: ", "\n\n"],
        generation_prompt: "### Assistant:",
        stops: &[],
    },
    Format {
        name: "pygmalion",
        system: ["<|system|>", "\n\n"],
        no_system: "<|system|>\n\n",
        user: ["<|user|>\n", "\n\n"],
        user_after_system: None,
        assistant: ["<|model|>\n", "\n\n"],
        generation_prompt: "<|model|>\n",
        stops: &["\n"],
    },
    Format {
        name: "qwen",
        no_system: "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n",
        stops: &["<|im_end|>", "<|endoftext|>"],
        ..CHATML
    },
    Format {
        name: "redpajama-incite",
        system: ["", "\n"],
        no_system: "\n",
        user: ["<human>: ", "\n"],
        user_after_system: None,
        assistant: ["<bot>: ", "\n"],
        generation_prompt: "<bot>:",
        stops: &["<human>"],
    },
    Format {
        name: "saiga",
        system: ["<s>system\n", "</s>"],
        no_system: "",
        user: ["<s>user\n", "</s>"],
        user_after_system: None,
        assistant: ["<s>bot\n", "</s>"],
        generation_prompt: "<s>bot",
        stops: &[],
    },
    Format {
        name: "snoozy",
        system: ["", "\n"],
        no_system: "The prompt below is a question to answer, a task to complete, or a \
            conversation to respond to; decide which and write an appropriate response.\n",
        user: ["### Prompt: ", "\n"],
        user_after_system: None,
        assistant: ["### Response: ", "\n"],
        generation_prompt: "### Response:",
        stops: &["###"],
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
    pub fn named(name: &str) -> Result<&'static Self, PromptError> {
        FORMATS.iter().find(|format| format.name == name).ok_or_else(|| {
            let known = FORMATS.each_ref().map(|format| format.name).join(", ");
            PromptError::UnknownFormat { name: name.into(), known }
        })
    }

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
