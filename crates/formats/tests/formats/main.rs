mod codecs;
mod folders;
mod gguf_files;
mod split_files;
mod support;
