//! Random GBNF grammars, and a slow matcher that follows the format's definition.

use fastrand::Rng;

pub const ALPHABET: [char; 4] = ['a', 'b', 'c', 'é'];
const RULES: usize = 3;

pub enum Expression {
    Text(&'static str),
    Class(&'static str, bool),
    Rule(usize),
    Sequence(Box<[Expression; 2]>),
    Choice(Box<[Expression; 2]>),
    Repeat(Box<Expression>, usize, Option<usize>),
}

use Expression::*;

fn random(rng: &mut Rng, depth: usize, may_recurse: bool) -> Expression {
    let pair = |rng: &mut Rng| Box::new([(); 2].map(|()| random(rng, depth - 1, may_recurse)));
    match rng.u8(..if depth == 0 { 4 } else { 12 }) {
        0 => Class(rng.choice(["a", "ab", "bcé"]).unwrap(), rng.u8(..4) == 0),
        1 if may_recurse => Rule(rng.usize(..RULES)),
        1..4 => Text(rng.choice(["", "a", "b", "c", "é", "ab", "aa", "abc", "bé"]).unwrap()),
        4..8 => Sequence(pair(rng)),
        8..10 => Choice(pair(rng)),
        _ => {
            let counts =
                [(0, None), (1, None), (0, Some(1)), (2, Some(3)), (2, None), (0, Some(0))];
            let (min, max) = rng.choice(counts).unwrap();
            Repeat(Box::new(random(rng, depth - 1, may_recurse)), min, max)
        }
    }
}

fn write(expression: &Expression) -> String {
    match expression {
        Text(text) => format!("\"{text}\""),
        Class(members, negated) => format!("[{}{members}]", if *negated { "^" } else { "" }),
        Rule(index) => format!("rule{index}"),
        Sequence(pair) => format!("({} {})", write(&pair[0]), write(&pair[1])),
        Choice(pair) => format!("({} | {})", write(&pair[0]), write(&pair[1])),
        Repeat(item, min, max) => {
            format!("{}{{{min},{}}}", write(item), max.map_or(String::new(), |max| max.to_string()))
        }
    }
}

pub struct Rules([Expression; RULES]);

/// For each rule and start, a bit for each position where it can end.
type Ends = [[u32; 32]; RULES];

impl Rules {
    /// Each rule has an option with no recursion, so it can end.
    pub fn random(rng: &mut Rng) -> Self {
        Self([(); RULES].map(|()| Choice(Box::new([random(rng, 2, false), random(rng, 3, true)]))))
    }

    pub fn source(&self) -> String {
        let rules = self
            .0
            .iter()
            .enumerate()
            .map(|(index, rule)| format!("rule{index} ::= {}\n", write(rule)));
        rules.collect::<String>() + "root ::= rule0 rule1"
    }

    /// `text` must have fewer than 32 characters.
    pub fn matches(&self, text: &str) -> bool {
        let text: Vec<_> = text.chars().collect();
        let mut known = Ends::default();
        loop {
            let before = known;
            for start in (0..=text.len()).rev() {
                for (index, rule) in self.0.iter().enumerate() {
                    known[index][start] = ends(rule, 1 << start, &text, &known);
                }
            }
            if known == before {
                return ends(&Rule(1), known[0][0], &text, &known) >> text.len() & 1 == 1;
            }
        }
    }
}

fn ends(expression: &Expression, starts: u32, text: &[char], known: &Ends) -> u32 {
    let each = |end: &dyn Fn(usize) -> u32| {
        (0..=text.len())
            .filter(|start| starts >> start & 1 == 1)
            .fold(0, |all, start| all | end(start))
    };
    let one = |starts: u32, fits: &dyn Fn(char) -> bool| {
        let places = (0..text.len()).filter(|&at| starts >> at & 1 == 1 && fits(text[at]));
        places.fold(0, |all, at| all | 2 << at)
    };
    match expression {
        Text(literal) => {
            literal.chars().fold(starts, |starts, wanted| one(starts, &|found| found == wanted))
        }
        Class(members, negated) => one(starts, &|found| members.contains(found) != *negated),
        Rule(index) => each(&|start| known[*index][start]),
        Sequence(pair) => pair.iter().fold(starts, |starts, item| ends(item, starts, text, known)),
        Choice(pair) => pair.iter().fold(0, |all, option| all | ends(option, starts, text, known)),
        Repeat(item, min, max) => {
            let mut latest = (0..*min).fold(starts, |starts, _| ends(item, starts, text, known));
            let mut all = latest;
            for _ in *min..max.unwrap_or(usize::MAX) {
                latest = ends(item, latest, text, known) & !all;
                all |= latest;
                if latest == 0 {
                    break;
                }
            }
            all
        }
    }
}
