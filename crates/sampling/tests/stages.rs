//! Grammar masks, bias, bans, Mirostat and the ways of reporting logprobs.

use tokenmill_sampling::{
    Candidates, Constraint, Mirostat, MirostatVersion, Report, SampleError, Sampler, SamplingParams,
};

#[derive(Clone)]
struct Only(Vec<u32>);

impl Constraint for Only {
    fn allowed(&mut self) -> Result<&[u32], String> {
        Ok(&self.0)
    }

    fn accept(&mut self, _: u32) -> Result<(), String> {
        Ok(())
    }

    fn forced(&mut self) -> Vec<u32> {
        Vec::new()
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}

fn greedy() -> SamplingParams {
    SamplingParams { temperature: 0.0, ..SamplingParams::default() }
}

fn sampler(params: &SamplingParams, mask: Option<&[u32]>) -> Sampler {
    let constraint = mask.map(|mask| Only(mask.to_vec()).fork());
    Sampler::new(params, 0, &[0]).with_constraint(constraint)
}

fn draws(mut sampler: Sampler, logits: &[f32], count: usize) -> Result<Vec<u32>, SampleError> {
    let scratch = &mut Candidates::default();
    let draw = |_| {
        let token = sampler.sample(logits, scratch)?;
        sampler.accept(token);
        Ok(token)
    };
    (0..count).map(draw).collect()
}

const FALLING: [f32; 4] = [3.0, 2.0, 1.0, 0.0];

#[test]
fn a_mask_allows_exactly_its_bits() {
    let mask = [0, u32::MAX, 0b101 << 29, 1];
    let mut drawn =
        draws(sampler(&SamplingParams::default(), Some(&mask)), &[0.0; 150], 2000).unwrap();
    drawn.sort();
    drawn.dedup();
    assert_eq!(drawn, (32..64).chain([93, 95, 96]).collect::<Vec<_>>());
}

#[test]
fn bias_adds_up_comes_before_penalties_and_cannot_beat_the_mask() {
    let biased = SamplingParams { logit_bias: [(2, 1.5), (2, 1.0), (9, 5.0)].into(), ..greedy() };
    assert_eq!(draws(sampler(&biased, None), &FALLING, 1), Ok(vec![2]));
    assert_eq!(draws(sampler(&biased, Some(&[0b1010])), &FALLING, 1), Ok(vec![1]));
    // Token 0 is in the prompt: (3 + 2) / 3 loses to 2, where 3 / 3 + 2 would win.
    let both =
        SamplingParams { logit_bias: [(0, 2.0)].into(), repetition_penalty: 3.0, ..greedy() };
    assert_eq!(draws(sampler(&both, None), &FALLING, 1), Ok(vec![1]));
}

#[test]
fn a_bad_word_is_cut_at_its_last_token_and_the_prompt_is_no_part_of_it() {
    let banning = |words: &[&[u32]]| {
        let bad_words = words.iter().map(|word| word.to_vec()).collect();
        draws(sampler(&SamplingParams { bad_words, ..greedy() }, None), &FALLING, 6)
    };
    assert_eq!(banning(&[&[0, 0, 0]]), Ok(vec![0, 0, 1, 0, 0, 1]));
    assert_eq!(banning(&[&[0], &[1, 1], &[]]), Ok(vec![1, 2, 1, 2, 1, 2]));
    assert_eq!(banning(&[&[0], &[1], &[2], &[3]]), Err(SampleError::NoCandidate));
}

#[test]
fn end_tokens_wait_for_min_tokens_unless_nothing_else_is_allowed() {
    let params = SamplingParams { min_tokens: 2, end_tokens: [0, 1].into(), ..greedy() };
    assert_eq!(draws(sampler(&params, None), &FALLING, 3), Ok(vec![2, 2, 0]));
    assert_eq!(draws(sampler(&params, Some(&[0b10])), &FALLING, 1), Ok(vec![1]));
}

#[test]
fn mirostat_steers_toward_its_target_and_replaces_top_k() {
    let logits: Vec<f32> = (1..=5000).map(|rank| -1.1 * (rank as f32).ln()).collect();
    for version in [MirostatVersion::One, MirostatVersion::Two] {
        for tau in [2.0, 5.0] {
            let mirostat = Some(Mirostat { version, tau, eta: 0.02 });
            let params = SamplingParams { mirostat, top_k: 1, ..SamplingParams::default() };
            let drawn = draws(sampler(&params, None), &logits, 3000).unwrap();
            let mut counts = vec![0.0f32; logits.len()];
            drawn[500..].iter().for_each(|&token| counts[token as usize] += 1.0 / 2500.0);
            let entropy: f32 = counts.iter().filter(|&&p| p > 0.0).map(|p| -p * p.log2()).sum();
            assert!((entropy - tau).abs() < 0.3, "{version:?}: {entropy} bits for {tau}");
        }
    }
}

#[test]
fn mirostat_survives_extreme_settings() {
    for version in [MirostatVersion::One, MirostatVersion::Two] {
        for (tau, eta, temperature) in [(0.0, 1.0, 1.0), (1e30, 1e30, 2.0), (5.0, 0.1, 1e-38)] {
            let mirostat = Some(Mirostat { version, tau, eta });
            let params = SamplingParams { mirostat, temperature, ..SamplingParams::default() };
            assert_eq!(draws(sampler(&params, Some(&[0b100])), &FALLING, 9), Ok(vec![2; 9]));
            assert!(draws(sampler(&params, None), &FALLING, 9).is_ok());
        }
    }
}

#[test]
fn scores_follow_the_mask_and_the_report_but_not_the_other_stages() {
    let logits = [0.5f32, 0.25, 0.125, 0.125].map(f32::ln);
    let params =
        SamplingParams { logit_bias: [(3, 9.0)].into(), repetition_penalty: 2.0, ..greedy() };
    let check = |mask: Option<&[u32]>, temperature, top_p, expected: &[f32]| {
        let report = Report { temperature, top_p };
        let scores = sampler(&params, mask)
            .score(&logits, 3, 4, report, &mut Candidates::default())
            .unwrap();
        assert_eq!(scores.top.len(), expected.len());
        assert_eq!(scores.top.last(), Some(&scores.chosen));
        for (scored, expected) in scores.top.iter().zip(expected) {
            assert!((scored.logprob.exp() - expected).abs() < 1e-6, "{report:?}: {scores:?}");
        }
    };
    check(None, 1.0, 1.0, &[0.5, 0.25, 0.125, 0.125]);
    check(None, 0.0, 1.0, &[0.5, 0.25, 0.125, 0.125]);
    check(Some(&[0b1110]), 1.0, 1.0, &[0.5, 0.25, 0.25]);
    check(None, 0.5, 1.0, &[16.0 / 22.0, 4.0 / 22.0, 1.0 / 22.0, 1.0 / 22.0]);
    check(None, 1.0, 0.7, &[2.0 / 3.0, 1.0 / 3.0, 0.0, 0.0]);
    check(None, 0.5, 0.7, &[1.0, 0.0, 0.0, 0.0]);
}
