#![no_main]
tokenmill_fuzz::fuzz!(STATE);
