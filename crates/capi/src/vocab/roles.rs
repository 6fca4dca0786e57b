//! Which tokens have which role, and which end a reply, by llama.cpp's conventions. A file's own
//! keys come first. Most files leave the rest to be recognised by their text.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use tokenmill_formats::Metadata;

use super::{LLAMA_TOKEN_NULL, llama_token};
use crate::constants::*;

/// Each list is in order of preference.
#[rustfmt::skip]
mod texts {
    pub const END_OF_TURN: &[&str] = &[
        "<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<end_of_utterance>", "<EOT>",
        "_<EOT>", "[EOT]", "<｜end▁of▁sentence｜>", "<|endoftext|>", "<|end_of_text|>",
    ];
    pub const OTHER_ENDINGS: &[&str] = &[
        "</s>", "<eos>", "[EOS]", "[e~[", "<turn|>", "<|tool_response>", "<|eom_id|>",
        "<|return|>", "<|call|>", "<|calls|>", "<|flush|>",
    ];
    pub const PREFIX: &[&str] = &[
        "<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "▁<PRE>", "<PRE>",
        "<|code_prefix|>", "<|prefix|>",
    ];
    pub const SUFFIX: &[&str] = &[
        "<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "▁<SUF>", "<SUF>",
        "<|code_suffix|>", "<|suffix|>",
    ];
    pub const MIDDLE: &[&str] = &[
        "<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "▁<MID>", "<MID>",
        "<|code_middle|>", "<|middle|>",
    ];
    pub const PADDING: &[&str] = &["<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<PAD>", "[PAD]"];
    pub const REPOSITORY: &[&str] =
        &["<|repo_name|>", "<|fim_repo|>", "<reponame>", "<fim-repo>", "<REPO>"];
    /// gpt-oss's channels. Callers parse them out of the text, so they must print.
    pub const PRINTED: &[&str] = &["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>"];
}

pub struct Roles {
    pub bos: llama_token,
    pub eos: llama_token,
    pub eot: llama_token,
    pub sep: llama_token,
    pub pad: llama_token,
    pub mask: llama_token,
    pub fim_pre: llama_token,
    pub fim_suf: llama_token,
    pub fim_mid: llama_token,
    pub fim_pad: llama_token,
    pub fim_rep: llama_token,
    pub fim_sep: llama_token,
    pub endings: BTreeSet<llama_token>,
}

impl Roles {
    /// Also corrects the `attributes` of the tokens that it recognises. `family` selects the ids
    /// that stand in for missing keys.
    pub fn find(
        metadata: &Metadata,
        family: Option<&str>,
        texts: &[String],
        attributes: &mut [i32],
    ) -> Result<Self> {
        let is_marker = |(text, _): &(&str, _)| text.contains(['<', '[']);
        let ids = texts.iter().map(String::as_str).zip(0..).filter(is_marker).collect();
        let mut finder = Finder { metadata, ids, attributes };
        const NONE: llama_token = LLAMA_TOKEN_NULL;
        let [bos, eos, sep, pad, mask] = match family {
            Some("llama") => [1, 2, NONE, NONE, NONE],
            Some("gpt2") => [11, 11, NONE, NONE, NONE],
            Some("bert") => [101, NONE, 102, 0, 103],
            Some("t5") => [NONE, 1, NONE, 0, NONE],
            _ => [NONE; 5],
        };
        let mut roles = Self {
            bos: finder.stated_or("bos", bos)?,
            eos: finder.stated_or("eos", eos)?,
            sep: finder.stated_or("seperator", sep)?,
            pad: finder.stated_or("padding", pad)?,
            mask: finder.stated_or("mask", mask)?,
            eot: finder.role(&["eot"], texts::END_OF_TURN)?,
            fim_pre: finder.role(&["prefix", "fim_pre"], texts::PREFIX)?,
            fim_suf: finder.role(&["suffix", "fim_suf"], texts::SUFFIX)?,
            fim_mid: finder.role(&["middle", "fim_mid"], texts::MIDDLE)?,
            fim_pad: finder.role(&["fim_pad"], texts::PADDING)?,
            fim_rep: finder.role(&["fim_rep"], texts::REPOSITORY)?,
            fim_sep: finder.role(&["fim_sep"], &["<|file_sep|>"])?,
            endings: BTreeSet::new(),
        };
        let Self { eos, eot, fim_pad, fim_rep, fim_sep, .. } = roles;
        roles.endings = finder.endings(&[eos, eot, fim_pad, fim_rep, fim_sep])?;
        Ok(roles)
    }
}

struct Finder<'a> {
    metadata: &'a Metadata,
    ids: HashMap<&'a str, llama_token>,
    attributes: &'a mut [i32],
}

impl Finder<'_> {
    fn stated_or(&self, role: &str, usual: llama_token) -> Result<llama_token> {
        let stated = self.metadata.uint(&format!("tokenizer.ggml.{role}_token_id"))?;
        let candidates = stated.into_iter().chain(u64::try_from(usual).ok());
        let mut valid = candidates.filter(|&id| id < self.attributes.len() as u64);
        Ok(valid.next().map_or(LLAMA_TOKEN_NULL, |id| id as llama_token))
    }

    fn role(&mut self, keys: &[&str], texts: &[&str]) -> Result<llama_token> {
        for key in keys {
            match self.stated_or(key, LLAMA_TOKEN_NULL)? {
                LLAMA_TOKEN_NULL => {}
                id => return Ok(id),
            }
        }
        Ok(texts.iter().find_map(|text| self.control(text)).unwrap_or(LLAMA_TOKEN_NULL))
    }

    fn control(&mut self, text: &str) -> Option<llama_token> {
        let id = *self.ids.get(text)?;
        self.attributes[id as usize] |= LLAMA_TOKEN_ATTR_CONTROL;
        Some(id)
    }

    fn endings(&mut self, named: &[llama_token]) -> Result<BTreeSet<llama_token>> {
        let mut endings = BTreeSet::from([self.stated_or("eom", LLAMA_TOKEN_NULL)?]);
        endings.extend(named);
        endings.remove(&LLAMA_TOKEN_NULL);
        let usual = texts::END_OF_TURN.iter().chain(texts::OTHER_ENDINGS);
        endings.extend(usual.filter_map(|text| self.control(text)));

        let has_any = |texts: &[&str]| texts.iter().any(|text| self.ids.contains_key(text));
        let mut plain: Vec<_> =
            texts::PRINTED.iter().map(|&text| (text, LLAMA_TOKEN_ATTR_USER_DEFINED)).collect();
        // What ends Phi's turn ends only one channel of gpt-oss's.
        if has_any(&["<|call|>", "<|calls|>"]) && has_any(&["<|return|>", "<|flush|>"]) {
            plain.push(("<|end|>", LLAMA_TOKEN_ATTR_USER_DEFINED));
        }
        // To Gemma 4 this is an HTML tag.
        if has_any(&["<|tool_response>"]) {
            plain.push(("</s>", LLAMA_TOKEN_ATTR_NORMAL));
        }
        for (text, attribute) in plain {
            if let Some(id) = self.ids.get(text) {
                self.attributes[*id as usize] = attribute;
                endings.remove(id);
            }
        }
        Ok(endings)
    }
}
