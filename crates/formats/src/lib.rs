//! GGUF and safetensors readers and block codecs for tokenmill.
