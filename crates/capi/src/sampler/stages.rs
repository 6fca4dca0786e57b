//! The constructors of the stages that need no vocabulary. Each gives null for a bad parameter.

use std::ffi::CStr;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use tokenmill_sampling::stages::{
    AdaptiveP, Bias, Distribution, ExcludeTop, Filter, RecentPenalties, Steered,
};
use tokenmill_sampling::{Mirostat, MirostatVersion};

use super::builtin::{Builtin, Role};
use super::handle::Own;
use super::llama_sampler;
use crate::boundary::{guard, slice};
use crate::vocab::llama_token;

#[repr(C)]
pub struct llama_logit_bias {
    pub token: llama_token,
    pub bias: f32,
}

/// Runs the body of a constructor, once the named `numbers` have proved finite.
pub(super) fn make(
    function: &str,
    numbers: &[(&str, f32)],
    body: impl FnOnce() -> Result<Builtin>,
) -> *mut llama_sampler {
    guard(function, null_mut(), || {
        for (name, number) in numbers {
            ensure!(number.is_finite(), "{name} is {number}");
        }
        Ok(Own::Stage(body()?).into_sampler())
    })
}

/// `name` is what the stage is called when it is off; when it is on, it loses the `?`.
fn filter(name: &'static CStr, is_on: bool, filter: Filter) -> Result<Builtin> {
    let role = if let Filter::TopK(count) = filter { Role::TopK(count) } else { Role::Forgetful };
    Ok(if is_on { Builtin::new(&name[1..], role, filter) } else { Builtin::off(name) })
}

/// Selects the best token.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_greedy() -> *mut llama_sampler {
    Own::Stage(Builtin::new(c"greedy", Role::Greedy, Filter::Greedy)).into_sampler()
}

/// Selects a token by its probability. A seed gives other tokens than in llama.cpp.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_dist(seed: u32) -> *mut llama_sampler {
    Own::Stage(Builtin::seeded(c"dist", Role::Forgetful, seed, Distribution::new)).into_sampler()
}

/// Keeps the `k` best tokens. 0 or less is off.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_top_k(k: i32) -> *mut llama_sampler {
    make("llama_sampler_init_top_k", &[], || filter(c"?top-k", k > 0, Filter::TopK(k as usize)))
}

/// Keeps the fewest best tokens whose probabilities add up to `p`. 1 is off.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_top_p(p: f32, min_keep: usize) -> *mut llama_sampler {
    make("llama_sampler_init_top_p", &[("p", p)], || {
        filter(c"?top-p", p < 1.0, Filter::TopP { share: p, at_least: min_keep })
    })
}

/// Keeps the tokens that are at least `p` times as likely as the best. 0 is off.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_min_p(p: f32, min_keep: usize) -> *mut llama_sampler {
    make("llama_sampler_init_min_p", &[("p", p)], || {
        filter(c"?min-p", p > 0.0, Filter::MinP { ratio: p, at_least: min_keep })
    })
}

/// Keeps the tokens whose surprise is nearest the entropy, until they hold `p`. 1 is off.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_typical(p: f32, min_keep: usize) -> *mut llama_sampler {
    make("llama_sampler_init_typical", &[("p", p)], || {
        filter(c"?typical", p < 1.0, Filter::Typical { share: p, at_least: min_keep })
    })
}

/// Divides the logits by `t`. 0 or less masks all but the best token.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_temp(t: f32) -> *mut llama_sampler {
    make("llama_sampler_init_temp", &[("t", t)], || {
        filter(c"?temp", t != 1.0, Filter::Temperature(t))
    })
}

/// A temperature that goes from `t - delta` to `t + delta` with the entropy.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_temp_ext(
    t: f32,
    delta: f32,
    exponent: f32,
) -> *mut llama_sampler {
    make(
        "llama_sampler_init_temp_ext",
        &[("t", t), ("delta", delta), ("exponent", exponent)],
        || {
            let dynamic = Filter::DynamicTemperature { middle: t, spread: delta, exponent };
            let stage = if delta > 0.0 { dynamic } else { Filter::Temperature(t) };
            filter(c"?temp-ext", stage != Filter::Temperature(1.0), stage)
        },
    )
}

/// Masks the tokens that are more than `n` standard deviations below the best. 0 is off.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_top_n_sigma(n: f32) -> *mut llama_sampler {
    make("llama_sampler_init_top_n_sigma", &[("n", n)], || {
        filter(c"?top-n-sigma", n > 0.0, Filter::TopSigma(n))
    })
}

