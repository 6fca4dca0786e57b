//! The operator's values for the fields that a request leaves out.

use tokenmill_chat::reply::SamplingOverrides;

use crate::values::at_least_one;

#[derive(clap::Args)]
#[command(next_help_heading = "Defaults for requests, in place of the model's own")]
pub struct RequestDefaults {
    /// Most tokens in a reply [default: the rest of the context; 16 for completions]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub max_tokens: Option<usize>,
    /// From 0, which always takes the likeliest token, to 2
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.temperature))]
    temperature: Option<f32>,
    /// Draw from this many tokens; 0 or -1 is off
    #[arg(long, value_name = "N", value_parser = top_k)]
    top_k: Option<usize>,
    /// From 0 to 1, which is off
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.top_p))]
    top_p: Option<f32>,
    /// From 0, which is off, to 1
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.min_p))]
    min_p: Option<f32>,
    /// Above 0; 1 is off
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.repetition_penalty))]
    repetition_penalty: Option<f32>,
    /// From -2 to 2; 0 is off
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.frequency_penalty))]
    frequency_penalty: Option<f32>,
    /// From -2 to 2; 0 is off
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.presence_penalty))]
    presence_penalty: Option<f32>,
    /// The same request then gets the same reply [default: -1, which is random]
    #[arg(long, value_name = "N", value_parser = seed)]
    seed: Option<Seed>,
}

/// `None` is random.
#[derive(Clone, Copy)]
struct Seed(Option<u64>);

impl RequestDefaults {
    pub fn sampling(&self) -> SamplingOverrides {
        SamplingOverrides {
            temperature: self.temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            min_p: self.min_p,
            repetition_penalty: self.repetition_penalty,
            frequency_penalty: self.frequency_penalty,
            presence_penalty: self.presence_penalty,
            seed: self.seed.and_then(|seed| seed.0),
            suppressed: Vec::new(),
        }
    }
}

/// Holds a default to the range that requests are held to.
fn in_range(
    field: fn(&mut SamplingOverrides) -> &mut Option<f32>,
) -> impl Fn(&str) -> Result<f32, String> + Clone {
    move |text| {
        let number = text.parse().map_err(|_| "give a number, such as 0.5")?;
        let mut overrides = SamplingOverrides::default();
        *field(&mut overrides) = Some(number);
        overrides.validate().map(|()| number).map_err(|error| error.to_string())
    }
}

fn top_k(text: &str) -> Result<usize, &'static str> {
    if text == "-1" { Ok(0) } else { text.parse().map_err(|_| "give a whole number, -1 or more") }
}

fn seed(text: &str) -> Result<Seed, &'static str> {
    // The second is how llama.cpp writes the first.
    let is_random = ["-1", "4294967295"].contains(&text);
    let seed = (!is_random).then(|| text.parse()).transpose();
    seed.map(Seed).map_err(|_| "give a whole number, or -1 for a random one")
}
