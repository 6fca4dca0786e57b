#![no_main]
tokenmill_fuzz::fuzz!(GRAMMAR);