/// With chance `p`, drops the tokens of probability `t` or more, except for the least likely.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_xtc(
    p: f32,
    t: f32,
    min_keep: usize,
    seed: u32,
) -> *mut llama_sampler {
    make("llama_sampler_init_xtc", &[("p", p), ("t", t)], || {
        if p <= 0.0 || t > 0.5 {
            return Ok(Builtin::off(c"?xtc"));
        }
        let stage = move |seed| ExcludeTop::new(p, t, min_keep, seed);
        Ok(Builtin::seeded(c"xtc", Role::Late, seed, stage))
    })
}

/// Selects tokens with `tau` bits of surprise on average, by a fit to the `m` best.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_mirostat(
    n_vocab: i32,
    seed: u32,
    tau: f32,
    eta: f32,
    m: i32,
) -> *mut llama_sampler {
    make("llama_sampler_init_mirostat", &[("tau", tau), ("eta", eta)], || {
        ensure!(n_vocab > 0 && m > 0, "n_vocab is {n_vocab} and m is {m}; both must be positive");
        let settings = Mirostat { version: MirostatVersion::One, tau, eta };
        let stage = move |seed| Steered::new(settings, seed).fitting(m as usize, n_vocab as usize);
        Ok(Builtin::seeded(c"mirostat", Role::Late, seed, stage))
    })
}

/// Selects tokens with `tau` bits of surprise on average.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_mirostat_v2(
    seed: u32,
    tau: f32,
    eta: f32,
) -> *mut llama_sampler {
    make("llama_sampler_init_mirostat_v2", &[("tau", tau), ("eta", eta)], || {
        let settings = Mirostat { version: MirostatVersion::Two, tau, eta };
        Ok(Builtin::seeded(c"mirostat-v2", Role::Late, seed, move |seed| {
            Steered::new(settings, seed)
        }))
    })
}

/// Selects tokens whose probability is `target` on average. A negative one gives a plain draw.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_adaptive_p(
    target: f32,
    decay: f32,
    seed: u32,
) -> *mut llama_sampler {
    make("llama_sampler_init_adaptive_p", &[("target", target), ("decay", decay)], || {
        let stage = move |seed| AdaptiveP::new(target, decay, seed);
        Ok(Builtin::seeded(c"adaptive-p", Role::Late, seed, stage))
    })
}

/// Penalises the last `penalty_last_n` accepted tokens. 0 or less is off.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_init_penalties(
    _n_vocab: i32,
    penalty_last_n: i32,
    penalty_repeat: f32,
    penalty_freq: f32,
    penalty_present: f32,
) -> *mut llama_sampler {
    let numbers = [
        ("penalty_repeat", penalty_repeat),
        ("penalty_freq", penalty_freq),
        ("penalty_present", penalty_present),
    ];
    make("llama_sampler_init_penalties", &numbers, || {
        let window = penalty_last_n.max(0) as usize;
        let Some(stage) =
            RecentPenalties::new(window, penalty_repeat, penalty_freq, penalty_present)
        else {
            return Ok(Builtin::off(c"?penalties"));
        };
        ensure!(penalty_repeat >= 0.0, "penalty_repeat is negative");
        Ok(Builtin::new(c"penalties", Role::Penalties, stage))
    })
}

/// Adds to the logits of some tokens. Minus infinity masks one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_init_logit_bias(
    n_vocab: i32,
    n_logit_bias: i32,
    logit_bias: *const llama_logit_bias,
) -> *mut llama_sampler {
    make("llama_sampler_init_logit_bias", &[], || {
        if n_logit_bias <= 0 {
            return Ok(Builtin::off(c"?logit-bias"));
        }
        // SAFETY: the crate's contract.
        let biases = unsafe { slice(logit_bias, n_logit_bias, "logit_bias") }?;
        for llama_logit_bias { token, bias } in biases {
            ensure!((0..n_vocab).contains(token), "token {token} is not among the {n_vocab}");
            ensure!(!bias.is_nan(), "the bias of token {token} is NaN");
        }
        let stage = Bias::new(biases.iter().map(|it| (it.token.cast_unsigned(), it.bias)));
        Ok(Builtin::new(c"logit-bias", Role::Forgetful, stage))
    })
}
