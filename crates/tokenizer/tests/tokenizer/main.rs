#[path = "../reference/folders.rs"]
mod folders;

mod encoders;
mod families;
mod from_folders;
mod from_gguf;
mod gguf_file;
mod llama_cpp;
mod long_texts;
mod pieces_of_text;
mod properties;
