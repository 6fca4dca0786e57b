#[path = "../reference/folders.rs"]
mod folders;

mod encoders;
mod from_folders;
mod from_gguf;
mod gguf_file;
mod long_texts;
mod pieces_of_text;
mod properties;
