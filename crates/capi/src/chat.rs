//! Chat templates, applied without a model. A Jinja template is really rendered.

use std::ffi::{CStr, CString, c_char};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, bail, ensure};
use tokenmill_chat::prompt::{ChatTemplate, Conversation, Ending, Message};

use crate::boundary::{c_str, guard, lock, slice, slice_mut, text};

#[repr(C)]
pub struct llama_chat_message {
    pub role: *const c_char,
    pub content: *const c_char,
}

/// llama.cpp's names for formats whose turns all look alike: what stands before the role, after
/// it, and after the content.
const FORMATS: [(&CStr, [&str; 3]); 8] = [
    (c"chatml", ["<|im_start|>", "\n", "<|im_end|>\n"]),
    (c"falcon3", ["<|", "|>\n", "\n"]),
    (c"granite", ["<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>\n"]),
    (c"llama3", ["<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>"]),
    (c"llama4", ["<|header_start|>", "<|header_end|>\n\n", "<|eot|>"]),
    (c"phi3", ["<|", "|>\n", "<|end|>\n"]),
    (c"phi4", ["<|im_start|>", "<|im_sep|>", "<|im_end|>"]),
    (c"zephyr", ["<|", "|>\n", "<|endoftext|>\n"]),
];

/// Stands for an `eos_token` that is not known. No C string holds it.
const UNKNOWN_END: &str = "\0eos\0";

/// The text of a loaded model's EOS, for when its template comes back without the model.
pub struct EndText {
    template: CString,
    text: String,
}

static END_TEXTS: Mutex<Vec<Weak<EndText>>> = Mutex::new(Vec::new());

impl EndText {
    /// It is known for as long as the result is kept.
    pub fn register(template: &CStr, text: &[u8]) -> Arc<Self> {
        let text = String::from_utf8_lossy(text).into_owned();
        let entry = Arc::new(Self { template: template.into(), text });
        let mut all = lock(&END_TEXTS);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&entry));
        entry
    }

    /// `None` unless all the models with this template agree.
    fn find(template: &CStr) -> Option<String> {
        let all = lock(&END_TEXTS);
        let mut found = all.iter().filter_map(Weak::upgrade).filter(|e| *e.template == *template);
        let first = found.next()?;
        found.all(|other| other.text == first.text).then(|| first.text.clone())
    }
}

fn render(template: &CStr, messages: &[(&str, &str)], opens_reply: bool) -> Result<String> {
    if let Some((_, [before, between, after])) = FORMATS.iter().find(|(name, _)| *name == template)
    {
        let trims = [c"llama3", c"llama4"].contains(&template);
        let turns = messages.iter().map(|&(role, content)| {
            let content = if trims { content.trim_ascii() } else { content };
            [before, role, between, content, after].concat()
        });
        return Ok(turns
            .chain(opens_reply.then(|| [before, "assistant", between].concat()))
            .collect());
    }
    let source = template.to_str()?;
    if !source.contains("{{") && !source.contains("{%") {
        let names = FORMATS.map(|(name, _)| name.to_string_lossy()).join(", ");
        bail!("tmpl is neither a Jinja template nor one of {names}");
    }
    // Tokenizing adds BOS.
    let end = EndText::find(template).unwrap_or(UNKNOWN_END.into());
    let globals = vec![("bos_token".into(), String::new()), ("eos_token".into(), end)];
    let conversation = Conversation {
        messages: messages.iter().map(|&(role, content)| Message::new(role, content)).collect(),
        ending: if opens_reply { Ending::GenerationPrompt } else { Ending::Closed },
        ..Conversation::default()
    };
    let rendered = ChatTemplate::without_tokenizer(source, globals)?.render(&conversation)?;
    ensure!(
        !rendered.text().contains(UNKNOWN_END),
        "the template writes eos_token, which is known only while the template's model is loaded"
    );
    Ok(rendered.text().to_owned())
}

/// Writes what fits of a chat, by a Jinja template or a built-in name. Returns its length, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_chat_apply_template(
    tmpl: *const c_char,
    chat: *const llama_chat_message,
    n_msg: usize,
    add_ass: bool,
    buf: *mut c_char,
    length: i32,
) -> i32 {
    // SAFETY: the crate's contract.
    guard("llama_chat_apply_template", -1, || unsafe {
        let template = if tmpl.is_null() { c"chatml" } else { c_str(tmpl, "tmpl")? };
        let messages = slice(chat, n_msg, "chat")?
            .iter()
            .map(|each| Ok((text(each.role, "a role")?, text(each.content, "a content")?)));
        let rendered = render(template, &messages.collect::<Result<Vec<_>>>()?, add_ass)?;
        if !buf.is_null() {
            let output = slice_mut(buf.cast::<u8>(), length.max(0), "buf")?;
            output.iter_mut().zip(rendered.bytes().chain([0])).for_each(|(to, from)| *to = from);
        }
        Ok(rendered.len().try_into()?)
    })
}

/// Writes up to `len` names that `llama_chat_apply_template` knows, and returns how many there are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_chat_builtin_templates(
    output: *mut *const c_char,
    len: usize,
) -> i32 {
    guard("llama_chat_builtin_templates", -1, || {
        // SAFETY: the crate's contract.
        let output = unsafe { slice_mut(output, len, "output") }?;
        output.iter_mut().zip(FORMATS).for_each(|(slot, (name, _))| *slot = name.as_ptr());
        Ok(FORMATS.len() as i32)
    })
}
