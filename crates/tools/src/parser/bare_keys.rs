//! Arguments such as `{k:<|"|>v<|"|>,n:3}`.

use super::attempt::Progress;
use super::json;
use super::lexer::Symbol;

const MAX_DEPTH: usize = 128;

#[derive(Clone)]
pub struct BareKeys {
    quote: &'static str,
    /// The closing brackets that are owed.
    owed: Vec<char>,
    expects_key: bool,
    string: Option<Quoting>,
    /// A bare key or a scalar.
    word: String,
}

#[derive(Clone)]
enum Quoting {
    Marker,
    /// Models slip into ordinary JSON strings.
    Json(json::Nesting),
}

impl BareKeys {
    pub fn new(quote: &'static str) -> Self {
        Self { quote, owed: Vec::new(), expects_key: false, string: None, word: String::new() }
    }

    pub fn read(&mut self, symbol: Symbol, json: &mut String) -> Progress {
        let is_quote = symbol == Symbol::Marker(self.quote);
        match (&mut self.string, symbol) {
            (Some(Quoting::Marker), _) if is_quote => {
                json.push('"');
                self.string = None;
            }
            (Some(Quoting::Marker), _) => symbol.characters().for_each(|it| json::escape(it, json)),
            (Some(Quoting::Json(nesting)), Symbol::Character(character)) => {
                nesting.read(character);
                json.push(character);
                if !nesting.is_in_string() {
                    self.string = None;
                }
            }
            (None, _) if is_quote && self.word.is_empty() => {
                json.push('"');
                self.string = Some(Quoting::Marker);
            }
            (None, Symbol::Character(character)) => return self.read_structure(character, json),
            (_, Symbol::Marker(_)) => return Progress::Failed,
        }
        Progress::Open
    }

    fn read_structure(&mut self, character: char, json: &mut String) -> Progress {
        match character {
            '"' if self.word.is_empty() => {
                let mut nesting = json::Nesting::default();
                nesting.read(character);
                self.string = Some(Quoting::Json(nesting));
            }
            '{' | '[' if self.word.is_empty() && self.owed.len() < MAX_DEPTH => {
                self.owed.push(if character == '{' { '}' } else { ']' });
                self.expects_key = character == '{';
            }
            '}' | ']' if self.owed.last() == Some(&character) => {
                self.end_word(json);
                self.owed.pop();
                self.expects_key = false;
            }
            '{' | '[' | '}' | ']' => return Progress::Failed,
            ':' if self.expects_key => {
                self.end_word(json);
                self.expects_key = false;
            }
            ',' => {
                self.end_word(json);
                self.expects_key = self.owed.last() == Some(&'}');
            }
            _ => {
                if !(self.word.is_empty() && character.is_ascii_whitespace()) {
                    self.word.push(character);
                }
                return Progress::Open;
            }
        }
        json.push(character);
        if self.owed.is_empty() { Progress::Done } else { Progress::Open }
    }

    fn end_word(&mut self, json: &mut String) {
        let word = self.word.trim_ascii_end();
        match json::literal(word) {
            _ if word.is_empty() => {}
            Some(literal) if !self.expects_key => json.push_str(literal),
            _ => json::string(word, json),
        }
        self.word.clear();
    }

    pub fn break_off(&mut self, json: &mut String) {
        if self.expects_key && !self.word.is_empty() {
            json::open_string(&self.word, json);
        } else {
            json.push_str(&self.word);
        }
    }
}
