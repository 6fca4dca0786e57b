// Colours for code. It knows only comments, strings, numbers and the keywords that most languages
// share, so an unknown language stays plain.

import { html } from "../dom.js";

const KEYWORDS = new Set(
  `and as assert async await break case catch class const continue def defer do done elif else enum
  except export extends false False fi finally fn for from func function if impl import in interface
  is lambda let loop match mut namespace new nil None not null or package pass private pub public
  raise return self static struct switch then this throw trait true True try typedef use var void
  while with yield`.split(/\s+/),
);

// A string or comment that is still open runs to the end of its line or the text. That suits a
// reply that is half written, and no search has to start over.
const HASH = /(?<!\S)#.*/;
const SLASHES = /\/\/.*|\/\*[^]*?(?:\*\/|$)/;
const DOUBLE = /"(?:[^"\\\n]|\\.)*"?/;
const SINGLE = /'(?:[^'\\\n]|\\.)*'?/;
const TRIPLE = /"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)/;
const TEMPLATE = /`[^`]*`?/;
const CHARACTER = /'\\?.'/;

const SCANNERS = new Map([
  ...family("python py", HASH, TRIPLE, DOUBLE, SINGLE),
  ...family("sh bash shell zsh ruby rb toml yaml yml", HASH, DOUBLE, SINGLE),
  ...family("javascript js jsx typescript ts tsx json php", SLASHES, DOUBLE, SINGLE, TEMPLATE),
  ...family("c cpp c++ csharp cs go java kotlin rust rs swift", SLASHES, DOUBLE, CHARACTER),
]);

/** @type {(names: string, comment: RegExp, ...strings: RegExp[]) => [string, RegExp][]} */
function family(names, comment, ...strings) {
  const string = strings.map(({ source }) => source).join("|");
  const rest = /(?<number>\d\w*(?:\.\d\w*)?)|\w+/;
  const scanner = new RegExp(
    `(?<comment>${comment.source})|(?<string>${string})|${rest.source}`,
    "g",
  );
  return names.split(" ").map((name) => [name, scanner]);
}

/**
 * @param {string} language
 * @param {string} code
 * @returns {(HTMLElement | string)[]} Together they spell `code`.
 */
export function highlight(language, code) {
  const scanner = SCANNERS.get(language.toLowerCase());
  if (!scanner) return [code];
  const parts = [];
  let at = 0;
  for (const { 0: text, index, groups = {} } of code.matchAll(scanner)) {
    const kind = KEYWORDS.has(text) ? "keyword" : Object.keys(groups).find((it) => groups[it]);
    if (!kind) continue;
    parts.push(code.slice(at, index), html("span", { class: kind }, text));
    at = index + text.length;
  }
  return [...parts, code.slice(at)];
}
