//! Joins a [`tokenmill_fuzzing::Target`] to libFuzzer.

use libfuzzer_sys::fuzzer_mutate;
use tokenmill_fuzzing::Target;

#[macro_export]
macro_rules! fuzz {
    ($target:ident) => {
        use tokenmill_fuzzing::$target as TARGET;

        libfuzzer_sys::fuzz_target!(init: $crate::sow(&TARGET), |input: &[u8]| {
            (TARGET.check)(input);
        });
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
            $crate::mutate(&TARGET, data, size, most, seed)
        });
    };
}

/// `fuzz/run` asks for the seeds once, before libFuzzer's own processes start.
pub fn sow(target: &Target) {
    if let Some(folder) = std::env::var_os("FUZZ_SEED_FOLDER") {
        target.sow(folder.as_ref());
    }
}

pub fn mutate(target: &Target, data: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    let mut change_bytes = |bytes: &[u8]| {
        let room = bytes.len() + 64;
        let mut changed = [bytes, &[0; 64]].concat();
        let len = fuzzer_mutate(&mut changed, bytes.len(), room);
        changed.truncate(len);
        changed
    };
    let rng = &mut fastrand::Rng::with_seed(seed.into());
    let changed = target.mutate(&data[..size], rng, &mut change_bytes);
    let len = changed.len().min(most);
    data[..len].copy_from_slice(&changed[..len]);
    len
}
